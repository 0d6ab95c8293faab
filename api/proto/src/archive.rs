//! A Volume's archive as a stream of parts. Its end is said aloud, so that one which breaks off cannot pass for a whole one.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use tonic::Status;

use crate::ArchivePart;

/// Well within what gRPC takes in one message.
const PART_BYTES: usize = 256 << 10;

/// After an error there are no more parts.
pub fn to_parts(
    chunks: impl Stream<Item = io::Result<Bytes>>,
) -> impl Stream<Item = Result<ArchivePart, Status>> {
    let split = |chunk: Bytes| {
        let pieces = chunk.chunks(PART_BYTES).map(|piece| chunk.slice_ref(piece));
        stream::iter(Vec::from_iter(pieces.map(|chunk| io::Result::Ok(ArchivePart { chunk, is_end: false }))))
    };
    let end = stream::iter([Ok(ArchivePart { chunk: Bytes::new(), is_end: true })]);
    chunks.map_ok(split).try_flatten().chain(end).scan(false, |has_failed, part| {
        let is_over = std::mem::replace(has_failed, part.is_err());
        future::ready((!is_over).then(|| part.map_err(|error| Status::aborted(error.to_string()))))
    })
}

pub fn from_parts(
    parts: impl Stream<Item = Result<ArchivePart, Status>> + Unpin,
) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(parts, |mut parts| async {
        match parts.next().await {
            Some(Ok(part)) if part.is_end => Ok(None),
            Some(Ok(part)) => Ok(Some((part.chunk, parts))),
            Some(Err(status)) => Err(io::Error::other(status.message().to_owned())),
            None => Err(io::Error::other("the copy broke off")),
        }
    })
}
