//! Stops all of a machine's processes where they are, and lets them go on.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, kill_process};

use super::{Cgroup, family};

const DEADLINE: Duration = Duration::from_secs(30);
/// v1 gives no word when the last process has stopped.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

impl Cgroup {
    /// Returns once every process has stopped. Safe to repeat.
    pub async fn freeze(&self) -> Result<()> {
        let stopping = async {
            self.ask_freezer(true)?;
            while !self.is_frozen() && !self.members()?.is_empty() {
                tokio::time::sleep(CHECK_INTERVAL).await;
                self.ask_freezer(true)?;
            }
            Ok(())
        };
        tokio::time::timeout(DEADLINE, stopping).await.context("a process does not stop")?
    }

    /// Safe to repeat.
    pub fn thaw(&self) -> Result<()> {
        // Processes that the workload has stopped itself must stay so, unless we have stopped them all.
        if let Self::Absent(head) = self
            && !family::members(head)?.first().is_some_and(|head| family::is_stopped(*head))
        {
            return Ok(());
        }
        self.ask_freezer(false)
    }

    /// Whether it is frozen, or has no process.
    pub fn stands_still(&self) -> bool {
        self.is_frozen() || self.members().is_ok_and(|members| members.is_empty())
    }

    pub fn is_frozen(&self) -> bool {
        let says = |file: std::path::PathBuf, words: &str| {
            fs::read_to_string(file).is_ok_and(|text| text.contains(words))
        };
        match self {
            Self::V1 { freezer, .. } => says(freezer.join("freezer.state"), "FROZEN"),
            Self::V2(folder) => says(folder.join("cgroup.events"), "frozen 1"),
            Self::Absent(head) => family::members(head)
                .is_ok_and(|all| !all.is_empty() && all.into_iter().all(family::is_stopped)),
        }
    }

    fn ask_freezer(&self, frozen: bool) -> Result<()> {
        let asked = match self {
            Self::V1 { freezer, .. } => {
                fs::write(freezer.join("freezer.state"), if frozen { "FROZEN" } else { "THAWED" })
            }
            Self::V2(folder) => fs::write(folder.join("cgroup.freeze"), if frozen { "1" } else { "0" }),
            Self::Absent(head) => family::members(head).map(|mut members| {
                // Parents stop first and go on last, so that no shell sees its job stopped.
                if !frozen {
                    members.reverse();
                }
                for pid in members {
                    let _ = kill_process(pid, if frozen { Signal::STOP } else { Signal::CONT });
                }
            }),
        };
        match asked {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            asked => Ok(asked?),
        }
    }
}
