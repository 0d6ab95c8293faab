//! The Snapshots of microVMs that this host has at hand, unpacked, so that all forks of one share its memory.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::disk::generation;
use crate::disk::generation::Generation;
use crate::locks::Locks;
use crate::threads;
use crate::uid::Uid;

pub struct SnapshotCache {
    folder: PathBuf,
    /// Held during a download, so that the forks of one Snapshot fetch it once.
    pub fetching: Locks<String>,
    /// Held during an upload, by its machine's UID, so that the next finds what this one has stored.
    pub storing: Locks<String>,
}

impl SnapshotCache {
    pub async fn open(agent_folder: &Path) -> Result<Self> {
        let folder = agent_folder.join("snapshots");
        generation::sweep(&folder).await?;
        Ok(Self { folder, fetching: Locks::default(), storing: Locks::default() })
    }

    /// It has a disk, and all the rest only if the Snapshot holds memory.
    pub fn place_of(&self, snapshot: &str) -> Result<Generation> {
        Ok(Generation(self.folder.join(Uid::parse(snapshot).context("a Snapshot has no UID")?.to_string())))
    }

    /// Safe to repeat, and for a Snapshot that was never here.
    pub async fn remove(&self, uid: &str) -> Result<()> {
        let Ok(place) = self.place_of(uid) else { return Ok(()) };
        if !place.0.try_exists()? {
            return Ok(());
        }
        threads::blocking(move || match place.retire() {
            Err(_) if !place.0.try_exists()? => Ok(()),
            retired => retired.map(drop),
        })
        .await
    }

    /// Of the Snapshots that have files here.
    pub fn uids(&self) -> HashSet<String> {
        std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }
}
