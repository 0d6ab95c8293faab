//! Memory that guests start from while it is still being fetched.
//!
//! A file of memory is whole unless a folder in `arriving` has a link to it. That folder is on disk before the file gets any
//! other lasting name, and goes only when all of the file is. Beside the link it has what the next agent needs to go on, and
//! the two files through which guests wait (`arriving.rs`).

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hearth_client::Client;
use hearth_client::blobs::Blobs;
use hearth_client::retry::Backoff;
use hearth_types::Digest;
use parking_lot::Mutex;
use rustix::fs::{CWD, Mode};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::arriving::{IS_HERE, IS_MISSING, MISSING, WANTED};
use super::download::{PACKS_AT_ONCE, fill};
use super::table::{CHUNK_BYTES, Chunk, Layout, TABLE, Table};
use crate::disk::generation::{self, Generation, MEMORY};
use crate::disk::sparse;
use crate::{random, threads};

const SOURCE: &str = "source.json";

/// The Snapshot that it is of, which may have been deleted since.
#[derive(Serialize, Deserialize)]
pub struct Source {
    pub namespace: String,
    pub name: String,
}

/// A file's device and inode.
type FileId = (u64, u64);

fn id_of(path: &Path) -> std::io::Result<FileId> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

pub struct Arrivals {
    folder: PathBuf,
    client: Client,
    by_memory: Mutex<HashMap<FileId, Arc<Arrival>>>,
    added: mpsc::UnboundedSender<Arc<Arrival>>,
    to_fetch: tokio::sync::Mutex<mpsc::UnboundedReceiver<Arc<Arrival>>>,
}

pub struct Arrival {
    pub folder: Generation,
    id: FileId,
    source: Source,
    table: Table,
    /// The server has said that it lacks a part.
    is_lost: AtomicBool,
    ended: CancellationToken,
}

impl Arrivals {
    pub async fn open(agent_folder: &Path, client: Client) -> Result<Arc<Self>> {
        let folder = agent_folder.join("arriving");
        generation::sweep(&folder).await?;
        let (added, to_fetch) = mpsc::unbounded_channel();
        let arrivals =
            Arc::new(Self { folder, client, by_memory: Mutex::default(), added, to_fetch: to_fetch.into() });
        threads::blocking(move || {
            for entry in fs::read_dir(&arrivals.folder).into_iter().flatten() {
                let folder = Generation(entry?.path());
                arrivals
                    .adopt(&folder)
                    .with_context(|| format!("cannot go on with {}", folder.0.display()))?;
            }
            Ok(arrivals)
        })
        .await
    }

    pub fn blobs(&self, source: &Source) -> Blobs {
        self.client.snapshot_blobs(&source.namespace, &source.name)
    }

    /// `None` if that file is whole, or absent.
    pub fn of(&self, memory: &Path) -> Option<Arc<Arrival>> {
        self.by_memory.lock().get(&id_of(memory).ok()?).cloned()
    }

    /// Starts to fill the memory of `fetched`, which is all holes. It blocks.
    pub fn add(&self, source: Source, fetched: &Generation, table: Table) -> Result<()> {
        let folder = Generation(self.folder.join(hex::encode(random::bytes::<8>()?)));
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
        self.register(folder, source, table)
    }

    fn adopt(&self, folder: &Generation) -> Result<()> {
        let source = serde_json::from_slice(&fs::read(folder.file(SOURCE))?)?;
        let table = Table::decode(&fs::read(folder.file(TABLE))?)?;
        // After a power cut, a chunk's mark may be on disk and the chunk not.
        let memory = File::open(folder.file(MEMORY))?;
        let marks = fs::read(folder.file(MISSING))?;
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
        self.register(folder.clone(), source, table)
    }

    fn register(&self, folder: Generation, source: Source, table: Table) -> Result<()> {
        // Guests that run have the earlier one open.
        if !folder.file(WANTED).exists() {
            rustix::fs::mkfifoat(CWD, folder.file(WANTED), Mode::RUSR | Mode::WUSR)?;
        }
        let id = id_of(&folder.file(MEMORY))?;
        let arrival =
            Arrival { folder, id, source, table, is_lost: false.into(), ended: CancellationToken::new() };
        let arrival = Arc::new(arrival);
        self.by_memory.lock().insert(id, arrival.clone());
        self.added.send(arrival).ok().context("the agent is stopping")
    }

    /// Runs without end.
    pub async fn run(self: Arc<Self>) {
        let mut to_fetch = self.to_fetch.lock().await;
        let mut fetching = JoinSet::new();
        loop {
            tokio::select! {
                Some(arrival) = to_fetch.recv() => drop(fetching.spawn(self.clone().see_through(arrival))),
                Some(_) = fetching.join_next() => {}
            }
        }
    }

    async fn see_through(self: Arc<Self>, arrival: Arc<Arrival>) {
        let blobs = self.blobs(&arrival.source);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        while let Err(error) = self.complete(&arrival, &blobs).await {
            arrival.is_lost.store(is_not_found(&error), Ordering::Relaxed);
            if backoff.is_reset() {
                let Source { namespace, name } = &arrival.source;
                tracing::warn!("the memory of the Snapshot {namespace}/{name} is held up: {error:#}");
            }
            backoff.wait().await;
        }
    }

    async fn complete(&self, arrival: &Arc<Arrival>, blobs: &Blobs) -> Result<()> {
        if arrival.folder.exists() {
            let memory = Arc::new(File::options().write(true).open(arrival.folder.file(MEMORY))?);
            arrival.fetch_missing(&memory, blobs).await?;
            let folder = arrival.folder.clone();
            threads::blocking(move || {
                memory.sync_all()?;
                folder.retire().map(drop)
            })
            .await?;
        }
        // Its inode may have gone to another's memory by now.
        self.by_memory.lock().retain(|id, other| *id != arrival.id || !Arc::ptr_eq(other, arrival));
        arrival.ended.cancel();
        Ok(())
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &hearth_client::Error| error.code() == "not_found")
}

fn memory_of(table: &Table) -> Result<&Layout> {
    table.files.get(MEMORY).context("it has a manifest and no memory")
}

impl Arrival {
    /// Returns when the file is whole, or nobody has it any more.
    pub async fn wait(&self, deadline: Duration) -> Result<()> {
        let ended = tokio::time::timeout(deadline, self.ended.cancelled()).await;
        ended.ok().context("the memory of its Snapshot has not all arrived yet")
    }

    /// Whether a guest that waits for it has reason to hope.
    pub fn is_under_way(&self) -> bool {
        !self.is_lost.load(Ordering::Relaxed)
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
    async fn fetch_missing(&self, memory: &Arc<File>, blobs: &Blobs) -> Result<()> {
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
