//! The first process of a machine on its host, which is a container's PID 1 or a microVM's shim. Where there is no cgroup,
//! the agent finds the machine by it.

use std::path::Path;
use std::{fs, io};

pub struct Process {
    pub is_stopped: bool,
    pub parent: i32,
    /// With the ID and the boot, this tells it from every other process that there has been.
    start_time: String,
}

impl Process {
    /// `None` once it has ended.
    pub fn read(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let state = *fields.first().filter(|state| !["Z", "X"].contains(state))?;
        Some(Self {
            // One in uninterruptible sleep, such as the parent of a `vfork`, stops as it comes out.
            is_stopped: ["T", "t", "D"].contains(&state),
            parent: fields.get(1)?.parse().ok()?,
            start_time: (*fields.get(19)?).into(),
        })
    }
}

fn identity(pid: i32) -> Option<String> {
    Some(format!(
        "{pid} {} {}",
        Process::read(pid)?.start_time,
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?
    ))
}

/// Writes down a process, so that no later one with its ID is taken for it.
pub fn record(file: &Path, pid: i32) -> io::Result<()> {
    fs::write(file, identity(pid).ok_or(io::ErrorKind::NotFound)?)
}

/// For a process that still has the agent's `/proc`, and so the ID by which the agent knows it.
pub fn record_self(file: &Path) -> io::Result<()> {
    let pid = fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)?;
    record(file, pid)
}

/// The caller's children that have not ended.
pub fn own_children() -> Vec<i32> {
    let own = std::process::id() as i32;
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(|pid| Process::read(*pid).is_some_and(|process| process.parent == own)).collect()
}

/// The process that [`record`] wrote down, while it lives.
pub fn recorded(file: &Path) -> Option<i32> {
    let recorded = fs::read_to_string(file).ok()?;
    recorded.split(' ').next()?.parse().ok().filter(|pid| identity(*pid).as_ref() == Some(&recorded))
}
