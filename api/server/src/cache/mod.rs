//! The server's copy of the store, from which every read is answered.
//!
//! One task, [`Cache::follow`], writes it from one store watch. Watchers read its history at their own
//! pace, so a slow one holds nobody up: it expires, and lists again.

mod object;
mod state;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use hearth_store::{Batch, Revision, Store, StoreError};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Mutex, watch};

pub use self::object::{Key, Object};
pub use self::state::State;
pub use self::table::{Event, Expired};
use crate::catalog::{self, Resource};
use crate::layout::{Layout, Stored};

const RECONNECT_DELAY: Duration = Duration::from_millis(250);

pub struct Cache {
    store: Arc<dyn Store>,
    layout: Arc<Layout>,
    state: RwLock<State>,
    progress: watch::Sender<Revision>,
    /// One for each resource, so that a change wakes only that resource's watchers.
    changes: Vec<watch::Sender<()>>,
    rounds_started: AtomicU64,
    /// The number of the last finished round of [`Cache::catch_up`], and what the store answered.
    last_round: Mutex<(u64, Result<Revision, StoreError>)>,
}

impl Cache {
    pub async fn load(store: Arc<dyn Store>, layout: Arc<Layout>) -> Result<Self, StoreError> {
        let state = State::from_snapshot(store.snapshot().await?, &layout);
        Ok(Self {
            progress: watch::Sender::new(state.revision),
            changes: catalog::all().iter().map(|_| watch::Sender::new(())).collect(),
            rounds_started: AtomicU64::new(0),
            last_round: Mutex::new((0, Ok(state.revision))),
            state: RwLock::new(state),
            store,
            layout,
        })
    }

    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    pub fn subscribe(&self, resource: &Resource) -> watch::Receiver<()> {
        self.changes[resource.source().index].subscribe()
    }

    pub async fn reach(&self, revision: Revision) {
        // The sender is ours, so it cannot have closed.
        let _ = self.progress.subscribe().wait_for(|reached| *reached >= revision).await;
    }

    /// Waits until the cache holds every write that any server had acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        // Callers share a question to the store, but only one that was asked after they came.
        let started_before = self.rounds_started.load(Ordering::SeqCst);
        let mut last = self.last_round.lock().await;
        if last.0 <= started_before {
            let round = self.rounds_started.fetch_add(1, Ordering::SeqCst) + 1;
            *last = (round, self.store.revision().await);
        }
        let revision = last.1.clone();
        drop(last);
        self.reach(revision?).await;
        Ok(())
    }

    /// Keeps the cache current, without end.
    pub async fn follow(&self) {
        let mut reported = None;
        loop {
            let from = self.read().revision;
            let failure = match self.watch(from).await {
                Err(StoreError::Compacted) => self.reload().await.err(),
                ended => ended.err(),
            };
            if let Some(error) = failure {
                if reported.replace(from) != Some(from) {
                    tracing::warn!("{error}; trying again");
                }
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
        }
    }

    /// Lets go of old history, here and in the store, without end. It is kept for between one and two intervals.
    pub async fn compact(&self, interval: Duration) {
        loop {
            let revision = self.read().revision;
            tokio::time::sleep(interval).await;
            self.state.write().forget_through(revision);
            if let Err(error) = self.store.compact(revision).await {
                tracing::warn!("compaction is put off until the next round: {error}");
            }
        }
    }

    async fn watch(&self, from: Revision) -> Result<(), StoreError> {
        let mut batches = self.store.watch(from).await?;
        while let Some(batch) = batches.try_next().await? {
            self.apply(&batch);
        }
        Err(StoreError::Unavailable("its watch ended".into()))
    }

    fn apply(&self, Batch { revision, changes }: &Batch) {
        let decode = |change: &hearth_store::Change| {
            self.layout.decode(&change.key, *revision, change.value.as_deref())
        };
        let changes: Vec<Stored> = changes.iter().map(decode).collect();
        let mut state = self.state.write();
        for change in changes {
            if let Stored::Object(resource, ..) = &change {
                // Those who wake here wait for the lock, and so see the whole revision.
                self.changes[resource.index].send_replace(());
            }
            state.apply(*revision, change);
        }
        state.revision = *revision;
        drop(state);
        self.progress.send_replace(*revision);
    }

    async fn reload(&self) -> Result<(), StoreError> {
        tracing::info!("the store has compacted changes that this server had not seen; reading it again");
        let state = State::from_snapshot(self.store.snapshot().await?, &self.layout);
        let revision = state.revision;
        *self.state.write() = state;
        self.progress.send_replace(revision);
        self.changes.iter().for_each(|changes| changes.send_replace(()));
        Ok(())
    }
}
