//! `hearth down`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};
use tokio::time::{Instant, sleep};

use super::data::{DataFolder, Lock, agent_folder};
use crate::output::say;

const STOP_DEADLINE: Duration = Duration::from_secs(15);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Down {
    #[command(flatten)]
    data: DataFolder,
}

impl Down {
    pub async fn run(self) -> Result<()> {
        let folder = self.data.path();
        let hint = if rustix::process::geteuid().is_root() {
            "name its folder with --data-dir"
        } else {
            "try again with sudo"
        };
        ensure!(folder.join("lock").exists(), "Hearth has not run in {}; {hint}", folder.display());
        // Held to the end, so that no `up` starts machines while they are being stopped.
        let lock = Lock::open(&folder)?;
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = lock.holder()? {
                kill_process(pid, signal).with_context(|| format!("cannot stop Hearth (process {pid})"))?;
                let deadline = Instant::now() + STOP_DEADLINE;
                while !lock.try_take()? && Instant::now() < deadline {
                    sleep(CHECK_INTERVAL).await;
                }
            }
        }
        ensure!(
            lock.try_take()?,
            "a Hearth that this process cannot stop is running on {}",
            folder.display()
        );
        let machines = match hearth_agent::down(&agent_folder(&folder.canonicalize()?)).await? {
            1 => "1 machine".into(),
            count => format!("{count} machines"),
        };
        Ok(say(format_args!(
            "Hearth is down, and {machines} stopped. Objects and disks are kept in {}.",
            folder.display()
        ))?)
    }
}
