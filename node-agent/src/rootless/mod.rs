//! Running machines as an ordinary user.
//!
//! A small holder process owns a user namespace and a network namespace, and outlives `hearth up`. Hearth
//! joins the first, in which it is root. Only the threads of the agent and the gateway join the second, so
//! the API server, etcd and registries stay on the host's own network. pasta carries machines' traffic out.

mod needs;
mod pasta;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, getegid, geteuid, kill_process};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use self::needs::{SUBGID, SUBUID};
pub(crate) use self::needs::{checks, linger};
use crate::files;

/// The first argument with which Hearth runs its own program to reach [`hold`].
pub const HOLD_COMMAND: &str = "hold-namespaces";
const LOCK: &str = "holder.lock";

/// Whether this process is root only in a user namespace. Ask only after [`Holder::join`].
pub fn is_rootless() -> bool {
    static IS: LazyLock<bool> = LazyLock::new(|| {
        fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"))
    });
    *IS
}

pub struct Holder {
    pid: Pid,
    network: File,
}

impl Holder {
    /// Makes this process root in the holder's user namespace, and starts the holder if there is none.
    /// The process must have one thread. `with_network` also sees to pasta.
    pub fn join(agent_folder: &Path, with_network: bool) -> Result<Self> {
        if let Some(failed) = checks().into_iter().find(|check| with_network && check.is_fatal()) {
            bail!("{}. To mend that: {}. Or run Hearth with sudo", failed.detail, failed.fix);
        }
        files::private_folder(agent_folder)?;
        let lock = File::create(agent_folder.join(LOCK))?;
        let pid = match fcntl_getlk(&lock, &Flock::from(FlockType::WriteLock))?.and_then(|held| held.pid) {
            Some(pid) => pid,
            None => spawn(agent_folder)?,
        };
        if with_network {
            pasta::ensure(agent_folder, pid)?;
        }
        let [user, network] = ["user", "net"].map(|kind| File::open(format!("/proc/{pid}/ns/{kind}")));
        move_into_link_name_space(user?.as_fd(), Some(LinkNameSpaceType::User))
            .context("cannot join the holder's namespace")?;
        Ok(Self { pid, network: network? })
    }

    /// For a process that is in the holder's user namespace already.
    pub fn find(agent_folder: &Path) -> Result<Self> {
        let lock = File::open(agent_folder.join(LOCK))?;
        let held = fcntl_getlk(&lock, &Flock::from(FlockType::WriteLock))?;
        let pid = held.and_then(|held| held.pid).context("the holder of Hearth's namespaces has ended")?;
        Ok(Self { pid, network: File::open(format!("/proc/{pid}/ns/net"))? })
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    /// Moves the calling thread to the network that machines are on. There is no way back.
    pub fn enter_network(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    pub fn dismiss(self, agent_folder: &Path) -> Result<()> {
        pasta::stop(agent_folder);
        Ok(kill_process(self.pid, Signal::KILL)?)
    }
}

fn spawn(agent_folder: &Path) -> Result<Pid> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("hearth").arg(HOLD_COMMAND).arg(agent_folder).current_dir("/").process_group(0);
    let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut to = holder.stdin.take().context("no pipe")?;
    let mut from = holder.stdout.take().context("no pipe")?;
    from.read_exact(&mut [0]).context("cannot make a user namespace; see `hearth doctor`")?;
    for (program, file, own) in
        [("newuidmap", SUBUID, geteuid().as_raw()), ("newgidmap", SUBGID, getegid().as_raw())]
    {
        let (first, count) =
            needs::subordinate_range(file).with_context(|| format!("{file} has no IDs for this user"))?;
        let output = Command::new(program)
            .args([holder.id(), 0, own, 1, 1, first, count].map(|number| number.to_string()))
            .output();
        let output = output.with_context(|| format!("cannot run {program}"))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    to.write_all(b".")?;
    from.read_exact(&mut [0]).context("the holder of Hearth's namespaces has ended")?;
    Ok(Pid::from_child(&holder))
}

/// The holder. It takes its lock only once its IDs are mapped, so whoever finds it finds it whole.
pub fn hold(agent_folder: &Path) -> Result<()> {
    let lock = File::create(agent_folder.join(LOCK))?;
    // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }?;
    let signal = || rustix::io::write(io::stdout(), b".");
    signal()?;
    io::stdin().read_exact(&mut [0])?;
    fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive)?;
    signal()?;
    loop {
        std::thread::park();
    }
}
