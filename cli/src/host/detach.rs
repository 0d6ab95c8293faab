//! Runs `hearth up` in the background. The parent passes on the child's greeting, or the reason why there is none.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use serde_json::Value;

use crate::output::ERROR_PREFIX;

pub const CHILD_FLAG: &str = "detached-child";

pub fn spawn(folder: &Path) -> Result<Value> {
    let path = folder.join("hearth.log");
    let mut log = File::options()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path)
        .with_context(|| format!("cannot write {}", path.display()))?;
    let start = log.seek(io::SeekFrom::End(0))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg(format!("--{CHILD_FLAG}"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?);
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let mut child = command.spawn().context("cannot start Hearth in the background")?;

    let _starting = crate::output::notice(format_args!("Hearth is starting; its log is {}", path.display()));
    let mut greeting = Vec::new();
    child.stdout.take().context("no pipe to Hearth")?.read_to_end(&mut greeting)?;
    // With --json the child's one line is either its event `ready`, or the envelope of its failure.
    if let Ok(mut said) = serde_json::from_slice::<Value>(&greeting) {
        if let Some(message) = said["error"]["message"].as_str() {
            bail!("{message}");
        }
        said.as_object_mut().map(|fields| fields.remove("event"));
        return Ok(said);
    }
    if !greeting.is_empty() {
        io::stdout().write_all(&greeting)?;
        return Ok(Value::Null);
    }
    let (status, mut said) = (child.wait()?, String::new());
    log.seek(io::SeekFrom::Start(start))?;
    log.read_to_string(&mut said)?;
    match said.lines().rev().find_map(|line| line.strip_prefix(ERROR_PREFIX)) {
        Some(error) => bail!("{error}"),
        None => bail!("Hearth ended with {status}; see {}", path.display()),
    }
}

/// In the child: closes the pipe that the parent is reading, and prints to the log from now on.
pub fn release_parent() -> Result<()> {
    Ok(rustix::stdio::dup2_stdout(io::stderr())?)
}
