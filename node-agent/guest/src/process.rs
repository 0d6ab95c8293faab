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

/// The process that [`record`] wrote down, while it lives.
pub fn recorded(file: &Path) -> Option<i32> {
    let recorded = fs::read_to_string(file).ok()?;
    recorded.split(' ').next()?.parse().ok().filter(|pid| identity(*pid).as_ref() == Some(&recorded))
}
