//! The recent revisions of a store in this process, which watchers read at their own pace.

use std::collections::VecDeque;

use futures::{StreamExt, stream};
use tokio::sync::watch::Receiver;

use crate::{Batch, Result, Revision, StoreError, Watch};

/// Past either bound the oldest revisions go, and a watcher that still needs them gets `Compacted`.
const MAX_BATCHES: usize = 4096;
const MAX_BYTES: usize = 64 << 20;

/// The batches of every revision after `floor`, with no gap.
pub struct History {
    floor: Revision,
    batches: VecDeque<Batch>,
    bytes: usize,
}

impl History {
    pub fn starting_at(floor: Revision) -> Self {
        Self { floor, batches: VecDeque::new(), bytes: 0 }
    }

    pub fn newest(&self) -> Revision {
        self.batches.back().map_or(self.floor, |batch| batch.revision)
    }

    /// The batch that follows `revision`, which must be older than the newest.
    pub fn after(&self, revision: Revision) -> Result<Batch> {
        let index = revision.0.checked_sub(self.floor.0).ok_or(StoreError::Compacted)?;
        self.batches.get(index as usize).cloned().ok_or(StoreError::Compacted)
    }

    pub fn extend(&mut self, batches: Vec<Batch>) {
        // Trim first, so that a watcher that keeps up never misses a batch, however large the group is.
        while self.batches.len() > MAX_BATCHES || self.bytes > MAX_BYTES {
            self.drop_oldest();
        }
        for batch in batches {
            self.skip_to(Revision(batch.revision.0 - 1));
            self.bytes += size(&batch);
            self.batches.push_back(batch);
        }
    }

    /// Records that the file has reached `revision` by changes that we do not know.
    pub fn skip_to(&mut self, revision: Revision) {
        if revision != self.newest() {
            *self = Self::starting_at(revision);
        }
    }

    pub fn compact(&mut self, revision: Revision) {
        while self.floor < revision.min(self.newest()) {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(batch) = self.batches.pop_front() {
            self.bytes -= size(&batch);
            self.floor = batch.revision;
        }
    }
}

pub fn watch(history: Receiver<History>, after: Revision) -> Watch {
    let batches = stream::try_unfold((history, after), |(mut history, after)| async move {
        let closed = |_| StoreError::Unavailable("it has been closed".into());
        let batch =
            history.wait_for(|history| history.newest() > after).await.map_err(closed)?.after(after)?;
        let reached = batch.revision;
        Ok(Some((batch, (history, reached))))
    });
    batches.boxed()
}

fn size(batch: &Batch) -> usize {
    batch.changes.iter().filter_map(|change| change.value.as_ref()).map(|value| value.len()).sum()
}
