//! Makes `/proc/1/fd/1` and its like lead to a Machine's command, as cron jobs and entry scripts assume.
//!
//! PID 1 is the daemon, whose own descriptors are closed to the workload. So a folder of links covers them, and the daemon
//! finds its own under `/proc/thread-self`.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;

use rustix::mount::MountFlags;

use crate::mounts::mount_new;

const FOLDER: &str = "/proc/1/fd";

pub fn cover() -> io::Result<()> {
    mount_new(
        "tmpfs",
        FOLDER,
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        c"mode=755,size=16k",
    )
}

/// For the command, while it is still root. It starts all the same if the workload has spoilt the folder.
pub fn lead_here() {
    for descriptor in 0..3 {
        let link = format!("{FOLDER}/{descriptor}");
        let _ = fs::remove_file(&link);
        let _ = symlink(format!("/proc/{}/fd/{descriptor}", std::process::id()), link);
    }
}
