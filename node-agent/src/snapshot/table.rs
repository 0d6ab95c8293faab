//! The form in which a microVM's Snapshot is stored. Snapshots are kept, so every later release must read it.
//!
//! Each file of its generation is cut into chunks, and those that hold only zeros are left out. A pack is a blob of the
//! namespace: some chunks in a row, compressed with zstd. Several Snapshots can use one pack. The [`Table`] is a blob too, as
//! JSON compressed with zstd. The Snapshot's own data is the [`Root`], as plain JSON, from which the server learns which blobs are needed.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use hearth_types::Digest;
use serde::{Deserialize, Serialize};

use crate::disk::generation::{DISK, FILES};

/// A file's last chunk is filled up with zeros.
pub const CHUNK_BYTES: usize = 32 << 10;
/// The most that one pack holds. A guest that misses a page waits for a whole pack.
pub const PACK_CHUNKS: usize = 128;
/// More would not fit in a root that the server reads.
pub const MAX_PACKS: usize = 50_000;
/// How many are uploaded, or downloaded, side by side.
pub const PACKS_AT_ONCE: usize = 4;
const MAX_TABLE_BYTES: u64 = 1 << 30;
/// Where a generation, or a machine, keeps the table of what the blob store has of it.
pub const TABLE: &str = "table";

#[derive(Serialize, Deserialize)]
pub struct Root {
    pub table: Digest,
    pub packs: Vec<Digest>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    pub packs: Vec<Pack>,
    pub files: BTreeMap<String, Layout>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pack {
    pub digest: Digest,
    /// Its size as a blob.
    pub bytes: u64,
    /// All that it holds, also those that only another Snapshot uses.
    pub chunks: Vec<Digest>,
}

/// Where one file's chunks are.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub length: u64,
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Chunk {
    /// Its place in the file.
    pub number: u64,
    /// An index of [`Table::packs`].
    pub pack: usize,
    /// Its place in that pack.
    pub slot: usize,
}

impl Chunk {
    pub fn offset(self) -> u64 {
        self.number * CHUNK_BYTES as u64
    }
}

impl Layout {
    pub fn chunk_count(&self) -> u64 {
        self.length.div_ceil(CHUNK_BYTES as u64)
    }

    /// Its chunks, under the pack that has them.
    pub fn by_pack(&self) -> BTreeMap<usize, Vec<Chunk>> {
        let mut by_pack: BTreeMap<usize, Vec<Chunk>> = BTreeMap::new();
        for chunk in &self.chunks {
            by_pack.entry(chunk.pack).or_default().push(*chunk);
        }
        by_pack
    }
}

impl Table {
    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(zstd::bulk::compress(&serde_json::to_vec(self)?, 1)?)
    }

    /// Every index in what it gives is in range.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let text = BufReader::new(zstd::Decoder::new(bytes)?.take(MAX_TABLE_BYTES));
        let table: Self = serde_json::from_reader(text).context("its table is damaged")?;
        ensure!(table.packs.iter().all(|pack| pack.chunks.len() <= PACK_CHUNKS), "a pack of it is too large");
        ensure!(table.files.contains_key(DISK), "it holds no disk");
        for (name, layout) in &table.files {
            ensure!(name == DISK || FILES.contains(&name.as_str()), "it holds something unknown");
            for chunk in &layout.chunks {
                let is_in_pack =
                    table.packs.get(chunk.pack).is_some_and(|pack| chunk.slot < pack.chunks.len());
                ensure!(
                    is_in_pack && chunk.number < layout.chunk_count(),
                    "a chunk of its {name} is out of place"
                );
            }
        }
        Ok(table)
    }
}
