//! The small process that stays beside each VMM. Its standard input is the machine's listening socket.
//!
//! It makes a microVM look to the agent as a container does: one socket that leads to the daemon, and that
//! closes when the machine has ended. It also keeps the end of the console, whether or not an agent is running.
//! SIGHUP makes it break off its connections, and SIGTERM finish them and end.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hearth_guest::container::enter_private_mounts;
use hearth_guest::mounts::attach;
use hearth_guest::mux;
use hearth_guest::protocol::VSOCK_PORT;
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Gid, Signal, Uid, WaitOptions, getpid, set_parent_process_death_signal};
use rustix::thread::{self, CapabilitiesSecureBits, LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy_bidirectional_with_sizes};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::confinement;
use super::console::Console;
use super::jail::{Jail, VSOCK_SOCKET};
use super::served::{self, Served};
use super::vmm::{BOOT_TAP, Channel, Invocation};
use crate::cgroup::{Cgroup, family};
use crate::disk::generation::{DISK, MEMORY};
use crate::disk::layered::Layered;
use crate::network::tap;
use crate::snapshot::arriving::Arriving;

/// The first argument with which the agent runs its own program to reach [`run`].
pub const SHIM_COMMAND: &str = "microvm-shim";
pub const JOB: &str = "job.json";
/// What a VMM with a serial line inherits.
pub const TAP_DESCRIPTOR: RawFd = 100;
pub const LINE_DESCRIPTOR: RawFd = 101;
const BUFFER_BYTES: usize = 32 << 10;
/// Firecracker refuses a connection until the guest listens, and gives no word when it does.
const LISTEN_PAUSE: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub cgroup: Cgroup,
    pub network: PathBuf,
    pub user: u32,
    pub invocation: Invocation,
    /// The name of the machine's link. `None` for a guest that is to have no network.
    pub tap: Option<String>,
    /// The writable disk, which may be layered.
    pub disk: PathBuf,
    /// The folder of its memory's arrival, if that may not have ended.
    pub arrival: Option<PathBuf>,
}

/// Runs the VMM that is described in the folder `run`, until that ends. The process must have one thread.
pub fn run(run: &Path) -> Result<()> {
    // A next agent clears up by emptying the cgroup, so until we are in it we go with this one.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let Job { cgroup, network, user, invocation, tap, disk, arrival } =
        serde_json::from_slice(&fs::read(run.join(JOB))?)?;
    hearth_guest::process::record(&run.join(family::HEAD), getpid().as_raw_pid())?;
    cgroup.join()?;
    let make_tap =
        || tap::create(tap.as_deref().unwrap_or(BOOT_TAP), user).context("cannot make a tap device");
    // It takes the kernel tens of milliseconds to move a link, so one that the VMM inherits is made where it is to be.
    let is_inherited = invocation.channel == Channel::Serial && tap.is_some();
    let mut link_on_host = is_inherited.then(make_tap).transpose()?;
    move_into_link_name_space(
        File::open(network).context("the agent has gone")?.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?;
    set_parent_process_death_signal(None)?;
    rustix::process::setsid()?;
    // The jailer leaves Firecracker as an orphan.
    rustix::process::set_child_subreaper(Some(getpid()))?;

    let mut mounts = Vec::new();
    if let Some(disk) = Layered::open(&disk).context("cannot open its disk")? {
        start_server(DISK, Served::disk(disk), user, &mut mounts, &mut link_on_host)?;
    }
    if let Some(memory) = arrival.as_deref().map(Arriving::open).transpose()?.flatten() {
        start_server(MEMORY, Served::memory(memory)?, user, &mut mounts, &mut link_on_host)?;
    }

    let console = Console::create(run)?;
    let link = link_on_host.map_or_else(make_tap, Ok)?;
    let jail = Jail { run: run.into(), user };
    std::env::set_current_dir(jail.path())?;
    let (output, line) = spawn(invocation, link, jail, mounts)?;
    let listener = std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let output = tokio::net::unix::pipe::Receiver::from_owned_fd(output.into())?;
        tokio::select! {
            () = console.record(output) => Ok(console.end(&ending())?),
            served = serve(listener, line) => served,
        }
    })
}

/// A mount, and the name in the jail that it is to cover.
type Mount = (&'static str, OwnedFd);

/// Serves a file from a child process, and adds its mount.
fn start_server(
    name: &'static str,
    served: Served,
    user: u32,
    mounts: &mut Vec<Mount>,
    link: &mut Option<OwnedFd>,
) -> Result<()> {
    let (mount, device) =
        served::new_mount().with_context(|| format!("cannot serve its {name} through FUSE"))?;
    mounts.push((name, mount));
    // SAFETY: this process has one thread, so the child may do all that we may.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error().into()),
        0 => {}
        _ => return Ok(()),
    }
    // Our copies would keep the mounts, the link and the machine's socket from ever closing.
    mounts.clear();
    *link = None;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    give_up_root(user, None)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    served.serve(device).with_context(|| format!("cannot serve its {name}"))?;
    std::process::exit(0)
}

/// For the process that is about to become the VMM. Its working folder is the jail.
fn cover_files(mounts: &mut Vec<Mount>) -> io::Result<()> {
    if !mounts.is_empty() {
        enter_private_mounts()?;
    }
    mounts.drain(..).try_for_each(|(name, mount)| attach(mount, name))
}

/// Gives the VMM's output, and our end of its serial line. We are no longer root afterwards.
fn spawn(
    Invocation { program, arguments, channel }: Invocation,
    link: OwnedFd,
    jail: Jail,
    mut mounts: Vec<Mount>,
) -> Result<(PipeReader, Option<std::os::unix::net::UnixStream>)> {
    let user = jail.user;
    let kvm = fs::metadata("/dev/kvm").ok().map(|device| device.gid()).filter(|group| *group != 0);
    let (output, writer) = io::pipe()?;
    let mut command = Command::new(&program);
    command.args(arguments).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // SAFETY: this process has one thread, so no lock is held at the fork.
    unsafe { command.pre_exec(move || cover_files(&mut mounts)) };
    let failed = || format!("cannot run {}", program.display());
    match channel {
        Channel::Vsock => {
            drop(link);
            let status = command.status().with_context(failed)?;
            drop(command);
            ensure!(status.success(), "the jailer failed: {}", io::read_to_string(output.take(4096))?);
            give_up_root(user, kvm)?;
            Ok((output, None))
        }
        Channel::Serial => {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            let _inherited = [inheritable(&link, TAP_DESCRIPTOR)?, inheritable(&theirs, LINE_DESCRIPTOR)?];
            let path = program.clone();
            let confine = move || {
                confinement::enter(&jail, &path)?;
                give_up_root(user, kvm).map_err(io::Error::other)?;
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            };
            // SAFETY: this process has one thread, so no lock is held at the fork. It starts no other after the first call.
            unsafe {
                thread::unshare_unsafe(thread::UnshareFlags::NEWPID)?;
                command.pre_exec(confine);
            }
            command.spawn().with_context(failed)?;
            give_up_root(user, kvm)?;
            Ok((output, Some(ours)))
        }
    }
}

fn inheritable(descriptor: &impl AsFd, number: RawFd) -> Result<OwnedFd> {
    let copy = fcntl_dupfd_cloexec(descriptor, number)?;
    ensure!(copy.as_raw_fd() == number, "descriptor {number} is in use");
    fcntl_setfd(&copy, FdFlags::empty())?;
    Ok(copy)
}

/// Without root, `user` is 0: the one ID that stands for the real user, who may have been given `/dev/kvm`.
fn give_up_root(user: u32, kvm_group: Option<u32>) -> Result<()> {
    thread::set_no_new_privs(true)?;
    if user == 0 {
        thread::set_capabilities_secure_bits(
            CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
        )?;
        let none = thread::CapabilitySet::empty();
        return Ok(thread::set_capabilities(
            None,
            thread::CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?);
    }
    thread::set_thread_groups(kvm_group.map(Gid::from_raw).as_slice())?;
    thread::set_thread_gid(Gid::from_raw(user))?;
    Ok(thread::set_thread_uid(Uid::from_raw(user))?)
}

/// Waits for the VMM, whose output has closed, and for the servers of its files.
fn ending() -> String {
    let statuses = std::iter::from_fn(|| rustix::process::wait(WaitOptions::empty()).ok().flatten());
    let failure =
        statuses.filter_map(|(_, status)| match (status.terminating_signal(), status.exit_status()) {
            (Some(signal), _) => Some(format!("its VMM was ended by {}", hearth_guest::signal::name(signal))),
            (None, Some(code @ 1..)) => Some(format!("its VMM exited with {code}")),
            (None, _) => None,
        });
    failure.last().unwrap_or_else(|| "its guest crashed or shut down".into())
}

async fn serve(
    listener: std::os::unix::net::UnixListener,
    line: Option<std::os::unix::net::UnixStream>,
) -> Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    let mut termination = signal(SignalKind::terminate())?;
    let multiplexer = line.map(multiplex).transpose()?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = hangups.recv() => connections.abort_all(),
            _ = termination.recv() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => drop(connections.spawn(relay(client, multiplexer.clone()))),
                Err(_) => tokio::time::sleep(LISTEN_PAUSE).await,
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
    Ok(())
}

/// If the line breaks, the guest is found silent, and ended.
fn multiplex(line: std::os::unix::net::UnixStream) -> Result<mpsc::Sender<DuplexStream>> {
    line.set_nonblocking(true)?;
    let (sender, connections) = mpsc::channel(16);
    tokio::spawn(mux::open(UnixStream::from_std(line)?, crate::random::bytes()?, connections));
    Ok(sender)
}

async fn relay(mut client: UnixStream, multiplexer: Option<mpsc::Sender<DuplexStream>>) -> Result<()> {
    // One that only looks whether we are up sends nothing, and need not wake the guest.
    let mut first = Vec::with_capacity(4096);
    ensure!(client.read_buf(&mut first).await? > 0);
    let mut guest: Box<dyn mux::Duplex> = match multiplexer {
        Some(multiplexer) => {
            let (ours, theirs) = mux::pair();
            multiplexer.send(theirs).await?;
            Box::new(ours)
        }
        None => loop {
            match connect_to_vsock().await {
                Ok(stream) => break Box::new(stream),
                Err(_) => tokio::time::sleep(LISTEN_PAUSE).await,
            }
            // An empty write fails once the client has given up.
            client.try_write(&[])?;
        },
    };
    guest.write_all(&first).await?;
    copy_bidirectional_with_sizes(&mut client, &mut guest, BUFFER_BYTES, BUFFER_BYTES).await?;
    Ok(())
}

async fn connect_to_vsock() -> io::Result<UnixStream> {
    let mut stream = UnixStream::connect(VSOCK_SOCKET).await?;
    stream.write_all(format!("CONNECT {VSOCK_PORT}\n").as_bytes()).await?;
    // `OK PORT`, and not a byte further.
    while stream.read_u8().await? != b'\n' {}
    Ok(stream)
}
