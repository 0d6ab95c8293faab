//! The blob store, which holds what is too large for an object. Only the server touches it.
//!
//! | Key | Holds |
//! |---|---|
//! | `NAMESPACE/snapshots/UID` | a Snapshot's data, or JSON that names the content which has that |
//! | `cluster.backups/MICROSECONDS` | the cluster's objects and keys at that time (`backup/copies.rs`) |
//! | `SPACE/backups/VOLUME/` | the repository with that Volume's backups (`repository/`) |
//! | `store-id` | which store of objects they all belong to |
//! | `SPACE/content/HEX` | the bytes with that SHA-256 digest |
//! | `SPACE/unused/HEX` | nothing; its time is since when no object has needed that content |
//! | `SPACE/deleting/HEX` | nothing; a server is about to delete that content |
//! | `SPACE/logs/MACHINE/UID/SEGMENT-INDEX` | a piece of a log |
//! | the same, and `-START` | what was added to that piece, from this byte of it on |
//!
//! `SPACE` is the namespace's UID, so that a later namespace of the same name inherits nothing.
//!
//! Snapshots and content are encrypted (`sealed.rs`).
//!
//! Other files may lie beside these. Nothing lists, copies or deletes a key that has none of these shapes (`shape.rs`).
//! Backups are not collected, and are not part of a backup themselves.

mod collect;
mod location;
pub mod logs;
pub mod owner;
mod sealed;
pub mod shape;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, TryStreamExt, future};
use hearth_types::digest::Hasher;
use hearth_types::text::without_credentials;
use hearth_types::{Digest, limits};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::jiff::Timestamp;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, WriteMultipart};

pub use self::location::Location;
use self::sealed::{Chunks, Sealer};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::keys::Seal;
use crate::names::{self, Names};

const PARTS_IN_FLIGHT: usize = 2;
const SNAPSHOTS: &str = "snapshots";
const CONTENT: &str = "content";
const UNUSED: &str = "unused";
const BACKUPS: &str = "backups";
/// No namespace can have this name.
const CLUSTER_BACKUPS: &str = "cluster.backups";
const LOGS: &str = "logs";
const DELETING: &str = "deleting";
/// A note of deletion that is older is from a server that died.
const DELETION_DEADLINE: Duration = Duration::from_secs(20);
const DELETION_PAUSE: Duration = Duration::from_millis(50);

/// How long things are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    /// From when no object refers to it.
    pub content: Duration,
    /// From when it was written.
    pub logs: Duration,
}

#[derive(Clone)]
pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    retention: Retention,
    seal: Seal,
    /// Where it is, if that is on this computer.
    folder: Option<std::path::PathBuf>,
}

/// One namespace's part of the store.
pub struct Space(String);

impl Space {
    pub fn of(state: &State, namespace: &str) -> Result<Self> {
        let namespaces = &Names::of::<Namespace>();
        let found = state.get(namespaces, &names::Key::new("", namespace));
        let uid = found.and_then(|found| found.value()["metadata"]["uid"].as_str().map(String::from));
        uid.map(Self).ok_or_else(|| ApiError::not_found(namespaces, namespace))
    }

    /// That of a namespace which may no longer exist.
    pub fn with_uid(uid: &str) -> Option<Self> {
        shape::is_uid(uid).then(|| Self(uid.into()))
    }

    pub fn backups(&self, volume: &str) -> Key {
        self.key(&[BACKUPS, volume])
    }

    fn key(&self, parts: &[&str]) -> Key {
        Key::from_iter([self.0.as_str()].iter().chain(parts).copied())
    }

    pub fn content(&self, digest: &Digest) -> Key {
        self.key(&[CONTENT, digest.hex()])
    }
}

pub fn snapshot_key(namespace: &str, uid: &str) -> Key {
    Key::from_iter([namespace, SNAPSHOTS, uid])
}

pub fn cluster_backup_key(time: Timestamp) -> Key {
    Key::from_iter([CLUSTER_BACKUPS, &format!("{:020}", time.as_microsecond())])
}

fn failed(error: object_store::Error) -> ApiError {
    match error {
        object_store::Error::NotFound { .. } => {
            ApiError::new(http::StatusCode::NOT_FOUND, "NotFound", "its data is not in the blob store")
        }
        other => ApiError::unavailable(format_args!(
            "the blob store failed: {}",
            without_credentials(&other.to_string())
        )),
    }
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some).map_err(failed),
    }
}

/// An upload that is aborted unless it is finished. A request's handler is simply dropped when its client goes away, and a
/// bucket would keep the parts, unseen and paid for.
struct Upload(Option<WriteMultipart>);

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(upload) = self.0.take() {
            tokio::spawn(upload.abort());
        }
    }
}

impl Blobs {
    /// `store` must have been claimed.
    pub fn new(store: Box<dyn ObjectStore>, location: &Location, retention: Retention, seal: Seal) -> Self {
        let folder = if let Location::Folder(folder) = location { Some(folder.clone()) } else { None };
        Self { store: store.into(), retention, seal, folder }
    }

    pub fn store(&self) -> &dyn ObjectStore {
        &*self.store
    }

    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// The blob appears whole or not at all, and only if it has the `expected` digest.
    pub async fn put(&self, key: &Key, body: &mut Body, expected: Option<&Digest>) -> Result<()> {
        let mut upload = Upload(None);
        let parts =
            upload.0.insert(WriteMultipart::new(self.store.put_multipart(key).await.map_err(failed)?));
        self.fill(parts, key, body, expected).await?;
        if let Some(parts) = upload.0.take() {
            // On a task of its own, so that it ends one way or the other.
            tokio::spawn(parts.finish()).await.map_err(ApiError::internal)?.map_err(failed)?;
        }
        Ok(())
    }

    async fn fill(
        &self,
        upload: &mut WriteMultipart,
        key: &Key,
        body: &mut Body,
        expected: Option<&Digest>,
    ) -> Result<()> {
        let mut chunks = http_body_util::BodyDataStream::new(body);
        let mut total = 0;
        let mut hasher = expected.map(|_| Hasher::default());
        let (mut sealer, start) = Sealer::new(&self.seal, key.as_ref()).map_err(ApiError::internal)?;
        upload.put(start);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(ApiError::bad_request)?;
            total += chunk.len() as u64;
            if total > limits::BLOB_BYTES {
                return Err(too_large());
            }
            if let Some(hasher) = &mut hasher {
                hasher.update(&chunk);
            }
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed)?;
            for sealed in sealer.add(&chunk).map_err(ApiError::internal)? {
                self.require_room()?;
                upload.put(sealed);
            }
        }
        upload.put(sealer.finish().map_err(ApiError::internal)?);
        match hasher.map(Hasher::finish).filter(|found| Some(found) != expected) {
            Some(found) => {
                Err(ApiError::bad_request(format_args!("what was sent has another digest, {found}")))
            }
            None => Ok(()),
        }
    }

    /// No upload takes the room that the host keeps back.
    pub fn require_room(&self) -> Result<()> {
        let space = self.folder.as_deref().and_then(|folder| hearth_disk::Space::of(folder).ok());
        if space.is_none_or(|space| space.spare_bytes() > 0) {
            return Ok(());
        }
        let message = "the disk of the blob store is nearly full";
        Err(ApiError::new(http::StatusCode::INSUFFICIENT_STORAGE, "InsufficientStorage", message))
    }

    pub async fn get(&self, key: &Key) -> Result<Body> {
        Ok(Body::from_stream(self.read(key).await?))
    }

    async fn read(&self, key: &Key) -> Result<Chunks> {
        let stored = self.store.get(key).await.map_err(failed)?.into_stream().err_into().boxed();
        sealed::open(&self.seal, key.as_ref(), stored).await.map_err(ApiError::unavailable)
    }

    /// Whether the content is here. It is then kept as long as if it had just been uploaded.
    pub async fn claim(&self, space: &Space, digest: &Digest) -> Result<bool> {
        self.delete(&space.key(&[UNUSED, digest.hex()])).await?;
        // The collector writes its note and then reads the mark, and we do the reverse. So one of us sees the other, on any server.
        while if_found(self.store.head(&space.key(&[DELETING, digest.hex()])).await)?
            .is_some_and(|note| !collect::is_older(&note, DELETION_DEADLINE))
        {
            tokio::time::sleep(DELETION_PAUSE).await;
        }
        Ok(if_found(self.store.head(&space.content(digest)).await)?.is_some())
    }

    /// The text of a blob that names others. Empty for one that is missing, or of another sort.
    pub async fn index(&self, space: &Space, digest: &Digest) -> Result<bytes::Bytes> {
        match if_found(self.store.head(&space.content(digest)).await)? {
            Some(blob) => self.if_index(&blob).await,
            None => Ok(Default::default()),
        }
    }

    async fn if_index(&self, blob: &ObjectMeta) -> Result<bytes::Bytes> {
        // With room for what encrypting it adds.
        if blob.size > 2 * limits::INDEX_BYTES as u64 {
            return Ok(Default::default());
        }
        let mut chunks = self.read(&blob.location).await?;
        let mut text = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(ApiError::unavailable)? {
            text.extend_from_slice(&chunk);
            if text.first().is_some_and(|first| *first != b'{') || text.len() > limits::INDEX_BYTES {
                return Ok(Default::default());
            }
        }
        Ok(text.into())
    }

    /// Only those of our shape.
    async fn list(&self, prefix: &Key) -> Result<Vec<ObjectMeta>> {
        let ours = self
            .store
            .list(Some(prefix))
            .try_filter(|blob| future::ready(shape::is_ours(blob.location.as_ref())));
        ours.try_collect().await.map_err(failed)
    }

    /// Every blob of ours.
    pub async fn all(&self) -> Result<Vec<ObjectMeta>> {
        let mut all = self.snapshots().await?;
        for space in self.spaces().await? {
            for kind in [CONTENT, UNUSED, DELETING, LOGS] {
                all.extend(self.list(&space.key(&[kind])).await?);
            }
        }
        Ok(all)
    }

    /// The newest is first.
    pub async fn cluster_backups(&self) -> Result<Vec<ObjectMeta>> {
        let listed = self.store.list(Some(&CLUSTER_BACKUPS.into()));
        let mut all: Vec<ObjectMeta> = listed.try_collect().await.map_err(failed)?;
        all.retain(|blob| shape::is_of_backups(blob.location.as_ref()));
        all.sort_by(|one, other| other.location.cmp(&one.location));
        Ok(all)
    }

    async fn snapshots(&self) -> Result<Vec<ObjectMeta>> {
        let mut all = Vec::new();
        for namespace in self.folders(None).await?.iter().filter(|name| shape::is_name(name)) {
            all.extend(self.list(&Key::from_iter([namespace, SNAPSHOTS])).await?);
        }
        Ok(all)
    }

    async fn spaces(&self) -> Result<Vec<Space>> {
        Ok(self.folders(None).await?.into_iter().filter(|name| shape::is_uid(name)).map(Space).collect())
    }

    /// The names one level below `prefix` that have something beneath them.
    async fn folders(&self, prefix: Option<&Key>) -> Result<Vec<String>> {
        let listed = self.store.list_with_delimiter(prefix).await.map_err(failed)?.common_prefixes;
        Ok(listed.iter().filter_map(|folder| folder.filename().map(String::from)).collect())
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        if_found(self.store.delete(key).await).map(drop)
    }
}

pub fn too_large() -> ApiError {
    ApiError::too_large("the blob is larger than the limit of 8 GiB")
}
