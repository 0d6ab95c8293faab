//! The routes under `/v1/fs`. They act as root, on threads of their own, and hold no file in memory.

pub mod entries;
pub mod transfer;

use std::io;
use std::path::{Path, PathBuf};

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use hearth_sandbox::Disk;
use hearth_sandbox::limits::DISK_RESERVE_BYTES;
use serde::Deserialize;

use super::Daemon;
use super::refusal::{Answer, Refused};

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
}

type Asked = Result<Query<Parameters>, QueryRejection>;

/// The parameters, and their path. A relative one is taken from the machine's working folder.
async fn read_request(daemon: &Daemon, asked: Asked) -> Answer<(PathBuf, Parameters)> {
    let Query(parameters) = asked?;
    if parameters.path.is_empty() || parameters.path.contains('\0') {
        return Err(Refused::malformed("path must not be empty, or hold a NUL byte"));
    }
    daemon.wait_until_prepared().await;
    Ok((Path::new(&daemon.bootstrap()?.main.cwd).join(&parameters.path), parameters))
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
