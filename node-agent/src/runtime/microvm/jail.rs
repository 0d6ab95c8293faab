//! The one folder of Hearth's that a VMM can reach. It belongs to that VMM's user, so no name in it is trusted.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

use crate::disk::generation::Generation;
use crate::disk::sparse;

pub const KERNEL: &str = "kernel";
pub const INITRAMFS: &str = "initramfs";
pub const API_SOCKET: &str = "api.sock";
pub const VSOCK_SOCKET: &str = "vsock.sock";
/// A VMM gives no word when it has made its socket.
const SOCKET_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Jail {
    /// The folder of the machine's run, which only the agent can enter.
    pub run: PathBuf,
    /// The VMM's user and group.
    pub user: u32,
}

impl Jail {
    pub fn path(&self) -> PathBuf {
        self.run.join("jail")
    }

    /// Where a save is put together. It is outside the jail.
    pub fn next(&self) -> Generation {
        Generation(self.run.join("next"))
    }

    /// Shows a file under `name`. The link keeps it, whatever becomes of its other names.
    pub fn show(&self, name: &str, file: &Path) -> Result<()> {
        self.hide(name)
            .and_then(|()| sparse::link_or_copy(file, &self.path().join(name)))
            .with_context(|| format!("cannot give the VMM {}", file.display()))
    }

    /// The same, for a file that the VMM is to write.
    pub fn lend(&self, name: &str, file: &Path) -> Result<()> {
        let lent = chown(file, Some(self.user), Some(self.user)).and_then(|()| self.hide(name));
        lent.and_then(|()| fs::hard_link(file, self.path().join(name)))
            .with_context(|| format!("cannot give the VMM {}", file.display()))
    }

    pub fn hide(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path().join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Connects to a socket of the VMM's. It waits for as long as there is none, so the caller must have a deadline.
    pub async fn connect(&self, socket: &str) -> io::Result<UnixStream> {
        loop {
            // This follows no link to another socket, and gives a path that is short enough.
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let connected =
                match rustix::fs::open(self.path().join(socket), flags, Mode::empty()).map(File::from) {
                    Ok(socket) => UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await,
                    Err(error) => Err(error.into()),
                };
            match connected {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    tokio::time::sleep(SOCKET_PAUSE).await
                }
                connected => return connected,
            }
        }
    }
}
