//! Lets a container's command be PID 1, as programs such as s6-overlay demand and as scripts that write to `/proc/1/fd/1` assume.
//!
//! The daemon has to outlast the command, so it stays outside. One of its threads has a PID namespace and a `/proc` for its
//! children, and starts every process. The right to make those is given up before any code of the image runs.

use std::io;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};

use rustix::process::{Pid, getpid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{privileges, root};
use crate::failure::doing;

/// The daemon's one argument, if it is to do this.
pub const NESTED: &str = "--nested";
/// Its one argument if its Pod's containers share their processes, so that neither it nor the command is PID 1.
pub const AMONG_OTHERS: &str = "--among-others";

pub struct Nest {
    commands: Sender<Command>,
    started: Receiver<io::Result<Pid>>,
}

impl Nest {
    /// The process must have one thread, which is confined afterwards.
    pub fn create() -> io::Result<Self> {
        let (commands, wanted) = mpsc::channel();
        let (report, started) = mpsc::channel();
        std::thread::Builder::new().spawn(move || start_each(&wanted, &report))?;
        doing("give up its privileges", privileges::give_up_admin())?;
        Ok(Self { commands, started })
    }

    /// The first must be the container's command. When that ends, the kernel ends all the others.
    pub fn spawn(&self, command: Command) -> io::Result<Pid> {
        self.commands.send(command).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.started.recv().map_err(|_| io::ErrorKind::BrokenPipe)?
    }
}

fn start_each(wanted: &Receiver<Command>, report: &Sender<io::Result<Pid>>) {
    let spawn = |mut command: Command| command.spawn().map(|child| Pid::from_child(&child));
    // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
    let unshared = unsafe { unshare_unsafe(UnshareFlags::NEWPID | UnshareFlags::NEWNS | UnshareFlags::FS) };
    let Ok(first) = wanted.recv() else { return };
    let started = doing("make its PID namespace", unshared).and_then(|()| spawn(first));
    let may_go_on = started.is_ok() && privileges::give_up_admin().is_ok();
    let _ = report.send(started);
    if may_go_on {
        for command in wanted {
            let _ = report.send(spawn(command));
        }
    }
}

/// For every process of the workload, between its fork and its exec. It does nothing but in the first of a [`Nest`].
pub fn settle_in() -> io::Result<()> {
    if !getpid().is_init() {
        return Ok(());
    }
    root::mount_own_proc()?;
    privileges::give_up_admin()
}
