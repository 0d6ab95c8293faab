//! The highest revision that a server has seen, in its data folder. It shows at the next start whether the store has been put
//! back from a copy, which is then treated as a restore.
//!
//! The file is not synced, so it may lag, be empty or be missing. Then less is noticed, and nothing is wrong.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hearth_store::{BASE_KEY, Commit, Rebased, Revision, Store, Txn};
use k8s_openapi::jiff::Timestamp;

use crate::cache::Cache;
use crate::restored;

/// Holds the store's ID and the revision, with a space between.
const FILE: &str = "store-revision";
const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// More than a store is written before its servers are restarted, and less than it then leaps.
const OUT_OF_REACH: u64 = restored::LEAST_LEAP / 2;

#[derive(Clone)]
pub struct Watermark {
    path: PathBuf,
    store_id: String,
}

impl Watermark {
    pub fn new(folder: &Path, store_id: &[u8]) -> Self {
        Self { path: folder.join(FILE), store_id: store_id.escape_ascii().to_string() }
    }

    pub fn exists_in(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    fn read(&self) -> Option<Revision> {
        let text = fs::read_to_string(&self.path).ok()?;
        text.strip_prefix(&self.store_id)?.trim().parse().ok().map(Revision)
    }

    /// In place and at one length, so that it needs no room on the disk.
    fn write(&self, revision: Revision) -> std::io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path)?;
        file.write_all_at(format!("{} {:020}\n", self.store_id, revision.0).as_bytes(), 0)
    }

    /// For a store that went back: the next start leaps, even if others have written it past `seen` by then.
    pub async fn insist_on_leap(self, seen: Revision) {
        let _ = tokio::task::spawn_blocking(move || self.write(Revision(seen.0 + OUT_OF_REACH))).await;
    }

    /// Runs without end.
    pub async fn keep(&self, cache: &Cache) {
        loop {
            let revision = cache.read().revision;
            let watermark = self.clone();
            let _ = tokio::task::spawn_blocking(move || watermark.write(revision)).await;
            tokio::time::sleep(WRITE_INTERVAL).await;
            cache.reach(Revision(revision.0 + 1)).await;
        }
    }

    /// If it is cut short, the next start does it again.
    pub async fn leap_if_behind(&self, store: Arc<dyn Store>) -> Result<()> {
        let Some(seen) = self.read() else { return Ok(()) };
        let base = store.get(BASE_KEY).await?;
        let revision = Rebased::open(store.clone()).await?.revision().await?;
        if revision >= seen {
            return Ok(());
        }
        tracing::warn!("the store went back to revision {revision}; going on from there, as after a restore");
        let now = Timestamp::now();
        for entry in store.snapshot().await?.entries {
            let mut entry = Some(entry);
            while let Some(current) = entry.take()
                && let Some(value) = restored::marked(&current.key, &current.value, now)
            {
                let txn = Txn::default().check(&current.key, Some(current.revision)).put(&current.key, value);
                if let Commit::Conflict(_) = store.commit(txn).await? {
                    entry = store.get(&current.key).await?;
                }
            }
        }
        // Of several servers that start together, the first sets it.
        let leap = Txn::default().check(BASE_KEY, base.map(|base| base.revision));
        store.commit(leap.put(BASE_KEY, restored::base_after(seen.0).to_string())).await?;
        Ok(())
    }
}
