//! Removes the blobs that nobody needs any more.
//!
//! Content is needed while its digest is mentioned by an object of its namespace, by the data of a Snapshot there, or by JSON
//! content that is needed. That asks nothing of the object's kind, and holds for an object that a later release wrote too.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use hearth_types::{Digest, Snapshot};
use k8s_openapi::api::core::v1::Namespace;
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};

use super::{Blobs, CONTENT, DELETING, LOGS, Space, UNUSED, failed, if_found, snapshot_key};
use crate::cache::Cache;
use crate::error::Result;
use crate::names::Names;

const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

pub fn is_older(blob: &ObjectMeta, age: Duration) -> bool {
    SystemTime::from(blob.last_modified).elapsed().is_ok_and(|elapsed| elapsed >= age)
}

fn warn(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!("unused blobs stay for now: {error}");
    }
}

impl Blobs {
    /// Runs without end.
    pub async fn collect(&self, cache: &Cache) {
        let snapshots = async {
            let mut changes = cache.subscribe(&Names::of::<Snapshot>());
            loop {
                changes.mark_unchanged();
                warn(self.sweep_snapshots(cache).await);
                // Also for a blob that was completed just after its Snapshot went.
                let _ = tokio::time::timeout(LONGEST_INTERVAL, changes.changed()).await;
            }
        };
        let spaces = async {
            loop {
                tokio::time::sleep(
                    (self.retention.content.min(self.retention.logs) / 4).min(LONGEST_INTERVAL),
                )
                .await;
                warn(self.sweep_spaces(cache).await);
            }
        };
        tokio::join!(snapshots, spaces);
    }

    async fn sweep_snapshots(&self, cache: &Cache) -> Result<()> {
        // In this order: a Snapshot exists before its blob does, so one that is listed has been seen.
        let stored = self.snapshots().await?;
        cache.catch_up().await?;
        let mut used = HashSet::new();
        for snapshot in cache.read().table(&Names::of::<Snapshot>()).objects() {
            // One that cannot be read may still be mended, and must then find its data.
            let Some(uid) = snapshot.value()["metadata"]["uid"].as_str().map(String::from) else {
                return Ok(());
            };
            used.insert(snapshot_key(snapshot.key.namespace(), &uid));
        }
        for blob in stored.iter().filter(|blob| !used.contains(&blob.location)) {
            self.delete(&blob.location).await?;
        }
        Ok(())
    }

    async fn sweep_spaces(&self, cache: &Cache) -> Result<()> {
        let spaces = self.spaces().await?;
        cache.catch_up().await?;
        let mut mentioned = mentions(cache);
        let mut snapshots = self.snapshots_by_space(cache).await?;
        for space in spaces {
            for piece in self.list(&space.key(&[LOGS])).await? {
                if is_older(&piece, self.retention.logs) {
                    self.delete(&piece.location).await?;
                }
            }
            if let Some(mentioned) = &mut mentioned {
                let needed = mentioned.remove(&space.0).unwrap_or_default();
                let snapshots = snapshots.remove(&space.0).unwrap_or_default();
                warn(self.sweep_content(&space, needed, &snapshots).await);
            }
        }
        Ok(())
    }

    /// The data of Snapshots, by the UID of their namespace.
    async fn snapshots_by_space(&self, cache: &Cache) -> Result<HashMap<String, Vec<ObjectMeta>>> {
        let mut by_space: HashMap<String, Vec<ObjectMeta>> = HashMap::new();
        for blob in self.snapshots().await? {
            let Some(namespace) = blob.location.parts().next() else { continue };
            let Ok(space) = Space::of(&cache.read(), namespace.as_ref()) else { continue };
            by_space.entry(space.0).or_default().push(blob);
        }
        Ok(by_space)
    }

    async fn sweep_content(
        &self,
        space: &Space,
        mut needed: Vec<Digest>,
        snapshots: &[ObjectMeta],
    ) -> Result<()> {
        for snapshot in snapshots {
            match self.mentioned_by(snapshot).await {
                Ok(digests) => needed.extend(digests),
                Err(_) if if_found(self.store.head(&snapshot.location).await)?.is_none() => {}
                Err(error) => return Err(error),
            }
        }
        let by_name = |blobs: Vec<ObjectMeta>| -> HashMap<String, ObjectMeta> {
            blobs.into_iter().filter_map(|blob| Some((blob.location.filename()?.into(), blob))).collect()
        };
        let mut unneeded = by_name(self.list(&space.key(&[CONTENT])).await?);
        while let Some(digest) = needed.pop() {
            if let Some(blob) = unneeded.remove(digest.hex()) {
                needed.extend(self.mentioned_by(&blob).await?);
            }
        }
        let marks = by_name(self.list(&space.key(&[UNUSED])).await?);
        for (_, mark) in marks.iter().filter(|(name, _)| !unneeded.contains_key(*name)) {
            self.delete(&mark.location).await?;
        }
        for (name, blob) in unneeded {
            let is_due = |mark: &ObjectMeta| is_older(mark, self.retention.content);
            let mark = space.key(&[UNUSED, &name]);
            match marks.get(&name) {
                None => drop(self.store.put(&mark, PutPayload::new()).await.map_err(failed)?),
                Some(listed) if is_due(listed) => {
                    let note = space.key(&[DELETING, &name]);
                    self.store.put(&note, PutPayload::new()).await.map_err(failed)?;
                    // Someone may have claimed it since the listing, for an object that is about to be written.
                    if if_found(self.store.head(&mark).await)?.as_ref().is_some_and(is_due) {
                        self.delete(&blob.location).await?;
                        self.delete(&mark).await?;
                    }
                    self.delete(&note).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn mentioned_by(&self, blob: &ObjectMeta) -> Result<Vec<Digest>> {
        Ok(Digest::mentioned_in(&String::from_utf8_lossy(&self.if_index(blob).await?)).collect())
    }
}

/// The digests in objects, by the UID of their namespace. `None` if one cannot be read, and may mention any.
fn mentions(cache: &Cache) -> Option<HashMap<String, Vec<Digest>>> {
    let objects: Vec<_> = {
        let state = cache.read();
        let tables =
            state.tables_of_group(hearth_types::GROUP).chain([state.table(&Names::of::<Namespace>())]);
        tables.flat_map(|table| table.objects().cloned()).collect()
    };
    let mut by_namespace: HashMap<&str, HashSet<Digest>> = HashMap::new();
    for object in &objects {
        let text = str::from_utf8(&object.json).ok().filter(|_| object.is_readable)?;
        by_namespace.entry(object.key.namespace()).or_default().extend(Digest::mentioned_in(text));
    }
    let state = cache.read();
    let in_space =
        |(namespace, digests)| Some((Space::of(&state, namespace).ok()?.0, Vec::from_iter(digests)));
    Some(by_namespace.into_iter().filter_map(in_space).collect())
}
