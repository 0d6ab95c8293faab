//! A store whose revisions are another's plus a stored base. A restore sets the base, so that versions never go back.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;

use crate::{Batch, Commit, Entry, Result, Revision, Store, StoreError, Txn, Watch};

/// The key that holds the base, as decimal text. Without it the base is 0.
pub const BASE_KEY: &str = "base";

pub struct Rebased {
    inner: Arc<dyn Store>,
    base: u64,
}

fn base_in(entry: Option<&Entry>) -> Result<u64> {
    let Some(entry) = entry else { return Ok(0) };
    let base = str::from_utf8(&entry.value).ok().and_then(|text| text.parse().ok());
    base.ok_or_else(|| StoreError::Unavailable("its revision base is damaged".into()))
}

impl Rebased {
    pub async fn open(inner: Arc<dyn Store>) -> Result<Self> {
        Ok(Self { base: base_in(inner.get(BASE_KEY).await?.as_ref())?, inner })
    }

    fn raised(&self, revision: Revision) -> Revision {
        Revision(revision.0 + self.base)
    }

    fn lowered(&self, revision: Revision) -> Result<Revision> {
        revision.0.checked_sub(self.base).map(Revision).ok_or(StoreError::Compacted)
    }

    fn entry(&self, entry: Entry) -> Entry {
        Entry { revision: self.raised(entry.revision), ..entry }
    }
}

#[async_trait]
impl Store for Rebased {
    async fn revision(&self) -> Result<Revision> {
        Ok(self.raised(self.inner.revision().await?))
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.inner.get(key).await?.map(|entry| self.entry(entry)))
    }

    async fn scan(&self, take: &mut (dyn FnMut(Vec<Entry>) + Send)) -> Result<Revision> {
        let mut base = None;
        let mut raise = |entries: Vec<Entry>| {
            if let Some(found) = entries.iter().find(|entry| entry.key == BASE_KEY) {
                base = Some(found.clone());
            }
            take(entries.into_iter().map(|entry| self.entry(entry)).collect());
        };
        let revision = self.inner.scan(&mut raise).await?;
        if base_in(base.as_ref())? != self.base {
            return Err(StoreError::WentBack);
        }
        Ok(self.raised(revision))
    }

    async fn commit(&self, mut txn: Txn) -> Result<Commit> {
        for revision in txn.checks.iter_mut().filter_map(|(_, revision)| revision.as_mut()) {
            *revision = self.lowered(*revision)?;
        }
        Ok(match self.inner.commit(txn).await? {
            Commit::Done(revision) => Commit::Done(self.raised(revision)),
            Commit::Conflict(revision) => Commit::Conflict(self.raised(revision)),
        })
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        let base = self.base;
        let raise = move |batch: Result<Batch>| {
            let batch = batch?;
            // Another server has found that the store went back.
            if batch.changes.iter().any(|change| change.key == BASE_KEY) {
                return Err(StoreError::WentBack);
            }
            Ok(Batch { revision: Revision(batch.revision.0 + base), ..batch })
        };
        Ok(self.inner.watch(self.lowered(after)?).await?.map(raise).boxed())
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        self.inner.compact(self.lowered(revision)?).await
    }
}
