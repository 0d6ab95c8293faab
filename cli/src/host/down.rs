//! `hearth down`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hearth_agent::rootless::Holder;
use rustix::process::{Signal, geteuid, kill_process};
use serde_json::{Value, json};

use super::data::{DataFolder, Lock, agent_folder};
use crate::output::{say, spinner, waits};

const STOP_DEADLINE: Duration = Duration::from_secs(15);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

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
        let (folder, is_root) = (self.data.path(), geteuid().is_root());
        let hint = if is_root {
            "name its folder with --data-dir"
        } else {
            "if it runs as root, try again with sudo"
        };
        ensure!(folder.join("lock").exists(), "Hearth has not run in {}; {hint}", folder.display());
        let folder = super::data::owned(folder)?;
        let lock = Lock::open(&folder)?;
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = lock.holder()? {
                kill_process(pid, signal).with_context(|| format!("cannot stop Hearth (process {pid})"))?;
                let deadline = Instant::now() + STOP_DEADLINE;
                let mut tell_at = Some(Instant::now() + waits::QUIET);
                while !lock.try_take()? && Instant::now() < deadline {
                    if tell_at.take_if(|time| *time <= Instant::now()).is_some() {
                        waits::tell(&format!("Hearth (process {pid}) has not stopped yet"));
                    }
                    std::thread::sleep(CHECK_INTERVAL);
                }
            }
        }
        ensure!(
            lock.try_take()?,
            "a Hearth that this process cannot stop is running on {}",
            folder.display()
        );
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
        let count = hearth_agent::down(&agent_folder(&self.folder)).await?;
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
