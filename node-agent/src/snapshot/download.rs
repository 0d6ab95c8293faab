//! Downloads the blobs of a microVM's Snapshot, and checks each against its digest.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use hearth_client::blobs::Blobs;
use hearth_types::Digest;
use hearth_types::limits::BLOB_BYTES;

use super::table::{CHUNK_BYTES, Chunk, Pack};
use crate::threads;

/// A download that has been silent for this long is given up.
const SILENCE: Duration = Duration::from_secs(30);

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

pub async fn download(blobs: &Blobs, digest: &Digest) -> Result<Vec<u8>> {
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
