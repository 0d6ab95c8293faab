//! Starts children, and reaps them and every orphan.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use hearth_sandbox::limits::KILL_GRACE;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, wait};
use tokio::signal::unix;
use tokio::sync::watch;

use super::family::Family;
use crate::container::init::Nest;

const KILL_ROUNDS: u32 = 1000;

#[derive(Default)]
pub struct Children {
    awaited: Mutex<HashMap<Pid, watch::Sender<Option<WaitStatus>>>>,
    /// If the command is to be PID 1.
    nest: Option<Mutex<Nest>>,
}

/// The leader of a session, and the first of a family. Dropping it while it runs kills its process group.
pub struct Child {
    pub pid: Pid,
    family: Family,
    status: watch::Receiver<Option<WaitStatus>>,
}

impl Children {
    pub fn new(nest: Option<Nest>) -> Self {
        Self { awaited: Mutex::default(), nest: nest.map(Mutex::new) }
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let family = Family::new()?;
        // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || family.join()) };
        let pid = match &self.nest {
            Some(nest) => nest.lock().spawn(command)?,
            None => Pid::from_child(&command.spawn()?),
        };
        let (sender, status) = watch::channel(None);
        self.awaited.lock().insert(pid, sender);
        Ok(Child { pid, family, status })
    }

    pub async fn reap(&self, mut exits: unix::Signal) {
        while exits.recv().await.is_some() {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                if let Some(sender) = self.awaited.lock().remove(&pid) {
                    sender.send_replace(Some(status));
                }
            }
        }
    }
}

impl Child {
    /// Its exit code, and the number of the signal that ended it.
    pub async fn wait(&self) -> (i32, Option<i32>) {
        let status = self.status.clone().wait_for(Option::is_some).await.ok().and_then(|status| *status);
        let signal = status.and_then(WaitStatus::terminating_signal);
        (
            signal.map_or_else(
                || status.and_then(WaitStatus::exit_status).unwrap_or(-1),
                |signal| 128 + signal,
            ),
            signal,
        )
    }

    /// Signals it, unless it has been reaped and its ID may be another's.
    pub fn signal(&self, signal: Signal) {
        if self.status.borrow().is_none() {
            let _ = kill_process(self.pid, signal);
        }
    }

    /// Whether a process of its group was there to signal.
    pub fn signal_group(&self, signal: Signal) -> bool {
        kill_process_group(self.pid, signal).is_ok()
    }

    /// Signals its group too, in case it has changed its own limits.
    fn signal_family(&self, signal: Signal) -> bool {
        let has_members = self.family.signal(signal);
        let is_running = self.status.borrow().is_none();
        has_members || (is_running && self.signal_group(signal))
    }

    pub async fn kill_family(&self) {
        if self.status.borrow().is_none() {
            self.signal_group(Signal::KILL);
        }
        self.family.kill().await;
    }

    /// SIGTERM now for all that it has started, and SIGKILL for what is left after the grace. Whether there was anything.
    pub fn end_family(&self) -> bool {
        let was_there = self.signal_family(Signal::TERM);
        if was_there {
            // A stopped process would not act on it.
            self.signal_family(Signal::CONT);
            tokio::spawn(self.family.outlast());
        }
        was_there
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.status.borrow().is_none() {
            let _ = kill_process_group(self.pid, Signal::KILL);
        }
    }
}

/// Kills every process in the machine but this one.
pub async fn kill_all() {
    if std::process::id() == 1 {
        // SAFETY: the call takes no pointer. We are PID 1, so -1 reaches only our own namespace.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        return;
    }
    // Other containers' processes are in sight. Each of ours becomes our child once its parent is dead.
    for _ in 0..KILL_ROUNDS {
        let children = crate::process::own_children();
        if children.is_empty() {
            return;
        }
        for child in children.into_iter().filter_map(Pid::from_raw) {
            let _ = kill_process(child, Signal::KILL);
        }
        tokio::time::sleep(KILL_GRACE / KILL_ROUNDS).await;
    }
}
