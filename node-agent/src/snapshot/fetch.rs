//! Fetches a microVM's Snapshot from its packs. All but its memory is here before a machine starts from it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_client::blobs::Blobs;
use hearth_types::Digest;
use hearth_types::limits::BLOB_BYTES;

use super::arrival::{Arrivals, Source};
use super::table::{CHUNK_BYTES, Chunk, Pack, Root, TABLE, Table};
use crate::disk::generation::{Generation, MEMORY};
use crate::disk::room;
use crate::threads;

pub const PACKS_AT_ONCE: usize = 4;
/// A download that has been silent for this long is given up.
const SILENCE: Duration = Duration::from_secs(30);

/// Makes `place`. If it holds memory, that goes on arriving afterwards.
pub async fn fetch(arrivals: &Arc<Arrivals>, source: Source, root: Root, place: &Generation) -> Result<()> {
    let blobs = arrivals.blobs(&source);
    let encoded = download(&blobs, &root.table).await?;
    let partial = place.begin()?;
    let fetched = Generation(partial.path().into());
    let table_file = fetched.file(TABLE);
    let table = threads::blocking(move || {
        std::fs::write(table_file, &encoded)?;
        Table::decode(&encoded)
    })
    .await?;
    let chunk_count: usize = table.files.values().map(|layout| layout.chunks.len()).sum();
    room::require(partial.path(), (chunk_count * CHUNK_BYTES) as u64)?;

    let mut fills = Vec::new();
    for (name, layout) in &table.files {
        let file = Arc::new(File::create(fetched.file(name))?);
        file.set_len(layout.length)?;
        if name != MEMORY {
            for (pack, chunks) in layout.by_pack() {
                fills.push(fill(&blobs, file.clone(), &table.packs[pack], chunks));
            }
        }
    }
    stream::iter(fills).buffer_unordered(PACKS_AT_ONCE).try_collect::<()>().await?;

    let arrivals = arrivals.clone();
    let place = place.clone();
    threads::blocking(move || {
        if fetched.manifest()?.is_some() {
            fetched.seal()?;
            // First, so that no crash leaves memory that passes for whole.
            arrivals.add(source, &fetched, table)?;
        }
        place.commit(partial)
    })
    .await
}

/// Writes chunks of one pack to their places in a file, which has its whole length already.
pub async fn fill(blobs: &Blobs, file: Arc<File>, pack: &Pack, chunks: Vec<Chunk>) -> Result<()> {
    let packed = download(blobs, &pack.digest).await?;
    let plain_bytes = pack.chunks.len() * CHUNK_BYTES;
    threads::blocking(move || {
        let plain = zstd::bulk::decompress(&packed, plain_bytes).context("a pack is damaged")?;
        ensure!(plain.len() == plain_bytes, "a pack is cut short");
        let length = file.metadata()?.len();
        for chunk in chunks {
            let count = (length - chunk.offset()).min(CHUNK_BYTES as u64) as usize;
            file.write_all_at(&plain[chunk.slot * CHUNK_BYTES..][..count], chunk.offset())?;
        }
        Ok(())
    })
    .await
}

async fn download(blobs: &Blobs, digest: &Digest) -> Result<Vec<u8>> {
    let mut parts = blobs.get(digest).await?;
    let mut bytes = Vec::new();
    while let Some(part) =
        tokio::time::timeout(SILENCE, parts.try_next()).await.context("the server is silent")??
    {
        bytes.extend_from_slice(&part);
        ensure!(bytes.len() as u64 <= BLOB_BYTES, "the blob {digest} is too large");
    }
    threads::blocking({
        let digest = digest.clone();
        move || {
            ensure!(Digest::of(&bytes) == digest, "the blob {digest} is damaged");
            Ok(bytes)
        }
    })
    .await
}
