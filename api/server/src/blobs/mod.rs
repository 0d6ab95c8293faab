//! The blob store, which holds what is too large for an object. Only the server touches it.
//!
//! | Key | Holds |
//! |---|---|
//! | `NAMESPACE/snapshots/UID` | a Snapshot's data |
//! | `SPACE/content/HEX` | the bytes with that SHA-256 digest |
//! | `SPACE/unused/HEX` | nothing; its time is since when no object has needed that content |
//! | `SPACE/logs/MACHINE/UID/SEGMENT-INDEX` | a piece of a log |
//!
//! `SPACE` is the namespace's UID, so that a later namespace of the same name inherits nothing.

mod collect;
pub mod logs;

use std::path::Path;
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, TryStreamExt};
use hearth_types::digest::Hasher;
use hearth_types::{Digest, limits};
use k8s_openapi::api::core::v1::Namespace;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, WriteMultipart};

use crate::cache::{self, State};
use crate::catalog;
use crate::error::{ApiError, Result};

const PARTS_IN_FLIGHT: usize = 2;
const SNAPSHOTS: &str = "snapshots";
const CONTENT: &str = "content";
const UNUSED: &str = "unused";
const LOGS: &str = "logs";

/// How long things are kept.
#[derive(Clone, Copy)]
pub struct Retention {
    /// From when no object refers to it.
    pub content: Duration,
    /// From when it was written.
    pub logs: Duration,
}

pub struct Blobs {
    store: Box<dyn ObjectStore>,
    retention: Retention,
    /// Shared while content is being claimed, and exclusive while some is deleted.
    deleting: tokio::sync::RwLock<()>,
}

/// One namespace's part of the store.
pub struct Space(String);

impl Space {
    pub fn of(state: &State, namespace: &str) -> Result<Self> {
        let namespaces = catalog::of::<Namespace>();
        let found = state.get(namespaces, &cache::Key::new("", namespace));
        let uid = found.and_then(|found| found.value()["metadata"]["uid"].as_str().map(String::from));
        uid.map(Self).ok_or_else(|| ApiError::not_found(namespaces, namespace))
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

fn failed(error: object_store::Error) -> ApiError {
    match error {
        object_store::Error::NotFound { .. } => {
            ApiError::new(http::StatusCode::NOT_FOUND, "NotFound", "its data is not in the blob store")
        }
        other => ApiError::unavailable(format_args!("the blob store failed: {other}")),
    }
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some).map_err(failed),
    }
}

/// An upload that was cut short by a crash is left as `NAME#NUMBER`, which no listing shows.
fn remove_staged(folder: &Path) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_staged(&entry.path())?;
        } else if entry.file_name().as_encoded_bytes().contains(&b'#') {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

impl Blobs {
    pub fn in_folder(folder: &Path, retention: Retention) -> anyhow::Result<Self> {
        std::fs::create_dir_all(folder)?;
        remove_staged(folder)?;
        let store = LocalFileSystem::new_with_prefix(folder)?.with_fsync(true).with_automatic_cleanup(true);
        Ok(Self { store: Box::new(store), retention, deleting: Default::default() })
    }

    /// The blob appears whole or not at all, and only if it has the `expected` digest.
    pub async fn put(&self, key: &Key, body: &mut Body, expected: Option<&Digest>) -> Result<()> {
        let mut upload = WriteMultipart::new(self.store.put_multipart(key).await.map_err(failed)?);
        let (mut chunks, mut total) = (http_body_util::BodyDataStream::new(body), 0);
        let mut hasher = expected.map(|_| Hasher::default());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(ApiError::bad_request)?;
            total += chunk.len() as u64;
            if total > limits::BLOB_BYTES {
                return Err(too_large());
            }
            hasher.iter_mut().for_each(|hasher| hasher.update(&chunk));
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed)?;
            upload.put(chunk);
        }
        if let Some(found) = hasher.map(Hasher::finish).filter(|found| Some(found) != expected) {
            return Err(ApiError::bad_request(format_args!("what was sent has another digest, {found}")));
        }
        upload.finish().await.map(drop).map_err(failed)
    }

    pub async fn get(&self, key: &Key) -> Result<Body> {
        Ok(Body::from_stream(self.store.get(key).await.map_err(failed)?.into_stream()))
    }

    /// Whether the content is here. It is then kept as long as if it had just been uploaded.
    pub async fn claim(&self, space: &Space, digest: &Digest) -> Result<bool> {
        let _no_deletion = self.deleting.read().await;
        self.delete(&space.key(&[UNUSED, digest.hex()])).await?;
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
        let start = async |length: u64| self.store.get_range(&blob.location, 0..length).await.map_err(failed);
        if !(1..=limits::INDEX_BYTES as u64).contains(&blob.size) || start(1).await? != "{" {
            return Ok(Default::default());
        }
        start(blob.size).await
    }

    async fn list(&self, prefix: &Key) -> Result<Vec<ObjectMeta>> {
        self.store.list(Some(prefix)).try_collect().await.map_err(failed)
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
