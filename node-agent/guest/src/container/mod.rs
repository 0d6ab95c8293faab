//! The launcher: a short-lived process that makes one container, and leaves it as an orphan so that nothing ties it to the agent.
//!
//! It is the daemon's own program under another name. That is small and static, so it starts and forks quickly, and it has one
//! thread, so its child may do anything before the exec. Standard input is the daemon's listening socket.

mod ids;
pub(crate) mod init;
mod overlay;
mod pause;
mod pod;
mod privileges;
mod root;
mod seccomp;
mod storage;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use serde::{Deserialize, Serialize};

pub use self::ids::{COMMON_IDS, IdMap, RANGES};
pub use self::overlay::{Overlay, enter_private_mounts};
pub use self::pause::{PAUSE, Processes, pause};
pub use self::pod::{Bind, Sharing};
pub use self::storage::{HOME, Source, VOLUME_FILES, Volume};
use crate::failure::doing;
use crate::mounts::furnish;
use crate::own_view::Size;
use crate::protocol::PROGRAM_PATH;

/// The name under which the program is the launcher. Its one argument is the file with the [`Job`].
pub const LAUNCHER: &str = "hearth-launch";
/// The name under which it prints what [`Support`] the folder in its one argument has.
pub const PROBE: &str = "hearth-probe";
const MAX_OPEN_FILES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub hostname: String,
    /// The files through which a process joins its cgroup.
    pub cgroup_join_files: Vec<PathBuf>,
    /// Each folder of its cgroup, by its name under `/sys/fs/cgroup`. With v2 there is one, whose name is empty.
    pub cgroup_folders: Vec<(String, PathBuf)>,
    /// With no cgroup: where to record which process is PID 1.
    pub head: Option<PathBuf>,
    pub network: PathBuf,
    /// With none, it stays in the agent's user namespace.
    pub ids: Option<IdMap>,
    /// The folder of this run.
    pub run: PathBuf,
    /// What has the overlays' upper and work folders.
    pub home: Source,
    /// The folders in the host's root that the overlays show.
    pub host_folders: Vec<String>,
    /// The folder to which the overlays' paths are relative.
    pub layers: PathBuf,
    /// The first is the root.
    pub overlays: Vec<Overlay>,
    pub daemon: PathBuf,
    pub state: PathBuf,
    /// Paths in the container that are to look empty.
    pub hidden: Vec<String>,
    pub volumes: Vec<Volume>,
    /// The folders that are to be in memory only.
    pub memory_folders: Vec<String>,
    /// The same for single files.
    pub memory_files: Vec<String>,
    /// For a container of a Pod.
    pub sharing: Option<Sharing>,
    /// For a sandbox.
    pub size: Option<Size>,
}

impl Job {
    /// Its command gets a PID namespace of its own.
    fn is_nested(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| sharing.processes.is_none())
    }
}

/// How a host can give containers IDs of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Support {
    Mapping,
    /// Only by changing the owners of files.
    Shifting,
    /// Why it has no user namespaces.
    None(String),
}

/// It leaves files in `scratch`.
pub fn probe(scratch: &Path) -> io::Result<()> {
    let ids = IdMap::default();
    let support = match ids.create_namespace() {
        Err(error) => Support::None(error.to_string()),
        Ok(users) if storage::try_mapped_overlay(scratch, &ids, users.as_fd()).is_ok() => Support::Mapping,
        Ok(_) => Support::Shifting,
    };
    Ok(serde_json::to_writer(io::stdout(), &support)?)
}

/// Returns once the daemon runs in the container.
///
/// The user namespace is entered last, and owns none of the others. So the container's root has no right over its mounts or its network.
pub fn launch(job: &Path) -> io::Result<()> {
    // A next agent clears up by emptying the cgroup, and must not find us adding to it afterwards.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    close_inherited()?;
    let job: Job = serde_json::from_slice(&doing("read its job", fs::read(job))?)?;
    job.cgroup_join_files.iter().try_for_each(|file| doing("join its cgroup", fs::write(file, "0")))?;
    let users = doing("make its user namespace", job.ids.as_ref().map(IdMap::create_namespace).transpose())?;
    enter_namespaces(&job)?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let most = Some(getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES));
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    storage::mount_layers(&job, users.as_ref().map(AsFd::as_fd))?;
    if let Some(ids) = &job.ids {
        doing("close its daemon's folder", storage::close_state(&job.state, ids))?;
        ids.act_as_root()?;
    }
    std::env::set_current_dir(&job.layers)?;
    job.overlays.iter().try_for_each(Overlay::mount)?;

    // Of a failure before the exec, only its number would come back.
    let (mut complaints, complain) = io::pipe()?;
    let argument = match job.sharing {
        Some(_) if job.is_nested() => Some(init::NESTED),
        Some(_) => Some(init::AMONG_OTHERS),
        None => None,
    };
    let prepare = move || {
        become_init(&job, users.as_ref().map(AsFd::as_fd))
            .inspect_err(|error| _ = rustix::io::write(&complain, error.to_string().as_bytes()))
    };
    // SAFETY: this process has one thread, so no lock is held at the fork.
    let spawned = unsafe {
        Command::new(PROGRAM_PATH)
            .arg0("hearth-guest")
            .args(argument)
            .env("HOME", "/")
            .pre_exec(prepare)
            .spawn()
    };
    match io::read_to_string(&mut complaints)? {
        complaint if complaint.is_empty() => doing("run the guest daemon", spawned).map(drop),
        complaint => Err(io::Error::other(complaint)),
    }
}

/// Whoever started the agent may have left a folder of the host open, and a link in the image could lead there through `/proc`.
fn close_inherited() -> io::Result<()> {
    // SAFETY: nothing in this process owns a descriptor yet, beside the standard three.
    let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    if result == 0 { Ok(()) } else { doing("close what it inherited", Err(io::Error::last_os_error())) }
}

/// The PID namespace is for our child. The cgroup namespace has its root where we are by now.
fn enter_namespaces(job: &Job) -> io::Result<()> {
    let network = doing("open its network", File::open(&job.network))?;
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    let mut own = UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP;
    match job.sharing.as_ref().and_then(|sharing| sharing.processes.as_ref()) {
        Some(processes) => doing("join its Pod's processes", processes.join())?,
        None => own |= UnshareFlags::NEWPID,
    }
    match &job.sharing {
        Some(sharing) => sharing.join()?,
        None => own |= UnshareFlags::NEWIPC,
    }
    // SAFETY: this process has one thread.
    doing("make its namespaces", unsafe { unshare_unsafe(own) })?;
    doing("set its host name", rustix::system::sethostname(job.hostname.as_bytes()))?;
    enter_private_mounts()
}

fn become_init(job: &Job, users: Option<BorrowedFd<'_>>) -> io::Result<()> {
    if let Some(head) = &job.head {
        doing("record its first process", crate::process::record_self(head))?;
    }
    rustix::process::setsid()?;
    let volumes = storage::open_volumes(job, users)?;
    let binds = job.sharing.as_ref().map(|sharing| sharing.open(&job.run, users)).transpose()?;
    root::enter(job)?;
    furnish(volumes.into_iter(), &job.memory_folders)?;
    crate::mounts::furnish_files(&job.memory_files)?;
    if let Some((sharing, binds)) = job.sharing.as_ref().zip(binds) {
        sharing.furnish(binds)?;
    }
    doing("give up its privileges", privileges::confine(users))?;
    // Otherwise the daemon does this itself, once it has made the namespace for its command.
    if !job.is_nested() {
        doing("give up its privileges", privileges::give_up_admin())?;
    }
    Ok(())
}
