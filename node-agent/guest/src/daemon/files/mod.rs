//! The routes under `/v1/fs`. They act as root, on threads of their own, and hold no file in memory.

mod describe;
pub mod entries;
pub mod transfer;
pub mod watch;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use hearth_sandbox::Disk;
use hearth_sandbox::exec::NameOrId;
use hearth_sandbox::limits::DISK_RESERVE_BYTES;
use serde::Deserialize;

use super::Daemon;
use super::refusal::{Answer, Refused};
use super::user::User;

/// Every parameter that any of the routes takes.
#[derive(Deserialize)]
pub struct Parameters {
    path: String,
    start_line: Option<u64>,
    end_line: Option<u64>,
    mode: Option<String>,
    user: Option<String>,
    links: Option<String>,
    #[serde(default)]
    follow: bool,
    #[serde(default)]
    recursive: bool,
    /// Relative paths and `~` start at the home of `user`.
    #[serde(default)]
    home: bool,
    #[serde(default)]
    entries: bool,
    to: Option<String>,
    depth: Option<u32>,
    /// A JSON object.
    attributes: Option<String>,
}

impl Parameters {
    fn mode(&self) -> Answer<Option<u32>> {
        let Some(text) = &self.mode else { return Ok(None) };
        match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
            Ok(mode @ ..=0o7777) => Ok(Some(mode)),
            _ => Err(Refused::malformed("mode must be octal, such as 0644")),
        }
    }

    /// The default is the machine's own.
    fn user(&self, daemon: &Daemon) -> Answer<User> {
        Ok(daemon.context(self.user.clone().map(NameOrId::Name).as_ref(), None)?.user)
    }

    fn resolve(&self, daemon: &Daemon, path: &str) -> Answer<PathBuf> {
        if path.is_empty() || path.contains('\0') {
            return Err(Refused::malformed("path must not be empty, or hold a NUL byte"));
        }
        if self.home {
            return Ok(self.user(daemon)?.path_from_home(path));
        }
        Ok(Path::new(&daemon.bootstrap()?.main.cwd).join(path))
    }
}

type Asked = Result<Query<Parameters>, QueryRejection>;

/// The parameters, and their path. A relative one is taken from the machine's working folder.
async fn read_request(daemon: &Daemon, asked: Asked) -> Answer<(PathBuf, Parameters)> {
    let Query(parameters) = asked?;
    daemon.wait_until_prepared().await;
    Ok((parameters.resolve(daemon, &parameters.path)?, parameters))
}

/// Makes it and those above it, where they are missing.
fn ensure_folder(path: &Path, (uid, gid): (u32, u32)) -> io::Result<File> {
    let missing: Vec<&Path> =
        path.ancestors().take_while(|folder| folder.symlink_metadata().is_err()).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(|folder| chown(folder, Some(uid), Some(gid)))?;
    File::open(path)
}

/// Does blocking work on `path`, and words its failure.
async fn on_path<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Answer<T> {
    let owned = path.to_owned();
    let result = tokio::task::spawn_blocking(move || work(&owned)).await;
    result.unwrap_or_else(|error| Err(error.into())).map_err(|error| Refused::io(path.display(), &error))
}

pub fn disk() -> Option<Disk> {
    let root = rustix::fs::statvfs("/").ok().filter(|root| root.f_blocks > 0)?;
    let available_bytes = root.f_bavail * root.f_frsize;
    let reserve_bytes = DISK_RESERVE_BYTES.min(root.f_blocks * root.f_frsize / 8);
    Some(Disk { available_bytes, reserve_bytes, under_pressure: available_bytes < reserve_bytes })
}
