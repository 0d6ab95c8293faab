//! Finds a machine's processes where there is no cgroup to list them: they are its head and all below that.
//! The head is a container's PID 1, or a microVM's shim.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use hearth_guest::process::{Process, recorded};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;

/// The file, in the folder of a run, that names the head.
pub const HEAD: &str = "head";

/// Parents come before their children.
pub fn members(file: &Path) -> io::Result<Vec<Pid>> {
    let Some(head) = recorded(file) else { return Ok(Vec::new()) };
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for pid in fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if let Some(process) = Process::read(pid) {
            children.entry(process.parent).or_default().push(pid);
        }
    }
    let mut members = vec![head];
    let mut next = 0;
    while let Some(parent) = members.get(next) {
        members.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    Ok(members.into_iter().filter_map(Pid::from_raw).collect())
}

pub fn is_stopped(pid: Pid) -> bool {
    Process::read(pid.as_raw_pid()).is_none_or(|process| process.is_stopped)
}

fn open_head(file: &Path) -> Option<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(recorded(file)?)?, PidfdFlags::NONBLOCK).ok()?;
    // An ID that still is the head's after it was opened has not passed to a stranger.
    recorded(file).map(|_| process)
}

pub fn signal_head(file: &Path, signal: Signal) {
    let _ = open_head(file).map(|process| pidfd_send_signal(process, signal));
}

pub async fn head_ended(file: &Path) {
    if let Some(process) = open_head(file) {
        let _ = ended(process).await;
    }
}

pub(super) async fn ended(process: OwnedFd) -> io::Result<()> {
    // SAFETY: an `OwnedFd` keeps the same descriptor open for as long as it lives.
    unsafe { AsyncFd::register(process) }?.readable().await.map(drop)
}
