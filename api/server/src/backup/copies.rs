//! Keeps backups of the cluster's objects and keys in the blob store, beside those of its Volumes.
//!
//! Each is a backup with no blobs, encrypted as any blob is. So `pki/secrets.key` is all that has to be kept elsewhere.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use hearth_store::Snapshot;
use hearth_types::Volume;
use k8s_openapi::jiff::Timestamp;
use object_store::ObjectStoreExt;

use super::write;
use crate::api::Api;
use crate::blobs::{self, owner};
use crate::error::{ApiError, Result};
use crate::names::Names;

const INTERVAL: Duration = Duration::from_secs(300);
const KEPT: usize = 5;
/// These change all the time, and nothing is lost with them.
const PASSING: [&str; 2] = ["objects/leases.coordination.k8s.io/", "objects/events/"];

/// Saves the cluster as it is now.
pub async fn save(api: &Arc<Api>) -> Result<()> {
    store(api, api.store.snapshot().await?).await
}

/// Runs without end. It does nothing in a cluster that backs up no Volume.
pub async fn keep_current(api: &Arc<Api>) {
    let mut saved = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !has_backups(api) {
            continue;
        }
        let saving = async {
            let snapshot = api.store.snapshot().await?;
            let state = Some(fingerprint(&snapshot));
            if state != saved {
                store(api, snapshot).await?;
            }
            Ok::<_, ApiError>(state)
        };
        match saving.await {
            Ok(state) => saved = state,
            Err(error) => tracing::warn!("cannot save the cluster's objects in the blob store: {error}"),
        }
    }
}

fn has_backups(api: &Api) -> bool {
    let state = api.cache.read();
    let mut volumes =
        state.table(&Names::of::<Volume>()).objects().filter_map(|volume| volume.parsed::<Volume>());
    volumes.any(|volume| {
        volume.spec.backup.is_some() || volume.status.as_ref().is_some_and(|status| status.backup.is_some())
    })
}

fn fingerprint(snapshot: &Snapshot) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in &snapshot.entries {
        if entry.key.starts_with("objects/") && !PASSING.iter().any(|kind| entry.key.starts_with(kind)) {
            (&entry.key, &entry.value).hash(&mut hasher);
        }
    }
    hasher.finish()
}

async fn store(api: &Arc<Api>, snapshot: Snapshot) -> Result<()> {
    let blobs = &api.blobs;
    let theirs = owner::of(blobs.store()).await.map_err(ApiError::unavailable)?;
    if theirs != Some(owner::id_of(&*api.store).await.map_err(ApiError::unavailable)?) {
        return Err(ApiError::unavailable("another cluster has taken the blob store over; stop this one"));
    }
    let key = blobs::cluster_backup_key(Timestamp::now());
    blobs.put(&key, &mut write::archive(api.clone(), snapshot, None), None).await?;
    for old in blobs.cluster_backups().await?.iter().skip(KEPT) {
        // The next one tries again.
        let _ = blobs.store().delete(&old.location).await;
    }
    Ok(())
}
