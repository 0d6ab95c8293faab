//! Whether the store can take writes, for `/readyz` and the log, and whether it has room for more than it needs to keep going.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hearth_disk::Space;
use hearth_store::{Commit, FORMAT_KEY, Store, StoreError, Txn};
use http::StatusCode;
use tokio::time::Instant;

use crate::error::{ApiError, Result};

/// Anyone may ask for `/readyz`, and must not be able to keep etcd busy that way.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct StoreHealth {
    /// The embedded store's.
    file: Option<PathBuf>,
    was_over_quota: AtomicBool,
    last_probe: tokio::sync::Mutex<Option<(Instant, hearth_store::Result<Commit>)>>,
}

impl StoreHealth {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self { file, was_over_quota: false.into(), last_probe: None.into() }
    }

    /// Refuses a write that only adds to the store, while what is left of its disk is needed for deletions and reports.
    pub fn require_room(&self) -> Result<()> {
        if self.file.as_ref().is_some_and(|file| Space::of(file).is_ok_and(Space::is_full)) {
            let message = "the disk of the server's data folder is full, so nothing can be added; delete Machines, Snapshots or other files there";
            return Err(ApiError::new(StatusCode::INSUFFICIENT_STORAGE, "InsufficientStorage", message));
        }
        Ok(())
    }

    /// Says in the log when etcd begins to refuse writes for its quota.
    pub fn note(&self, outcome: &hearth_store::Result<Commit>) {
        let is_over_quota = *outcome == Err(StoreError::OverQuota);
        if !self.was_over_quota.swap(is_over_quota, Relaxed) && is_over_quota {
            tracing::error!("{}", StoreError::OverQuota);
        }
    }

    /// Tries a write whose check always fails. It changes nothing, but etcd holds it to its quota.
    pub async fn probe(&self, store: &dyn Store) -> hearth_store::Result<()> {
        let mut last = self.last_probe.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(time, _)| time.elapsed() < PROBE_INTERVAL) {
            return outcome.clone().map(drop);
        }
        let outcome = store.commit(Txn::default().check(FORMAT_KEY, None).put("probe", "")).await;
        self.note(&outcome);
        *last = Some((Instant::now(), outcome.clone()));
        outcome.map(drop)
    }
}
