//! Runs `hearth up` in the background. The parent passes on the child's greeting, or the reason why there is none.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use hearth_disk::lines;
use serde_json::Value;

use crate::output::{ERROR_PREFIX, say};

pub const CHILD_FLAG: &str = "detached-child";

static IS_RELEASED: AtomicBool = AtomicBool::new(false);

/// `command` runs `hearth up` with [`CHILD_FLAG`].
pub fn spawn(folder: &Path, mut command: Command) -> Result<Value> {
    let path = folder.join("hearth.log");
    let log = lines::open(&path).with_context(|| format!("cannot write {}", path.display()))?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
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
        if let Some(fields) = said.as_object_mut() {
            fields.remove("event");
        }
        return Ok(said);
    }
    if let Some(error) = String::from_utf8_lossy(&greeting).strip_prefix(ERROR_PREFIX) {
        bail!("{}", error.trim_end());
    }
    if greeting.is_empty() {
        bail!("Hearth ended with {}; see {}", child.wait()?, path.display());
    }
    io::stdout().write_all(&greeting)?;
    Ok(Value::Null)
}

/// In the child: tells a parent that still waits why there is no greeting. The log may be on a full disk.
pub fn tell_parent(error: &anyhow::Error) {
    if !IS_RELEASED.load(Relaxed) {
        let _ = say(format_args!("{ERROR_PREFIX}{error:#}"));
    }
}

/// In the child: closes the pipe that the parent is reading, and prints to the log from now on.
pub fn release_parent() -> Result<()> {
    IS_RELEASED.store(true, Relaxed);
    Ok(rustix::stdio::dup2_stdout(io::stderr())?)
}
