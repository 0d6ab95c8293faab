//! Follows etcd's history, and checks that it is the one that we followed before.
//!
//! The watch has to reach every revision that a read or a commit has named, also one that another user of etcd wrote. So
//! it is of all keys. If our user may read only our prefix, it writes a key of its own whenever it is left behind.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::{Event, EventType, GetOptions, KvClient, WatchOptions, WatchResponse, WatchStream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Etcd, FAILOVER_DEADLINE, Member, absolute, if_permitted, move_on, relative, translate};
use crate::{Batch, Change, PREFIX, Result, Revision, StoreError, Watch};

/// Only the revision of its last write matters.
const TICK_KEY: &str = "tick";
/// For a change under our prefix to arrive by itself.
const TICK_DELAY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Progress {
    /// The highest revision that a caller was told of.
    promised: watch::Sender<Revision>,
    /// The last revision that a watch has seen, and the fingerprint of what it wrote.
    last: Mutex<Option<(Revision, u64)>>,
    /// Someone else has written since [`Progress::has_seen_others`] was last asked. Locks and leases leave no key behind.
    others_have_written: AtomicBool,
}

impl Progress {
    pub fn promise(&self, revision: Revision) {
        self.promised.send_if_modified(|promised| {
            let is_higher = revision > *promised;
            *promised = revision.max(*promised);
            is_higher
        });
    }

    pub fn has_seen_others(&self) -> bool {
        self.others_have_written.swap(false, Relaxed)
    }

    /// A watch begins with the last revision of the one before it. If that is now another, so is the history, however
    /// far it has got since.
    fn note(&self, batch: &Batch) -> Result<()> {
        self.others_have_written.fetch_or(batch.changes.is_empty(), Relaxed);
        // A compaction at this revision would have swallowed its deletes.
        let mut hasher = DefaultHasher::new();
        for put in batch.changes.iter().filter(|change| change.value.is_some()) {
            put.hash(&mut hasher);
        }
        let fingerprint = hasher.finish();
        match self.last.lock().replace((batch.revision, fingerprint)) {
            Some((revision, known)) if revision == batch.revision && known != fingerprint => {
                Err(StoreError::WentBack)
            }
            _ => Ok(()),
        }
    }
}

struct Follower {
    responses: WatchStream,
    progress: Arc<Progress>,
    reached: Revision,
    /// With which to write the tick, if the watch is only of our prefix.
    ticker: Option<KvClient>,
}

impl Etcd {
    pub(super) async fn follow(&self, after: Revision) -> Result<Watch> {
        let open = |mut member: Member| async move {
            // This also renews a login that has expired, which a watch does not.
            let first_key = GetOptions::new().with_all_keys().with_keys_only().with_limit(1);
            let sees_all_keys = if_permitted(member.kv.get("", Some(first_key)).await)?.is_some();
            // From `after` itself: from the next, a compaction at exactly that revision would swallow its deletes (etcd#18089).
            let options = WatchOptions::new().with_start_revision(after.0.max(1) as i64);
            let responses = if sees_all_keys {
                member.watch.watch("", Some(options.with_all_keys())).await?
            } else {
                member.watch.watch(PREFIX, Some(options.with_prefix())).await?
            };
            let ticker = (!sees_all_keys).then_some(member.kv);
            Ok(Follower { responses, progress: self.progress.clone(), reached: after, ticker })
        };
        let batches = stream::try_unfold(self.any(open).await?, |mut follower| async move {
            let batches = follower.next().await?;
            Ok(Some((stream::iter(batches.into_iter().map(Ok)), follower)))
        });
        let turn = self.turn.load(Relaxed);
        let current = self.turn.clone();
        let watch = batches.try_flatten().inspect_err(move |error| move_on(&current, turn, error));
        if self.members.len() == 1 {
            return Ok(watch.boxed());
        }
        // A watch on a member that others have found dead would be silent until a ping fails.
        let current = self.turn.clone();
        let is_left = async move {
            while current.load(Relaxed) == turn {
                tokio::time::sleep(FAILOVER_DEADLINE / 4).await;
            }
        };
        let left = stream::iter([Err(StoreError::Unavailable("its watch moves to another member".into()))]);
        Ok(watch.take_until(is_left).chain(left).boxed())
    }
}

impl Follower {
    /// The new revisions of the next response, which may be none.
    async fn next(&mut self) -> Result<Vec<Batch>> {
        let reached = self.reached;
        let mut promises = self.progress.promised.subscribe();
        let is_left_behind = async {
            let _ = promises.wait_for(|promised| *promised > reached).await.is_ok();
            tokio::time::sleep(TICK_DELAY).await;
        };
        let response = tokio::select! {
            biased;
            response = self.responses.message() => response.map_err(translate)?,
            () = is_left_behind, if self.ticker.is_some() => return self.tick().await.map(|()| Vec::new()),
        };
        let response = response.ok_or_else(|| StoreError::Unavailable("etcd ended the watch".into()))?;
        let mut batches = batches(&response)?;
        batches.iter().try_for_each(|batch| self.progress.note(batch))?;
        batches.retain(|batch| batch.revision > reached);
        self.reached = batches.last().map_or(reached, |batch| batch.revision);
        Ok(batches)
    }

    async fn tick(&mut self) -> Result<()> {
        if let Some(ticker) = &mut self.ticker {
            ticker.put(absolute(TICK_KEY), "", None).await.map_err(translate)?;
        }
        Ok(())
    }
}

/// etcd never splits a revision over two responses, unless it is asked to.
fn batches(response: &WatchResponse) -> Result<Vec<Batch>> {
    if response.compact_revision() != 0 {
        return Err(StoreError::Compacted);
    }
    if response.canceled() {
        return Err(StoreError::Unavailable(format!(
            "etcd cancelled the watch: {}",
            response.cancel_reason()
        )));
    }
    let revision_of = |event: &Event| Revision(event.kv().map_or(0, |kv| kv.mod_revision() as u64));
    let change = |event: &Event| {
        let kv = event.kv()?;
        let value = (event.event_type() == EventType::Put).then(|| kv.value().to_vec().into());
        Some(Change { key: relative(kv.key())?, value })
    };
    let batch = |events: &[Event]| Batch {
        revision: revision_of(&events[0]),
        changes: events.iter().filter_map(change).collect(),
    };
    Ok(response.events().chunk_by(|a, b| revision_of(a) == revision_of(b)).map(batch).collect())
}
