//! The first process of a machine on its host, which is a container's PID 1 or a microVM's shim. Where there is no cgroup,
//! the agent finds the machine by it.

use std::path::Path;
use std::{fs, io};

pub struct Process {
    pub is_stopped: bool,
    pub parent: i32,
    pub session: i32,
    pub name: String,
    pub resident_pages: u64,
    /// With those of the children that it has reaped.
    pub cpu_ticks: u64,
    /// With the ID and the boot, this tells it from every other process that there has been.
    start_time: String,
}

impl Process {
    /// `None` once it has ended.
    pub fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (start, rest) = stat.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        let state = *fields.first().filter(|state| !["Z", "X"].contains(state))?;
        Some(Self {
            // One in uninterruptible sleep, such as the parent of a `vfork`, stops as it comes out.
            is_stopped: ["T", "t", "D"].contains(&state),
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            name: start.split_once('(')?.1.into(),
            resident_pages: fields.get(21)?.parse().ok()?,
            cpu_ticks: fields.get(11..15)?.iter().filter_map(|ticks| ticks.parse::<u64>().ok()).sum(),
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

/// Those in the caller's `/proc` that have not ended, each with its ID.
pub fn all() -> Vec<(i32, Process)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Some((pid, Process::read(pid)?))).collect()
}

/// The caller's children that have not ended.
pub fn own_children() -> Vec<i32> {
    let own = std::process::id() as i32;
    all().into_iter().filter(|(_, process)| process.parent == own).map(|(pid, _)| pid).collect()
}

/// The process that [`record`] wrote down, while it lives.
pub fn recorded(file: &Path) -> Option<i32> {
    let recorded = fs::read_to_string(file).ok()?;
    recorded.split(' ').next()?.parse().ok().filter(|pid| identity(*pid).as_ref() == Some(&recorded))
}
