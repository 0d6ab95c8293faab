//! The Snapshots of microVMs that this host has at hand, unpacked, so that all forks of one share its memory.
//!
//! In the blob store each is a tar archive of the same files, sparse and compressed with zstd. Snapshots are
//! kept, so every later release must read this form.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::disk::generation;
use crate::disk::generation::Generation;
use crate::disk::generation::{DISK, FILES};
use crate::disk::room::WhileRoom;
use crate::threads;
use crate::uid::Uid;

pub struct SnapshotCache {
    folder: PathBuf,
    /// Held during a download, so that the forks of one Snapshot fetch it once.
    pub fetching: tokio::sync::Mutex<()>,
}

impl SnapshotCache {
    pub async fn open(agent_folder: &Path) -> Result<Self> {
        let folder = agent_folder.join("snapshots");
        generation::sweep(&folder).await?;
        Ok(Self { folder, fetching: Default::default() })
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

pub fn pack(place: &Generation, out: impl Write) -> Result<()> {
    let mut archive = tar::Builder::new(out);
    for name in place.manifest()?.iter().flat_map(|_| FILES).chain([DISK]) {
        archive.append_path_with_name(place.file(name), name)?;
    }
    Ok(archive.finish()?)
}

pub fn unpack(data: File, place: &Generation) -> Result<()> {
    place.create(|folder| {
        let mut archive = tar::Archive::new(WhileRoom::new(zstd::Decoder::new(data)?, File::open(folder)?));
        for entry in archive.entries()? {
            let mut entry = entry?;
            let name = FILES.into_iter().chain([DISK]).find(|name| *entry.path_bytes() == *name.as_bytes());
            let kind = entry.header().entry_type();
            let name = name
                .filter(|_| kind.is_file() || kind.is_gnu_sparse())
                .context("it holds something unknown")?;
            entry.unpack(folder.join(name))?;
        }
        // To its checksum.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink())?;
        let unpacked = Generation(folder.into());
        ensure!(unpacked.file(DISK).exists(), "it holds no disk");
        Ok(unpacked.manifest()?.map_or(Ok(()), |_| unpacked.seal())?)
    })
}
