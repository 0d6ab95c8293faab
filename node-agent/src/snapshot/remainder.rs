//! What is still missing of a Snapshot's memory, and how it is fetched while guests run on the rest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hearth_client::blobs::Blobs;
use hearth_types::Digest;
use rustix::fs::{CWD, Mode};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::arriving::{IS_HERE, IS_MISSING, MISSING, WANTED};
use super::download::fill;
use super::table::{CHUNK_BYTES, Chunk, Layout, PACKS_AT_ONCE, TABLE, Table};
use crate::disk::generation::{Generation, MEMORY};
use crate::disk::sparse;

const SOURCE: &str = "source.json";

/// The Snapshot that it is of, which may have been deleted since.
#[derive(Serialize, Deserialize)]
pub struct Source {
    pub namespace: String,
    pub name: String,
}

pub struct Remainder {
    folder: Generation,
    pub source: Source,
    table: Table,
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &hearth_client::Error| error.code() == "not_found")
}

fn memory_of(table: &Table) -> Result<&Layout> {
    table.files.get(MEMORY).context("it has a manifest and no memory")
}

impl Remainder {
    /// Makes `folder` for the memory of `fetched`, which is all holes. It blocks.
    pub fn create(folder: &Generation, source: Source, fetched: &Generation, table: Table) -> Result<Self> {
        folder.create(|partial| {
            for name in [MEMORY, TABLE] {
                fs::hard_link(fetched.file(name), partial.join(name))?;
            }
            fs::write(partial.join(SOURCE), serde_json::to_vec(&source)?)?;
            let layout = memory_of(&table)?;
            let mut missing = vec![IS_HERE; layout.chunk_count() as usize];
            for chunk in &layout.chunks {
                missing[chunk.number as usize] = IS_MISSING;
            }
            Ok(fs::write(partial.join(MISSING), missing)?)
        })?;
        Self::new(folder, source, table)
    }

    /// Goes on from an earlier agent. It blocks.
    pub fn open(folder: &Generation) -> Result<Self> {
        let source = serde_json::from_slice(&fs::read(folder.file(SOURCE))?)?;
        let table = Table::decode(&fs::read(folder.file(TABLE))?)?;
        // After a power cut, a chunk's mark may be on disk and the chunk not.
        let memory = File::open(folder.file(MEMORY))?;
        let marks = fs::read(folder.file(MISSING))?;
        ensure!(
            marks.len() as u64 == memory_of(&table)?.chunk_count(),
            "its file `{MISSING}` has the wrong length"
        );
        let missing = File::options().write(true).open(folder.file(MISSING))?;
        let mut bytes = vec![0; CHUNK_BYTES];
        for chunk in &memory_of(&table)?.chunks {
            if marks.get(chunk.number as usize) != Some(&IS_MISSING) {
                sparse::read_or_zeros(&memory, &mut bytes, chunk.offset())?;
                if Digest::of(&bytes) != table.packs[chunk.pack].chunks[chunk.slot] {
                    missing.write_all_at(&[IS_MISSING], chunk.number)?;
                }
            }
        }
        Self::new(folder, source, table)
    }

    fn new(folder: &Generation, source: Source, table: Table) -> Result<Self> {
        // Guests that run have the earlier one open.
        if !folder.file(WANTED).exists() {
            rustix::fs::mkfifoat(CWD, folder.file(WANTED), Mode::RUSR | Mode::WUSR)?;
        }
        Ok(Self { folder: folder.clone(), source, table })
    }

    async fn fetch_pack(
        &self,
        memory: &Arc<File>,
        missing: &File,
        blobs: &Blobs,
        pack: usize,
        chunks: Vec<Chunk>,
    ) -> Result<()> {
        fill(blobs, memory.clone(), &self.table.packs[pack], chunks.clone()).await?;
        for chunk in chunks {
            missing.write_all_at(&[IS_HERE], chunk.number)?;
        }
        Ok(())
    }

    /// In order, but first the packs that guests wait for.
    pub async fn fetch(&self, memory: &Arc<File>, blobs: &Blobs) -> Result<()> {
        let layout = memory_of(&self.table)?;
        let marks = fs::read(self.folder.file(MISSING))?;
        let is_missing = |chunk: &Chunk| marks.get(chunk.number as usize) == Some(&IS_MISSING);
        let mut to_do: BTreeMap<usize, Vec<Chunk>> = layout.by_pack();
        to_do.retain(|_, chunks| chunks.iter().any(is_missing));
        let pack_of: HashMap<u64, usize> =
            layout.chunks.iter().map(|chunk| (chunk.number, chunk.pack)).collect();

        let missing = File::options().write(true).open(self.folder.file(MISSING))?;
        let mut requests =
            pipe::OpenOptions::new().read_write(true).open_receiver(self.folder.file(WANTED))?;
        let mut wanted: HashSet<usize> = HashSet::new();
        let missing = &missing;
        let fetch =
            |pack, chunks| async move { (pack, self.fetch_pack(memory, missing, blobs, pack, chunks).await) };
        let mut fetching = FuturesUnordered::new();
        let mut outcome = Ok(());
        // Our own link is the last, once the cache and every machine have let go.
        while memory.metadata()?.nlink() > 1 {
            // A guest that waits gets all that the link to the server can carry.
            while wanted.is_empty()
                && fetching.len() < PACKS_AT_ONCE
                && let Some((pack, chunks)) = to_do.pop_first()
            {
                fetching.push(fetch(pack, chunks));
            }
            let mut request = [0; size_of::<u64>()];
            tokio::select! {
                fetched = fetching.next() => {
                    let Some((pack, fetched)) = fetched else { return outcome };
                    wanted.remove(&pack);
                    match fetched {
                        // The guests may never need that one.
                        Err(error) if is_not_found(&error) => outcome = Err(error),
                        fetched => fetched?,
                    }
                }
                // A pipe neither splits nor mixes writes of this size.
                read = requests.read(&mut request) => {
                    read?;
                    let pack = pack_of.get(&u64::from_le_bytes(request));
                    if let Some((pack, chunks)) = pack.and_then(|pack| to_do.remove_entry(pack)) {
                        wanted.insert(pack);
                        fetching.push(fetch(pack, chunks));
                    }
                }
            }
        }
        Ok(())
    }
}
