//! Gives rustic one place in the blob store. It calls this from threads of its own.

use bytes::Bytes;
use futures::TryStreamExt;
use hearth_types::text::without_credentials;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};
use rustic_core::{BytesList, ErrorKind, FileType, Id, ReadBackend, RusticError, RusticResult, WriteBackend};
use tokio::runtime::Handle;

use super::source::Verdict;
use crate::blobs::Blobs;

#[derive(Clone)]
pub struct Backend {
    pub blobs: Blobs,
    pub place: Key,
    runtime: Handle,
    /// Of the backup that is being taken. rustic only logs a file that it could not store, and saves the snapshot without it.
    verdict: Option<Verdict>,
}

impl Backend {
    pub fn new(blobs: Blobs, place: Key) -> Self {
        Self { blobs, place, runtime: Handle::current(), verdict: None }
    }

    /// One that takes a snapshot only if `verdict` says that this is whole.
    pub fn for_backup(&self, verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), ..self.clone() }
    }

    fn key(&self, kind: FileType, id: &Id) -> Key {
        let folder = self.place.clone().join(kind.dirname());
        let name = id.to_hex();
        match kind {
            FileType::Config => folder,
            FileType::Pack => folder.join(&name.as_str()[..2]).join(name.as_str()),
            FileType::Index | FileType::Key | FileType::Snapshot => folder.join(name.as_str()),
        }
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> RusticResult<T> {
        let answer = self.runtime.block_on(request);
        answer.map_err(|error| {
            self.fail(format!("the blob store failed: {}", without_credentials(&error.to_string())))
        })
    }

    fn fail(&self, why: String) -> Box<RusticError> {
        if let Some(verdict) = &self.verdict {
            verdict.fail(&why);
        }
        RusticError::new(ErrorKind::Backend, why)
    }
}

impl ReadBackend for Backend {
    fn location(&self) -> String {
        self.place.to_string()
    }

    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        let store = self.blobs.store();
        let folder = self.place.clone().join(kind.dirname());
        if kind == FileType::Config {
            return self.wait(async {
                match store.head(&folder).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(Vec::new()),
                    found => Ok(vec![(Id::default(), found?.size as u32)]),
                }
            });
        }
        let files: Vec<ObjectMeta> = self.wait(async { store.list(Some(&folder)).try_collect().await })?;
        let read =
            |file: ObjectMeta| Some((file.location.filename()?.parse().ok()?, file.size.try_into().ok()?));
        Ok(files.into_iter().filter_map(read).collect())
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        self.wait(async { self.blobs.store().get(&self.key(kind, id)).await?.bytes().await })
    }

    fn read_partial(
        &self,
        kind: FileType,
        id: &Id,
        _: bool,
        offset: u32,
        length: u32,
    ) -> RusticResult<Bytes> {
        let start = u64::from(offset);
        self.wait(self.blobs.store().get_range(&self.key(kind, id), start..start + u64::from(length)))
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        self.key(kind, id).to_string()
    }
}

impl WriteBackend for Backend {
    fn write_bytes(&self, kind: FileType, id: &Id, _: bool, content: BytesList) -> RusticResult<()> {
        if kind == FileType::Snapshot && !self.verdict.as_ref().is_some_and(Verdict::is_whole) {
            return Err(self.fail("the backup is not whole".into()));
        }
        // Pruning makes room, and has to write for that.
        if self.verdict.is_some() {
            self.blobs.require_room().map_err(|error| self.fail(error.to_string()))?;
        }
        let payload = PutPayload::from_iter(content.into_vec());
        self.wait(self.blobs.store().put(&self.key(kind, id), payload)).map(drop)
    }

    fn remove(&self, kind: FileType, id: &Id, _: bool) -> RusticResult<()> {
        self.wait(async {
            match self.blobs.store().delete(&self.key(kind, id)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        })
    }
}
