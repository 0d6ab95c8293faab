//! A store that is refused for good once it has gone back in time.
//!
//! Reads are linearizable, so no answer has a lower revision than one that came before its question. One that does comes
//! from a copy that was put back. Going on would serve objects that are gone, and give old revisions a new meaning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use async_trait::async_trait;
use futures::StreamExt;

use crate::{Commit, Entry, Result, Revision, Store, StoreError, Txn, Watch};

pub struct Monotonic<S> {
    inner: S,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    highest: AtomicU64,
    went_back: AtomicBool,
}

impl Seen {
    /// The least revision that the next answer may have.
    fn floor(&self) -> Result<Revision> {
        if self.went_back.load(SeqCst) {
            return Err(StoreError::WentBack);
        }
        Ok(Revision(self.highest.load(SeqCst)))
    }

    fn judge<T>(&self, floor: Revision, answer: Result<T>, revision_of: fn(&T) -> Revision) -> Result<T> {
        match answer.as_ref().map(revision_of) {
            Ok(revision) if revision >= floor => drop(self.highest.fetch_max(revision.0, SeqCst)),
            Ok(_) | Err(StoreError::WentBack) => self.went_back.store(true, SeqCst),
            Err(_) => {}
        }
        self.floor().and(answer)
    }
}

impl<S> Monotonic<S> {
    pub fn new(inner: S) -> Self {
        Self { inner, seen: Arc::default() }
    }
}

#[async_trait]
impl<S: Store> Store for Monotonic<S> {
    async fn revision(&self) -> Result<Revision> {
        let floor = self.seen.floor()?;
        self.seen.judge(floor, self.inner.revision().await, |revision| *revision)
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.seen.floor()?;
        self.inner.get(key).await
    }

    async fn scan(&self, take: &mut (dyn FnMut(Vec<Entry>) + Send)) -> Result<Revision> {
        let floor = self.seen.floor()?;
        self.seen.judge(floor, self.inner.scan(take).await, |revision| *revision)
    }

    async fn commit(&self, txn: Txn) -> Result<Commit> {
        let floor = self.seen.floor()?;
        let revision_of = |commit: &Commit| match *commit {
            Commit::Done(revision) | Commit::Conflict(revision) => revision,
        };
        self.seen.judge(floor, self.inner.commit(txn).await, revision_of)
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        self.seen.floor()?;
        let seen = self.seen.clone();
        let batches = self.inner.watch(after).await?;
        Ok(batches.map(move |batch| seen.judge(after, batch, |batch| batch.revision)).boxed())
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        self.seen.floor()?;
        self.inner.compact(revision).await
    }
}
