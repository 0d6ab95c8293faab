//! Finds all that one command has started, wherever that has gone since.
//!
//! A container cannot make cgroups, and a process can leave its group, its session and its parent. But every process inherits
//! its resource limits. So each command gets a number of its own as its limit of file locks, which Linux no longer enforces.

use std::collections::HashSet;
use std::fs;
use std::io;

use hearth_sandbox::limits::KILL_GRACE;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::time::{Instant, sleep};

use crate::process::{self, Process};

/// Far more locks than any program could think too few.
const LEAST_MARK: u64 = 1 << 48;
const LIMIT_NAME: &str = "Max file locks";
/// A process may fork while the others are being killed.
const KILL_ROUNDS: usize = 100;

#[derive(Clone, Copy)]
pub struct Family {
    /// `None` if the daemon has such a limit itself, which it could not raise.
    mark: Option<u64>,
}

impl Family {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 8];
        getrandom(&mut bytes, GetRandomFlags::INSECURE)?;
        let mark = LEAST_MARK + u64::from_ne_bytes(bytes) % LEAST_MARK;
        Ok(Self { mark: getrlimit(Resource::Locks).maximum.is_none().then_some(mark) })
    }

    /// For the command, between its fork and its exec.
    pub fn join(self) -> io::Result<()> {
        if self.mark.is_some() {
            setrlimit(Resource::Locks, Rlimit { current: self.mark, maximum: self.mark })?;
        }
        Ok(())
    }

    fn has_mark(self, pid: i32) -> bool {
        let Some(mark) = self.mark else { return false };
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        let line = limits.lines().find_map(|line| line.strip_prefix(LIMIT_NAME));
        line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()) == Some(mark)
    }

    /// Those with its mark, and all that descend from them or share a session with them. `sudo` may reset limits.
    pub fn members(self) -> Vec<Pid> {
        let (marked, mut others): (Vec<_>, Vec<_>) =
            process::all().into_iter().partition(|(pid, _)| self.has_mark(*pid));
        let sessions: HashSet<i32> = marked.iter().map(|(_, process)| process.session).collect();
        let mut members: HashSet<i32> = marked.iter().map(|(pid, _)| *pid).collect();
        loop {
            let is_related = |(_, process): &mut (i32, Process)| {
                members.contains(&process.parent)
                    || (process.session > 1 && sessions.contains(&process.session))
            };
            let found: Vec<i32> = others.extract_if(.., is_related).map(|(pid, _)| pid).collect();
            if found.is_empty() {
                return members.into_iter().filter_map(Pid::from_raw).collect();
            }
            members.extend(found);
        }
    }

    /// Whether there was a process to signal.
    pub fn signal(self, signal: Signal) -> bool {
        let members = self.members();
        for member in &members {
            let _ = kill_process(*member, signal);
        }
        !members.is_empty()
    }

    pub async fn kill(self) {
        for _ in 0..KILL_ROUNDS {
            if !self.signal(Signal::KILL) {
                return;
            }
            sleep(std::time::Duration::from_millis(1)).await;
        }
    }

    /// Waits until all have ended, and kills those that are left after the grace.
    pub async fn outlast(self) {
        let deadline = Instant::now() + KILL_GRACE;
        while Instant::now() < deadline {
            sleep(KILL_GRACE / 50).await;
            if self.members().is_empty() {
                return;
            }
        }
        self.kill().await;
    }
}
