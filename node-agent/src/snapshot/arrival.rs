//! Memory that guests start from while it is still being fetched.
//!
//! A file of memory is whole unless a folder in `arriving` has a link to it. That folder is on disk before the file gets any
//! other lasting name, and goes only when all of the file is. Beside the link it has what the next agent needs to go on
//! (`remainder.rs`), and the two files through which guests wait (`arriving.rs`).

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hearth_client::Client;
use hearth_client::blobs::Blobs;
use hearth_client::retry::Backoff;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::remainder::{Remainder, Source, is_not_found};
use super::table::Table;
use crate::disk::generation::{self, Generation, MEMORY};
use crate::{random, threads};

/// A file's device and inode.
type FileId = (u64, u64);

fn id_of(path: &Path) -> std::io::Result<FileId> {
    fs::metadata(path).map(|file| (file.dev(), file.ino()))
}

pub struct Arrivals {
    folder: PathBuf,
    client: Client,
    by_memory: Mutex<HashMap<FileId, Arc<Arrival>>>,
    added: mpsc::UnboundedSender<(Arc<Arrival>, Remainder)>,
    to_fetch: tokio::sync::Mutex<mpsc::UnboundedReceiver<(Arc<Arrival>, Remainder)>>,
}

pub struct Arrival {
    pub folder: Generation,
    id: FileId,
    /// Why its folder could not be read when this agent started. Nothing more arrives then.
    damage: Option<String>,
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
        let remainder = Remainder::create(&folder, source, fetched, table)?;
        self.register(folder, Ok(remainder))
    }

    fn adopt(&self, folder: &Generation) -> Result<()> {
        match fs::metadata(folder.file(MEMORY)) {
            // It speaks of no memory.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
            Ok(memory) if memory.nlink() == 1 => folder.retire().map(drop),
            _ => self.register(folder.clone(), Remainder::open(folder)),
        }
    }

    fn register(&self, folder: Generation, remainder: Result<Remainder>) -> Result<()> {
        let id = id_of(&folder.file(MEMORY))?;
        let damage = remainder.as_ref().err().map(|error| format!("{error:#}"));
        let arrival =
            Arc::new(Arrival { folder, id, damage, is_lost: false.into(), ended: CancellationToken::new() });
        self.by_memory.lock().insert(id, arrival.clone());
        if let Err(error) = arrival.require_intact() {
            tracing::warn!("a machine is held up: {error}");
        }
        let Ok(remainder) = remainder else { return Ok(()) };
        self.added.send((arrival, remainder)).ok().context("the agent is stopping")
    }

    /// Runs without end.
    pub async fn run(self: Arc<Self>) {
        let mut to_fetch = self.to_fetch.lock().await;
        let mut fetching = JoinSet::new();
        loop {
            tokio::select! {
                Some((arrival, remainder)) = to_fetch.recv() => {
                    fetching.spawn(self.clone().see_through(arrival, remainder));
                }
                Some(_) = fetching.join_next() => {}
            }
        }
    }

    async fn see_through(self: Arc<Self>, arrival: Arc<Arrival>, remainder: Remainder) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        while let Err(error) = self.complete(&arrival, &remainder).await {
            arrival.is_lost.store(is_not_found(&error), Ordering::Relaxed);
            if backoff.is_reset() {
                let Source { namespace, name } = &remainder.source;
                tracing::warn!("the memory of the Snapshot {namespace}/{name} is held up: {error:#}");
            }
            backoff.wait().await;
        }
    }

    async fn complete(&self, arrival: &Arc<Arrival>, remainder: &Remainder) -> Result<()> {
        if arrival.folder.exists() {
            let memory = Arc::new(File::options().write(true).open(arrival.folder.file(MEMORY))?);
            remainder.fetch(&memory, &self.blobs(&remainder.source)).await?;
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

impl Arrival {
    pub fn require_intact(&self) -> Result<()> {
        let Some(damage) = &self.damage else { return Ok(()) };
        bail!(
            "the rest of its memory cannot be fetched, because {} is damaged: {damage}",
            self.folder.0.display()
        )
    }

    /// Returns when the file is whole, or nobody has it any more.
    pub async fn wait(&self, deadline: Duration) -> Result<()> {
        self.require_intact()?;
        let ended = tokio::time::timeout(deadline, self.ended.cancelled()).await;
        ended.ok().context("the memory of its Snapshot has not all arrived yet")
    }

    /// Whether a guest that waits for it has reason to hope.
    pub fn is_under_way(&self) -> bool {
        !self.is_lost.load(Ordering::Relaxed)
    }
}
