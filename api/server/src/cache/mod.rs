//! The server's copy of the store, from which every read is answered.
//!
//! One task, [`Cache::follow`], writes it from one store watch. Watchers read its history at their own
//! pace, so a slow one holds nobody up: it expires, and lists again.

mod kinds;
mod object;
mod rounds;
mod state;
mod table;
mod topics;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use hearth_store::{Batch, Revision, Store, StoreError};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use self::kinds::ByKind;
pub use self::kinds::{Index, ReadClaim};
pub use self::object::Object;
use self::rounds::Rounds;
use self::state::Change;
pub use self::state::State;
pub use self::table::{Event, Expired};
pub use self::topics::Topic;
use self::topics::Topics;
use crate::layout::Layout;
use crate::names::Names;

const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// Longer than an election in etcd takes.
const CUT_OFF_AFTER: Duration = Duration::from_secs(3);

/// How the watchers of one kind are woken.
struct Signals {
    changes: watch::Sender<()>,
    topics: Topics,
}

pub struct Cache {
    store: Arc<dyn Store>,
    layout: Arc<Layout>,
    state: RwLock<State>,
    progress: watch::Sender<Revision>,
    indexes: ByKind<Index>,
    /// For each kind that has been watched, so that a change wakes only that kind's watchers.
    signals: parking_lot::Mutex<ByKind<Signals>>,
    /// Since when the store has given no sign that our watch is current.
    in_doubt_since: parking_lot::Mutex<Option<Instant>>,
    /// The store went back in time, so this copy will never be right again.
    is_void: AtomicBool,
    rounds: Rounds,
}

impl Cache {
    pub async fn load(
        store: Arc<dyn Store>,
        layout: Arc<Layout>,
        built_in: Vec<Index>,
    ) -> Result<Self, StoreError> {
        let mut indexes = ByKind::default();
        for index in built_in {
            indexes.get_or_insert_with(&index.names.group, &index.names.plural, || index.clone());
        }
        let state = State::load_from(&*store, &layout, &indexes).await?;
        Ok(Self {
            progress: watch::Sender::new(state.revision),
            indexes,
            signals: Default::default(),
            in_doubt_since: None.into(),
            is_void: false.into(),
            rounds: Rounds::default(),
            state: RwLock::new(state),
            store,
            layout,
        })
    }

    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    fn with_signals<T>(&self, kind: &Names, act: impl FnOnce(&Signals) -> T) -> T {
        let new = || Signals { changes: watch::Sender::new(()), topics: Topics::default() };
        act(self.signals.lock().get_or_insert_with(&kind.group, &kind.plural, new))
    }

    pub fn subscribe(&self, kind: &Names) -> watch::Receiver<()> {
        self.with_signals(kind, |signals| signals.changes.subscribe())
    }

    /// How many are woken by each change of this kind.
    pub fn subscribers(&self, kind: &Names) -> usize {
        self.signals
            .lock()
            .get(&kind.group, &kind.plural)
            .map_or(0, |signals| signals.changes.receiver_count())
    }

    /// As [`Cache::subscribe`], for changes to the objects that have this name, or that are on the Host of this name.
    pub fn subscribe_to(&self, kind: &Names, topic: &str) -> (Topic, watch::Receiver<()>) {
        self.with_signals(kind, |signals| signals.topics.subscribe(topic))
    }

    fn wake_all(&self, is_gap: bool) {
        for signals in self.signals.lock().values() {
            signals.changes.send_replace(());
            signals.topics.wake(is_gap);
        }
    }

    pub async fn reach(&self, revision: Revision) {
        // The sender is ours, so it cannot have closed.
        let _ = self.progress.subscribe().wait_for(|reached| *reached >= revision).await;
    }

    /// Waits until the cache holds every write that any server had acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        self.reach(self.rounds.revision(&self.store).await?).await;
        Ok(())
    }

    /// Whether it may be missing changes. Its watchers had better go to another server.
    pub fn is_cut_off(&self) -> bool {
        self.is_void.load(Relaxed)
            || self.in_doubt_since.lock().is_some_and(|since| since.elapsed() > CUT_OFF_AFTER)
    }

    /// Fails once the store has gone back in time.
    pub fn require_valid(&self) -> Result<(), StoreError> {
        if self.is_void.load(Relaxed) { Err(StoreError::WentBack) } else { Ok(()) }
    }

    /// Keeps the cache current. It returns only if the store has gone back in time.
    pub async fn follow(&self) {
        let mut reported = None;
        let mut is_cut_off = false;
        loop {
            let from = self.read().revision;
            let failure = match self.watch(from).await {
                Err(StoreError::Compacted) => self.reload().await.err(),
                ended => ended.err(),
            };
            if failure == Some(StoreError::WentBack) {
                tracing::error!("{}; until then this server answers no request", StoreError::WentBack);
                self.is_void.store(true, Relaxed);
                return self.wake_all(false);
            }
            if let Some(error) = failure {
                self.in_doubt_since.lock().get_or_insert_with(Instant::now);
                let was_cut_off = std::mem::replace(&mut is_cut_off, self.is_cut_off());
                if is_cut_off && !was_cut_off {
                    self.wake_all(false);
                }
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
        // A member that is cut off may take a watch, and only then refuse it.
        self.store.revision().await?;
        *self.in_doubt_since.lock() = None;
        while let Some(batch) = batches.try_next().await? {
            self.apply(&batch);
        }
        Err(StoreError::Unavailable("its watch ended".into()))
    }

    fn apply(&self, Batch { revision, changes }: &Batch) {
        let stored = changes.iter().map(|change| self.layout.decode(&change.key, change.value.as_deref()));
        let changes: Vec<Change<'_>> =
            stored.flat_map(|stored| Change::decode(&self.indexes, *revision, stored)).collect();
        let mut state = self.state.write();
        for change in changes {
            if let Change::Object { group, plural, key, after } = &change
                && let Some(signals) = self.signals.lock().get(group, plural)
            {
                // Those who wake here wait for the lock, and so see the whole revision.
                signals.changes.send_replace(());
                let before = state.table_named(group, plural).get(key).map(Arc::as_ref);
                let hosts = before.into_iter().chain(after.as_deref()).filter_map(Object::host);
                signals.topics.tell(hosts.chain([key.name()]), *revision);
            }
            state.apply(*revision, change);
        }
        state.revision = *revision;
        drop(state);
        self.progress.send_replace(*revision);
    }

    async fn reload(&self) -> Result<(), StoreError> {
        tracing::info!("the store has compacted changes that this server had not seen; reading it again");
        let state = State::load_from(&*self.store, &self.layout, &self.indexes).await?;
        let revision = state.revision;
        let mut current = self.state.write();
        *current = state;
        // Under the lock, or a watcher of a topic could take the gap for quiet.
        self.wake_all(true);
        drop(current);
        self.progress.send_replace(revision);
        Ok(())
    }
}
