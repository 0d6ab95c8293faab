//! The PID namespace that the containers of a Pod share, if they do.
//!
//! Its first process only reaps orphans. The launcher of any container starts that if it is missing.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{DumpableBehavior, chdir, chroot, set_dumpable_behavior, setsid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use serde::{Deserialize, Serialize};

use crate::process;

/// The name under which the program is that first process.
pub const PAUSE: &str = "pause";
const EMPTY_CHECK: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub struct Processes {
    /// Where the first process is recorded.
    pub head: PathBuf,
    /// The files through which that joins its cgroup.
    pub cgroup_join_files: Vec<PathBuf>,
}

impl Processes {
    /// For the caller's children. The caller must have one thread.
    pub(super) fn join(&self) -> io::Result<()> {
        let turn = File::create(self.head.with_extension("lock"))?;
        turn.lock()?;
        if let Some(pid) = process::recorded(&self.head) {
            let namespace = File::open(format!("/proc/{pid}/ns/pid"))?;
            return Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::ProcessID))?);
        }
        // SAFETY: this process has one thread.
        unsafe { unshare_unsafe(UnshareFlags::NEWPID) }?;
        let processes = self.clone();
        let settle = move || {
            processes.cgroup_join_files.iter().try_for_each(|file| fs::write(file, "0"))?;
            setsid()?;
            process::record_self(&processes.head)
        };
        let mut pause = Command::new("/proc/self/exe");
        pause.arg0(PAUSE).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: with one thread, no lock is held at the fork.
        unsafe { pause.pre_exec(settle) }.spawn().map(drop)
    }
}

/// When this ends, the kernel kills the others. So after SIGTERM it waits until they have ended by themselves.
pub fn pause() -> io::Result<()> {
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as PID 1 of a Pod"));
    }
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Anyone can list the mounts beneath a process's root, and this folder has none.
    chroot("/proc/self/fdinfo")?;
    chdir("/")?;
    rustix::thread::set_name(c"pause")?;
    // SAFETY: the set is emptied before it is read, and each pointer is to a local or is null where that is allowed.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        let mut termination = std::mem::zeroed();
        libc::sigemptyset(&raw mut termination);
        libc::sigaddset(&raw mut termination, libc::SIGTERM);
        libc::sigprocmask(libc::SIG_BLOCK, &raw const termination, std::ptr::null_mut());
        libc::sigwait(&raw const termination, &mut 0);
    }
    // SAFETY: the call takes no pointer, and sends no signal.
    while unsafe { libc::kill(-1, 0) } == 0 {
        std::thread::sleep(EMPTY_CHECK);
    }
    Ok(())
}
