//! Moves files and folders in and out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use hearth_sandbox::archive::{self, Links, Policy, Staged};
use hearth_sandbox::limits::{DISK_RESERVE_BYTES, TRANSFER_BYTES};
use hearth_sandbox::pipe;
use http::{StatusCode, header};
use rustix::fs::{XattrFlags, fsetxattr};

use super::describe::ATTRIBUTE_PREFIX;
use super::{Asked, Parameters, ensure_folder, on_path, read_request};
use crate::daemon::Shared;
use crate::daemon::refusal::{Answer, Refused};

fn not_a_file() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")
}

pub async fn get_file(State(daemon): Shared, asked: Asked) -> Answer<Response> {
    let (path, Parameters { start_line, end_line, .. }) = read_request(&daemon, asked).await?;
    let first = start_line.unwrap_or(1);
    let last = end_line.unwrap_or(u64::MAX);
    if first == 0 || last < first {
        return Err(Refused::malformed("lines count from 1, and end_line must not come before start_line"));
    }
    let file = on_path(&path, |path| {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(not_a_file()) }
    });
    let mut file = file.await?;
    let chunks = pipe::produce(move |out| match (first, last) {
        (1, u64::MAX) => pipe::copy(&mut file, out).map(drop),
        _ => copy_lines(file, first, last, out),
    });
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}

fn copy_lines(from: impl Read, first: u64, last: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut from = BufReader::new(from);
    let mut line = 1;
    while line <= last {
        let Some(piece) = from.fill_buf()?.split_inclusive(|byte| *byte == b'\n').next() else { break };
        if line >= first {
            out.write_all(piece)?;
        }
        line += u64::from(piece.ends_with(b"\n"));
        let length = piece.len();
        from.consume(length);
    }
    Ok(())
}

/// Without `mode` or `user`, a file that is replaced keeps its own.
pub async fn put_file(State(daemon): Shared, asked: Asked, body: Body) -> Answer<StatusCode> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    let mode = parameters.mode()?;
    let user = parameters.user(&daemon)?;
    let user = (user.uid, user.gid);
    let attributes: BTreeMap<String, String> =
        serde_json::from_str(parameters.attributes.as_deref().unwrap_or("{}"))
            .map_err(|_| Refused::malformed("attributes must be a JSON object of strings"))?;
    let size = body.size_hint().exact();
    let target = path.clone();
    upload(&path, body, move |from| {
        // Through a link, as a shell would write.
        let path = target.canonicalize().unwrap_or(target);
        let old = path.metadata().ok();
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Err(not_a_file()) };
        if old.as_ref().is_some_and(|old| !old.is_file()) || parameters.path.ends_with('/') {
            return Err(not_a_file());
        }
        let folder = ensure_folder(parent, user)?;
        let owner = old
            .as_ref()
            .filter(|_| parameters.user.is_none())
            .map(|old| (old.uid(), old.gid()))
            .unwrap_or(user);
        let mode = mode.or(old.map(|old| old.mode() & 0o777)).unwrap_or(0o644);
        let mut staged = Staged::new(folder.as_fd(), mode, policy(owner))?;
        for (name, value) in attributes {
            let name = format!("{ATTRIBUTE_PREFIX}{name}");
            fsetxattr(&staged.file, &name, value.as_bytes(), XattrFlags::empty()).map_err(|error| {
                io::Error::new(ErrorKind::InvalidInput, format!("cannot set {name}: {error}"))
            })?;
        }
        staged.fill(from, size)?;
        staged.commit(name)
    })
    .await
}

pub async fn get_tar(State(daemon): Shared, asked: Asked) -> Answer<Response> {
    let path = read_request(&daemon, asked).await?.0;
    on_path(&path, archive::measure).await?;
    Ok((
        [(header::CONTENT_TYPE, "application/x-tar")],
        Body::from_stream(pipe::produce(move |out| archive::pack(&path, out))),
    )
        .into_response())
}

pub async fn put_tar(State(daemon): Shared, asked: Asked, body: Body) -> Answer<StatusCode> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    let links = match parameters.links.as_deref() {
        _ if !parameters.path.starts_with('/') => return Err(Refused::malformed("path must be absolute")),
        None | Some("refuse") => Links::Refuse,
        Some("keep") => Links::Keep,
        Some(_) => return Err(Refused::malformed("links must be keep or refuse")),
    };
    let user = parameters.user(&daemon)?;
    let user = (user.uid, user.gid);
    let size = body.size_hint().lower();
    let root = path.clone();
    upload(&path, body, move |from| {
        archive::ensure_room(ensure_folder(&root, user)?, size, DISK_RESERVE_BYTES)?;
        archive::extract(from, &root, links, policy(user))
    })
    .await
}

async fn upload(
    path: &Path,
    body: Body,
    store: impl FnOnce(&mut dyn Read) -> io::Result<()> + Send + 'static,
) -> Answer<StatusCode> {
    if body.size_hint().lower() > TRANSFER_BYTES {
        return Err(Refused::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            "the upload is past the limit of 64 GiB",
        ));
    }
    let chunks = body.into_data_stream().map_err(|error| io::Error::new(ErrorKind::ConnectionAborted, error));
    pipe::consume(chunks, store).await.map_err(|error| Refused::io(path.display(), &error))?;
    Ok(StatusCode::NO_CONTENT)
}

fn policy(owner: (u32, u32)) -> Policy {
    Policy { owner: Some(owner), reserve_bytes: DISK_RESERVE_BYTES }
}
