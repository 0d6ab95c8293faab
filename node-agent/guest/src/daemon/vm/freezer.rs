//! Holds every process but the daemon still, from before a guest is saved until it has caught up.
//! Unlike SIGSTOP, a cgroup does that without a shell or a debugger noticing.

use std::fs;
use std::io;

use rustix::mount::MountFlags;

use crate::mounts::mount_new;

const MOUNT: &str = "/sys/fs/cgroup";
const WORKLOAD: &str = "/sys/fs/cgroup/workload";

pub fn prepare() -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // The option, which came with Linux 6.0, spares each move a wait for every processor.
    mount_new("cgroup2", MOUNT, flags, c"favordynmods")
        .or_else(|_| mount_new("cgroup2", MOUNT, flags, c""))?;
    fs::create_dir(WORKLOAD)
}

/// Processes are moved in only now. One that started there while it is frozen would block the daemon's thread.
pub fn freeze() -> io::Result<()> {
    // The workload may have removed it.
    fs::create_dir_all(WORKLOAD)?;
    fs::write(format!("{WORKLOAD}/cgroup.freeze"), "1")?;
    // The kernel's own threads have no program.
    let is_workload = |pid: &&str| *pid != "1" && fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    let is_moved = |pid: &&str| fs::write(format!("{WORKLOAD}/cgroup.procs"), pid).is_ok();
    while fs::read_to_string(format!("{MOUNT}/cgroup.procs"))?
        .lines()
        .filter(is_workload)
        .filter(is_moved)
        .count()
        > 0
    {}
    Ok(())
}

pub fn thaw() -> io::Result<()> {
    match fs::write(format!("{WORKLOAD}/cgroup.freeze"), "0") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        thawed => thawed,
    }
}
