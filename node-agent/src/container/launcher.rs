//! The short-lived process that makes one container. Its standard input is the daemon's listening socket.
//!
//! It leaves the container as an orphan, so that nothing ties the machine to the agent.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use hearth_guest::protocol::PROGRAM_PATH;
use libcontainer::container::builder::ContainerBuilder;
use libcontainer::error::LibcontainerError;
use libcontainer::oci_spec::runtime::Spec;
use libcontainer::syscall::syscall::SyscallType;
use libcontainer::workload::{Executor, ExecutorError, ExecutorValidationError};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use serde::{Deserialize, Serialize};

use super::seccomp::Filter;
use super::{config, decoy};
use crate::cgroup::{Cgroup, family};
use crate::files;
use crate::rootless::is_rootless;

/// The first argument with which the agent runs its own program to reach [`launch`].
pub const LAUNCH_COMMAND: &str = "launch-container";
pub(super) const JOB: &str = "job.json";

/// What has to be in place before libcontainer takes over.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub cgroup: Cgroup,
    pub network: PathBuf,
    /// The folder to which the overlays' paths are relative.
    pub layers: PathBuf,
    pub overlays: Vec<Overlay>,
    /// Where the spec has Volumes and files mounted.
    pub folders: Vec<String>,
}

impl Job {
    /// Of a mount that fails, libcontainer says only that the root could not be prepared.
    fn explain(&self, run: &Path, error: &LibcontainerError) -> anyhow::Error {
        let is_blocked = |folder: &&String| {
            let flags = OFlags::PATH | OFlags::DIRECTORY;
            let open = |root| openat2(root, *folder, flags, Mode::empty(), ResolveFlags::IN_ROOT).err();
            File::open(run.join(config::ROOT)).ok().and_then(open) == Some(Errno::NOTDIR)
        };
        match self.folders.iter().find(is_blocked) {
            Some(folder) => anyhow!("a file of the image is in the way of the folder {folder}"),
            None => anyhow!("{}", error.to_string().split(decoy::COMPLAINT).next().unwrap_or_default()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Overlay {
    /// Lowest first.
    pub lower: Vec<String>,
    pub upper: String,
    pub work: String,
    pub target: PathBuf,
}

impl Overlay {
    pub fn mount(&self) -> Result<()> {
        let Self { lower, upper, work, target } = self;
        [Path::new(upper), Path::new(work), target].into_iter().try_for_each(files::open_folder)?;
        let lower = lower.iter().rev().map(String::as_str).collect::<Vec<_>>().join(":");
        let attributes = if is_rootless() { ",userxattr" } else { "" };
        // With these features off, an upper folder is whole by itself, and can later be a layer.
        let options = format!(
            "lowerdir={lower},upperdir={upper},workdir={work},index=off,metacopy=off,redirect_dir=nofollow{attributes}"
        );
        mount("overlay", target, "overlay", MountFlags::NODEV, &*CString::new(options)?).context(
            "cannot mount an overlay; the data folder must be on a filesystem such as ext4, XFS or Btrfs",
        )
    }
}

/// Gives the calling thread a root, a working folder and mounts that are its own.
pub fn enter_private_mounts() -> Result<()> {
    // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }
        .context("cannot make a mount namespace")?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// Starts the container that is described in the folder `run`. The process must have one thread.
pub fn launch(run: &Path) -> Result<()> {
    // A next agent clears up by emptying the cgroup, and must not find us adding to it afterwards.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // libcontainer makes mount points before it applies the container's own mask.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let job: Job = serde_json::from_slice(&fs::read(run.join(JOB))?)?;
    job.cgroup.join()?;
    let network = File::open(&job.network).context("the agent has gone")?;
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    enter_private_mounts()?;
    std::env::set_current_dir(&job.layers)?;
    job.overlays.iter().try_for_each(Overlay::mount)?;

    decoy::cover_all_but(&job.cgroup).context("cannot hide the host's cgroups")?;

    let mut container = ContainerBuilder::new("container".into(), SyscallType::default())
        .with_root_path(run)?
        .with_executor(Daemon(Filter::new()?))
        .as_init(run)
        .with_systemd(false)
        .with_detach(true)
        .build()
        .map_err(|error| job.explain(run, &error))?;
    if let (Cgroup::Absent(head), Some(pid)) = (&job.cgroup, container.pid()) {
        family::record(head, pid.as_raw())?;
    }
    Ok(container.start()?)
}

/// The last step inside the container. libcontainer installs a filter only through libseccomp, which would
/// be a shared library for users to install.
#[derive(Clone)]
struct Daemon(Filter);

impl Executor for Daemon {
    fn exec(&self, _: &Spec) -> Result<(), ExecutorError> {
        let error =
            self.0.install().err().unwrap_or_else(|| Command::new(PROGRAM_PATH).arg0("hearth-guest").exec());
        Err(ExecutorError::Execution(error.into()))
    }

    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        // An error from here still reaches the launcher, and one from `exec` does not.
        rustix::fs::access(PROGRAM_PATH, rustix::fs::Access::EXEC_OK).map_err(|error| {
            ExecutorValidationError::ArgValidationError(format!(
                "cannot run the guest daemon: {error}; is the data folder mounted noexec?"
            ))
        })
    }
}
