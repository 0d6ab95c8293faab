//! The blob store, which holds what is too large for an object. Only the server touches it.
//!
//! A Snapshot's data is at `NAMESPACE/snapshots/UID`, and goes when no Snapshot has that UID.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, TryStreamExt};
use hearth_types::{Snapshot, limits};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};

use crate::cache::Cache;
use crate::catalog;
use crate::error::{ApiError, Result};

const PARTS_IN_FLIGHT: usize = 2;
/// For a blob that was completed just after its Snapshot went, and for a sweep that failed.
const REPAIR_INTERVAL: Duration = Duration::from_secs(600);

pub struct Blobs(Box<dyn ObjectStore>);

pub fn snapshot_key(namespace: &str, uid: &str) -> Key {
    Key::from_iter([namespace, "snapshots", uid])
}

fn failed(error: object_store::Error) -> ApiError {
    match error {
        object_store::Error::NotFound { .. } => {
            ApiError::new(http::StatusCode::NOT_FOUND, "NotFound", "its data is not in the blob store")
        }
        other => ApiError::unavailable(format_args!("the blob store failed: {other}")),
    }
}

impl Blobs {
    pub fn in_folder(folder: &Path) -> anyhow::Result<Self> {
        std::fs::create_dir_all(folder)?;
        Ok(Self(Box::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))))
    }

    /// The blob appears whole or not at all.
    pub async fn put(&self, key: &Key, body: &mut Body) -> Result<()> {
        let mut upload = WriteMultipart::new(self.0.put_multipart(key).await.map_err(failed)?);
        let (mut chunks, mut total) = (http_body_util::BodyDataStream::new(body), 0);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(ApiError::bad_request)?;
            total += chunk.len() as u64;
            if total > limits::BLOB_BYTES {
                return Err(ApiError::too_large("the blob is larger than the limit of 8 GiB"));
            }
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed)?;
            upload.put(chunk);
        }
        upload.finish().await.map(drop).map_err(failed)
    }

    pub async fn get(&self, key: &Key) -> Result<Body> {
        Ok(Body::from_stream(self.0.get(key).await.map_err(failed)?.into_stream()))
    }

    /// Removes the blobs of Snapshots that have gone, without end.
    pub async fn collect(&self, cache: &Cache) {
        let mut changes = cache.subscribe(catalog::of::<Snapshot>());
        loop {
            changes.mark_unchanged();
            if let Err(error) = self.sweep(cache).await {
                tracing::warn!("unused blobs stay for now: {error}");
            }
            let _ = tokio::time::timeout(REPAIR_INTERVAL, changes.changed()).await;
        }
    }

    async fn sweep(&self, cache: &Cache) -> Result<()> {
        // In this order: a Snapshot exists before its blob does, so one that is listed has been seen.
        let stored: Vec<Key> =
            self.0.list(None).map_ok(|blob| blob.location).try_collect().await.map_err(failed)?;
        cache.catch_up().await?;
        let mut used = HashSet::new();
        for snapshot in cache.read().table(catalog::of::<Snapshot>()).objects() {
            // One that cannot be read may still be mended, and must then find its data.
            let Some(uid) = snapshot.value()["metadata"]["uid"].as_str().map(String::from) else {
                return Ok(());
            };
            used.insert(snapshot_key(snapshot.key.namespace(), &uid));
        }
        let is_snapshot = |key: &&Key| key.parts().nth(1).is_some_and(|part| part.as_ref() == "snapshots");
        for key in stored.iter().filter(is_snapshot).filter(|key| !used.contains(key)) {
            self.0.delete(key).await.map_err(failed)?;
        }
        Ok(())
    }
}
