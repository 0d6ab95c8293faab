//! Unix sockets in a folder whose path may be longer than the 107 bytes that a socket's can be.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use tokio::net::{UnixListener, UnixStream};

/// The path is good while the file is open.
pub fn short_path(folder: &Path, name: &str) -> io::Result<(File, String)> {
    let folder = File::open(folder)?;
    let path = format!("/proc/self/fd/{}/{name}", folder.as_raw_fd());
    Ok((folder, path))
}

/// It takes the place of any earlier socket of this name in one step. Only our own user can connect.
pub fn listen(folder: &Path, name: &str) -> io::Result<UnixListener> {
    let (_open, path) = short_path(folder, name)?;
    let new = format!("{path}.new");
    let _ = std::fs::remove_file(&new);
    let listener = hearth_disk::reserve::with_room(folder, || UnixListener::bind(&new))?;
    std::fs::set_permissions(&new, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    std::fs::rename(new, path)?;
    Ok(listener)
}

pub async fn connect(folder: &Path, name: &str) -> io::Result<UnixStream> {
    let (_open, path) = short_path(folder, name)?;
    UnixStream::connect(path).await
}
