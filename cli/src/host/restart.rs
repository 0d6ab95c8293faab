//! `hearth restart`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::data::{DataFolder, Lock, as_flag, owned};
use super::detach::{self, CHILD_FLAG};

#[derive(clap::Args)]
pub struct Restart {
    #[command(flatten)]
    data: DataFolder,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.strip_suffix(&[0]).unwrap_or(bytes).split(|byte| *byte == 0)
}

impl Restart {
    /// Starts this program as the running one was started: with its arguments, its variables and its folder.
    pub fn run(self) -> Result<Value> {
        let folder = self.data.path();
        let not_running = || {
            format!(
                "Hearth is not running in {}; `hearth up --detach{}` starts it",
                folder.display(),
                as_flag(&folder)
            )
        };
        ensure!(folder.join("lock").exists(), not_running());
        let lock = Lock::open(&folder)?;
        let pid = lock.holder()?.with_context(not_running)?;
        let folder = owned(folder)?;
        let read = |name: &str| {
            std::fs::read(format!("/proc/{pid}/{name}")).context("cannot learn how Hearth was started")
        };
        let arguments = read("cmdline")?;
        ensure!(
            words(&arguments).any(|word| word == format!("--{CHILD_FLAG}").as_bytes()),
            "this Hearth (process {pid}) was not started with `hearth up --detach`; restart it where it was started, such as with systemctl"
        );
        let mut command = Command::new(std::env::current_exe()?);
        command.args(words(&arguments).skip(1).filter(|word| *word != b"--json").map(OsStr::from_bytes));
        command.args(crate::output::is_json().then_some("--json"));
        command.env_clear();
        for setting in words(&read("environ")?) {
            if let Some(equals) = setting.iter().position(|byte| *byte == b'=') {
                command.env(OsStr::from_bytes(&setting[..equals]), OsStr::from_bytes(&setting[equals + 1..]));
            }
        }
        if let Ok(start) = std::fs::canonicalize(format!("/proc/{pid}/cwd")) {
            command.current_dir(start);
        }
        lock.take_from_holder(&folder)?;
        drop(lock);
        detach::spawn(&folder, command)
    }
}
