//! Hands a build's result to the host, which never mounts a guest's disk.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use hearth_sandbox::pipe;

use crate::daemon::Shared;
use crate::daemon::refusal::Answer;
use crate::protocol::ChangesQuery;
use crate::upper::{OPAQUE_ATTRIBUTE, Packer, Purpose};

/// For after the command has ended, and with it every other process.
pub async fn changes(
    State(daemon): Shared,
    query: Result<Query<ChangesQuery>, QueryRejection>,
) -> Answer<Body> {
    let upper = PathBuf::from(format!(
        "/proc/thread-self/fd/{}",
        daemon.upper.get().ok_or_else(super::not_a_vm)?.as_raw_fd()
    ));
    let (root, purpose) = match query?.0.source {
        Some(folder) => (folder.into(), Purpose::Source),
        None => (upper, Purpose::Layer),
    };
    Ok(Body::from_stream(pipe::produce(move |out| {
        let mut packer = Packer::new(out, purpose, OPAQUE_ATTRIBUTE);
        packer.add_folder(&root, Path::new(""))?;
        packer.finish()
    })))
}
