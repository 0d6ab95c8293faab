//! One contract for a transactional, watchable key-value store, and its implementations.
//!
//! * Every transaction that changes something gets the next [`Revision`].
//! * A commit is acknowledged only once it is on disk. After an error its outcome is unknown.
//! * Reads are linearizable.
//! * A store that goes back in time is noticed, and is then refused with [`StoreError::WentBack`].
//! * A watch delivers every revision in order, once, or ends with [`StoreError::Compacted`].

mod embedded;
mod etcd;
mod format;
mod history;
mod memory;
mod monotonic;
mod rebased;

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

pub use self::embedded::Embedded;
pub use self::etcd::{Etcd, EtcdAccess, EtcdTls};
pub use self::format::{FORMAT_KEY, FORMAT_VERSION, RESTORING, ensure_format};
pub use self::memory::Memory;
pub use self::monotonic::Monotonic;
pub use self::rebased::{BASE_KEY, Rebased};

/// Where Hearth's keys start. Every key in this crate's interface is relative to it.
pub const PREFIX: &str = "/hearth/v1/";

/// The most in one piece of a [`Store::scan`].
const PIECE_ENTRIES: usize = 8192;

/// A point in the store's history. An empty store is at revision 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A key, its value, and the revision that last wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Bytes,
    pub revision: Revision,
}

/// Every entry at one revision, in the order of their keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub revision: Revision,
    pub entries: Vec<Entry>,
}

/// A key's new value, or its deletion.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    pub key: String,
    pub value: Option<Bytes>,
}

/// What one revision changed. It is empty if another user of the same etcd wrote that revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub revision: Revision,
    pub changes: Vec<Change>,
}

/// Changes that are made together, and only if every check holds. It may change each key once.
#[derive(Clone, Debug, Default)]
pub struct Txn {
    checks: Vec<(String, Option<Revision>)>,
    value_checks: Vec<(String, Bytes)>,
    changes: Vec<Change>,
}

impl Txn {
    /// Requires that `revision` last wrote `key` or, with `None`, that `key` is absent.
    pub fn check(mut self, key: impl Into<String>, revision: Option<Revision>) -> Self {
        self.checks.push((key.into(), revision));
        self
    }

    /// Requires that `key` is present, and holds `value`.
    pub fn check_value(mut self, key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.value_checks.push((key.into(), value.into()));
        self
    }

    pub fn put(mut self, key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.changes.push(Change { key: key.into(), value: Some(value.into()) });
        self
    }

    pub fn delete(mut self, key: impl Into<String>) -> Self {
        self.changes.push(Change { key: key.into(), value: None });
        self
    }
}

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// It is durable, and the store is at this revision.
    Done(Revision),
    /// A check failed when the store was at this revision, and nothing changed.
    Conflict(Revision),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store no longer has the history after that revision")]
    Compacted,
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error(
        "the store has format {found}, and this release reads format {FORMAT_VERSION}; run a newer Hearth"
    )]
    Format { found: String },
    #[error("a restore into this store was cut short; run `hearth restore` again")]
    HalfRestored,
    #[error(
        "etcd went back to an earlier revision, as after a restore from a copy; put the right data back or keep this, and then restart every server"
    )]
    WentBack,
    #[error(
        "etcd is over its space quota, and takes no writes; run `etcdctl defrag` or raise its --quota-backend-bytes, and then run `etcdctl alarm disarm`"
    )]
    OverQuota,
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The revisions after some point, without end. An error is its last item.
pub type Watch = BoxStream<'static, Result<Batch>>;

#[async_trait]
pub trait Store: Send + Sync {
    /// A revision at least as new as every commit that was acknowledged before the call.
    async fn revision(&self) -> Result<Revision>;

    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// Every entry of one revision, in pieces that can be worked on while the next are read. After an error, they count for nothing.
    async fn scan(&self, take: &mut (dyn FnMut(Vec<Entry>) + Send)) -> Result<Revision>;

    async fn snapshot(&self) -> Result<Snapshot> {
        let mut entries = Vec::new();
        let revision = self.scan(&mut |piece| entries.extend(piece)).await?;
        Ok(Snapshot { revision, entries })
    }

    async fn commit(&self, txn: Txn) -> Result<Commit>;

    async fn watch(&self, after: Revision) -> Result<Watch>;

    /// Lets go of history, so that watches can start at `revision` but no earlier. Safe to repeat.
    async fn compact(&self, revision: Revision) -> Result<()>;
}
