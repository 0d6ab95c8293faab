//! `hearth down`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hearth_agent::rootless::Holder;
use rustix::process::geteuid;
use serde_json::{Value, json};

use super::data::{DataFolder, Lock, agent_folder};
use crate::output::{say, spinner};

#[derive(clap::Args)]
pub struct Down {
    #[command(flatten)]
    data: DataFolder,
}

/// A data folder whose Hearth has ended, and whose machines are within reach.
pub struct Stopped {
    folder: PathBuf,
    holder: Option<Holder>,
    /// Held to the end, so that no `up` starts machines while they are being stopped.
    _lock: Lock,
}

impl Down {
    /// The process must have one thread.
    pub fn stop_hearth(self) -> Result<Stopped> {
        let folder = self.data.path();
        let is_root = geteuid().is_root();
        let hint = if is_root {
            "name its folder with --data-dir"
        } else {
            "if it runs as root, try again with sudo"
        };
        ensure!(folder.join("lock").exists(), "Hearth has not run in {}; {hint}", folder.display());
        let folder = super::data::owned(folder)?;
        let lock = Lock::open(&folder)?;
        lock.take_from_holder(&folder)?;
        let holder = (!is_root && agent_folder(&folder).exists())
            .then(|| Holder::join(&agent_folder(&folder), false))
            .transpose()?;
        holder.iter().try_for_each(Holder::enter_network)?;
        Ok(Stopped { folder, holder, _lock: lock })
    }
}

impl Stopped {
    pub async fn stop_machines(self) -> Result<Value> {
        let spinner = spinner("Stopping the machines, each within its grace period");
        // The machines first, which may finish their requests and look names up as they stop.
        let count = hearth_agent::down(&agent_folder(&self.folder)).await;
        hearth_edge::process::stop(&self.folder)?;
        let count = count?;
        drop(spinner);
        self.holder.map_or(Ok(()), |holder| holder.dismiss(&agent_folder(&self.folder)))?;
        let machines = if count == 1 { "1 machine".into() } else { format!("{count} machines") };
        say(format_args!(
            "Hearth is down, and {machines} stopped. Objects and disks are kept in {}.",
            self.folder.display()
        ))?;
        Ok(json!({"machines_stopped": count}))
    }
}
