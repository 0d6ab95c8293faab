//! Moves files and folders in and out.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use hearth_sandbox::archive::{self, Links, Policy, Staged};
use hearth_sandbox::exec::NameOrId;
use hearth_sandbox::limits::{DISK_RESERVE_BYTES, TRANSFER_BYTES};
use hearth_sandbox::pipe;
use http::{StatusCode, header};

use super::{Asked, Parameters, on_path, read_request};
use crate::daemon::refusal::{Answer, Refused};
use crate::daemon::{Daemon, Shared};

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
    let octal = |text: &str| {
        u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o7777)
    };
    let mode = parameters
        .mode
        .as_deref()
        .map(|text| octal(text).ok_or_else(|| Refused::malformed("mode must be octal, such as 0644")));
    let mode = mode.transpose()?;
    let policy = policy(&daemon, &parameters)?;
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
        let folder = ensure_folder(parent, policy)?;
        let owner = old
            .as_ref()
            .filter(|_| parameters.user.is_none())
            .map(|old| (old.uid(), old.gid()))
            .or(policy.owner);
        let mode = mode.or(old.map(|old| old.mode() & 0o777)).unwrap_or(0o644);
        let mut staged = Staged::new(folder.as_fd(), mode, Policy { owner, ..policy })?;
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
    let policy = policy(&daemon, &parameters)?;
    let size = body.size_hint().lower();
    let root = path.clone();
    upload(&path, body, move |from| {
        archive::ensure_room(ensure_folder(&root, policy)?, size, policy.reserve_bytes)?;
        archive::extract(from, &root, links, policy)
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

/// New files belong to the machine's user, so that its commands can change them.
fn policy(daemon: &Daemon, parameters: &Parameters) -> Answer<Policy> {
    let user = daemon.context(parameters.user.clone().map(NameOrId::Name).as_ref(), None)?.user;
    Ok(Policy { owner: Some((user.uid, user.gid)), reserve_bytes: DISK_RESERVE_BYTES })
}

fn ensure_folder(path: &Path, policy: Policy) -> io::Result<File> {
    let missing: Vec<&Path> =
        path.ancestors().take_while(|folder| folder.symlink_metadata().is_err()).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(|folder| {
        chown(folder, policy.owner.map(|owner| owner.0), policy.owner.map(|owner| owner.1))
    })?;
    File::open(path)
}
