//! The data folder, and the lock that gives it to one process at a time.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, Pid, Signal, fcntl_getlk, kill_process};

use crate::output::waits;

const STOP_DEADLINE: Duration = Duration::from_secs(15);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct DataFolder {
    /// Where objects, keys, images and disks are kept [default: /var/lib/hearth for root, otherwise
    /// hearth in the XDG data folder]
    #[arg(long, env = "HEARTH_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl DataFolder {
    pub fn path(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or(default_path())
    }

    /// Makes it if it is missing, and returns its path with every link resolved.
    pub fn ensure(&self) -> Result<PathBuf> {
        let path = self.path();
        // Those above it are not ours to close to others.
        let made = std::fs::create_dir_all(path.parent().unwrap_or(&path));
        made.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&path))
            .with_context(|| format!("cannot use {} as the data folder", path.display()))?;
        owned(path)
    }
}

/// Worked out once, before an ordinary user has become root in a namespace.
fn default_path() -> PathBuf {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        if rustix::process::geteuid().is_root() {
            return "/var/lib/hearth".into();
        }
        let xdg = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        xdg.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/share")).join("hearth")
    });
    PATH.clone()
}

/// Its path with every link resolved. Machines that root runs and those that a user runs are out of each
/// other's reach, so the two cannot take turns on one folder.
pub fn owned(folder: PathBuf) -> Result<PathBuf> {
    let owner = agent_folder(&folder).metadata().map(|found| found.uid()).ok();
    if let Some(owner) = owner.filter(|owner| *owner != rustix::process::geteuid().as_raw()) {
        bail!("the machines in {} belong to user {owner}; run this as that user", folder.display());
    }
    Ok(folder.canonicalize()?)
}

/// How to name this folder in a command that we suggest: with nothing, if it is the default.
pub fn as_flag(folder: &Path) -> String {
    if folder == default_path() { String::new() } else { format!(" --data-dir {}", quoted(folder)) }
}

/// A path as a shell must be given it.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The node agent's part of a data folder.
pub fn agent_folder(folder: &Path) -> PathBuf {
    folder.join("node")
}

/// A POSIX lock: it ends with its process, no child inherits it, and the kernel can say who has it.
pub struct Lock(File);

impl Lock {
    pub fn open(folder: &Path) -> Result<Self> {
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(folder.join("lock"));
        Ok(Self(file.with_context(|| format!("cannot use {} as the data folder", folder.display()))?))
    }

    /// Takes the lock until this process has ended, or fails with who has it.
    pub fn hold_until_exit(folder: &Path) -> Result<()> {
        let lock = Self::open(folder)?;
        if !lock.try_take()? {
            let who = lock.holder()?.map(|pid| format!(" (process {pid})")).unwrap_or_default();
            bail!(
                "Hearth is already running on {}{who}; stop it with `hearth down{}`",
                folder.display(),
                as_flag(folder)
            );
        }
        // Tasks go on for a moment after the command has returned, and nobody may take over before they end.
        std::mem::forget(lock);
        Ok(())
    }

    /// Ends the Hearth that has the lock, politely and then not, and takes it.
    pub fn take_from_holder(&self, folder: &Path) -> Result<()> {
        for signal in [Signal::TERM, Signal::KILL] {
            if let Some(pid) = self.holder()? {
                kill_process(pid, signal).with_context(|| format!("cannot stop Hearth (process {pid})"))?;
                let deadline = Instant::now() + STOP_DEADLINE;
                let mut tell_at = Some(Instant::now() + waits::QUIET);
                while !self.try_take()? && Instant::now() < deadline {
                    if tell_at.take_if(|time| *time <= Instant::now()).is_some() {
                        waits::tell(&format!("Hearth (process {pid}) has not stopped yet"));
                    }
                    std::thread::sleep(CHECK_INTERVAL);
                }
            }
        }
        ensure!(
            self.try_take()?,
            "a Hearth that this process cannot stop is running on {}",
            folder.display()
        );
        Ok(())
    }

    pub fn try_take(&self) -> Result<bool> {
        match fcntl_lock(&self.0, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(true),
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
            Err(error) => Err(error).context("cannot lock the data folder"),
        }
    }

    /// `None` if it is free, or held from a PID namespace that we cannot see into.
    pub fn holder(&self) -> Result<Option<Pid>> {
        Ok(fcntl_getlk(&self.0, &Flock::from(FlockType::WriteLock))?.and_then(|held| held.pid))
    }
}
