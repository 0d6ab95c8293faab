//! Puts a microVM's Snapshot in the blob store, less the chunks that an earlier one has put there.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_client::blobs::Blobs;
use hearth_types::Digest;
use hearth_types::limits::BLOB_BYTES;
use tokio_util::sync::CancellationToken;

use super::pack;
use super::plan::{self, NewPack, Plan, Scanned};
use super::table::{CHUNK_BYTES, MAX_PACKS, PACKS_AT_ONCE, Pack, Root, Table};
use crate::disk::generation::{DISK, Generation, IMAGE, MANIFEST, MEMORY, STATE};
use crate::disk::sparse;
use crate::threads;

/// The image is first, so that its packs do not depend on the rest.
const FILES: [&str; 5] = [IMAGE, DISK, MEMORY, STATE, MANIFEST];
const QUESTIONS_AT_ONCE: usize = 16;
/// This work can wait for the forks that start from the Snapshot.
const LOWEST_PRIORITY: i32 = 19;

pub struct Uploaded {
    pub root: Root,
    /// Encoded.
    pub table: Vec<u8>,
    pub bytes: u64,
    pub added_bytes: u64,
}

/// `earlier` is only a hint, and each of its packs is asked for.
pub async fn upload(blobs: &Blobs, place: &Generation, earlier: Table) -> Result<Uploaded> {
    let files = scan(place.clone()).await?;
    let kept = still_stored(blobs, plan::worth_keeping(&files, earlier.packs)).await?;
    let Plan { kept: mut packs, new, files } = plan::plan(files, kept);
    ensure!(packs.len() + new.len() <= MAX_PACKS, too_large());

    let mut bytes: u64 = packs.iter().map(|pack| pack.bytes).sum();
    let mut added_bytes = 0;
    let mut storing = stream::iter(new).map(|pack| store_pack(blobs, place, pack)).buffered(PACKS_AT_ONCE);
    while let Some((pack, added)) = storing.try_next().await? {
        bytes += pack.bytes;
        added_bytes += added;
        ensure!(bytes <= BLOB_BYTES, pack::too_large());
        packs.push(pack);
    }

    // The server keeps a blob that nothing names only for a while, and asking for it starts that again.
    let count = packs.len();
    let packs = still_stored(blobs, packs).await?;
    ensure!(packs.len() == count, "a part of it was deleted as unused before all was stored");
    let digests = packs.iter().map(|pack| pack.digest.clone()).collect();
    let table = threads::blocking(move || Table { packs, files }.encode()).await?;
    let root = Root { table: Digest::of(&table), packs: digests };
    bytes += table.len() as u64;
    added_bytes += store(blobs, &root.table, table.clone()).await?;
    Ok(Uploaded { root, table, bytes, added_bytes })
}

fn too_large() -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, "it holds more than the limit of 195 GiB before it is packed")
}

async fn at_lowest_priority<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    threads::on_own_thread(move || {
        // On Linux this is the priority of one thread.
        let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);
        work()
    })
    .await
}

async fn scan(place: Generation) -> Result<Vec<Scanned>> {
    let cancelled = CancellationToken::new();
    let _when_dropped = cancelled.clone().drop_guard();
    at_lowest_priority(move || {
        let names = if place.manifest()?.is_some() { &FILES[..] } else { &[DISK] };
        names.iter().map(|name| scan_file(&place.file(name), name, &cancelled)).collect()
    })
    .await
}

fn scan_file(path: &Path, name: &'static str, cancelled: &CancellationToken) -> Result<Scanned> {
    let file = File::open(path)?;
    let zeros = vec![0; CHUNK_BYTES];
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut chunks = Vec::new();
    let mut next = 0;
    while let Some(data) = sparse::next_data(&file, next * CHUNK_BYTES as u64)? {
        next = data.end.div_ceil(CHUNK_BYTES as u64);
        for number in data.start / CHUNK_BYTES as u64..next {
            ensure!(!cancelled.is_cancelled(), "it is no longer wanted");
            sparse::read_or_zeros(&file, &mut chunk, number * CHUNK_BYTES as u64)?;
            if chunk != zeros {
                chunks.push((number, Digest::of(&chunk)));
            }
        }
    }
    Ok(Scanned { name, length: file.metadata()?.len(), chunks })
}

async fn still_stored(blobs: &Blobs, packs: Vec<Pack>) -> Result<Vec<Pack>> {
    let if_stored = async |pack: Pack| anyhow::Ok(blobs.has(&pack.digest).await?.then_some(pack));
    let answers: Vec<Option<Pack>> =
        stream::iter(packs).map(if_stored).buffered(QUESTIONS_AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

/// Also gives how many bytes it has sent.
async fn store_pack(blobs: &Blobs, place: &Generation, new: NewPack) -> Result<(Pack, u64)> {
    let file = File::open(place.file(new.file))?;
    let (numbers, chunks): (Vec<u64>, Vec<Digest>) = new.chunks.into_iter().unzip();
    let (digest, packed) = at_lowest_priority(move || {
        let mut plain = vec![0; numbers.len() * CHUNK_BYTES];
        for (chunk, number) in plain.chunks_mut(CHUNK_BYTES).zip(numbers) {
            sparse::read_or_zeros(&file, chunk, number * CHUNK_BYTES as u64)?;
        }
        let packed = zstd::bulk::compress(&plain, pack::LEVEL)?;
        Ok((Digest::of(&packed), packed))
    })
    .await?;
    let bytes = packed.len() as u64;
    let sent = store(blobs, &digest, packed).await?;
    Ok((Pack { digest, bytes, chunks }, sent))
}

/// Gives how many bytes it has sent. Unlike [`Blobs::store`] it has no deadline, which a slow link would pass.
async fn store(blobs: &Blobs, digest: &Digest, bytes: Vec<u8>) -> Result<u64> {
    if blobs.has(digest).await? {
        return Ok(0);
    }
    let length = bytes.len() as u64;
    blobs.put(digest, stream::iter([Ok(bytes.into())]).boxed(), length).await?;
    Ok(length)
}
