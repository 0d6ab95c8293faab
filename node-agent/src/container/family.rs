//! Finds a container's processes where there is no cgroup to list them: they are its PID 1 and all below that.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::Path;

use rustix::process::Pid;

struct Process {
    is_stopped: bool,
    parent: i32,
    /// With the ID and the boot, this tells it from every other process that there has been.
    start_time: String,
}

impl Process {
    /// `None` once it has ended.
    fn read(pid: i32) -> Option<Self> {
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

/// Writes down which process is the container's PID 1.
pub fn record(file: &Path, pid: i32) -> io::Result<()> {
    fs::write(file, identity(pid).ok_or(io::ErrorKind::NotFound)?)
}

fn head(file: &Path) -> Option<i32> {
    let recorded = fs::read_to_string(file).ok()?;
    recorded.split(' ').next()?.parse().ok().filter(|pid| identity(*pid).as_ref() == Some(&recorded))
}

/// Parents come before their children.
pub fn members(file: &Path) -> io::Result<Vec<Pid>> {
    let Some(head) = head(file) else { return Ok(Vec::new()) };
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for pid in fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if let Some(process) = Process::read(pid) {
            children.entry(process.parent).or_default().push(pid);
        }
    }
    let (mut members, mut next) = (vec![head], 0);
    while let Some(parent) = members.get(next) {
        members.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    Ok(members.into_iter().filter_map(Pid::from_raw).collect())
}

pub fn is_stopped(pid: Pid) -> bool {
    Process::read(pid.as_raw_pid()).is_none_or(|process| process.is_stopped)
}
