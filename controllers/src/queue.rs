//! Keys that are to be looked at again, each once, in the order in which they came.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::LazyLock;
use std::time::Duration;

use hearth_client::write::{explain, is_conflict};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

/// After a lost race, the watch needs about this long to show the winner's write.
const CONFLICT_DELAY: Duration = Duration::from_millis(20);
const FAILURE_DELAY: Duration = Duration::from_secs(1);

static DEPTH: LazyLock<Family<[(&str, &str); 1], Gauge>> = LazyLock::new(Family::default);

pub fn register_metrics(registry: &mut Registry) {
    registry.register("queue_depth", "Objects that a controller has yet to look at", DEPTH.clone());
}

pub struct Queue<K> {
    depth: Gauge,
    order: VecDeque<K>,
    members: HashSet<K>,
    later: BTreeMap<Instant, Vec<K>>,
}

impl<K> Drop for Queue<K> {
    fn drop(&mut self) {
        self.depth.set(0);
    }
}

impl<K: Clone + Eq + Hash + std::fmt::Debug> Queue<K> {
    pub fn new(name: &'static str) -> Self {
        let depth = DEPTH.get_or_create(&[("queue", name)]).clone();
        Self { depth, order: VecDeque::new(), members: HashSet::new(), later: BTreeMap::new() }
    }

    pub fn push(&mut self, key: K) {
        if self.members.insert(key.clone()) {
            self.order.push_back(key);
            self.depth.inc();
        }
    }

    /// Looks at `key` again after a pause that suits the error.
    pub fn retry(&mut self, key: K, error: &kube::Error) {
        let delay = if is_conflict(error) {
            CONFLICT_DELAY
        } else {
            tracing::warn!("{key:?}: {}; trying again", explain(error));
            FAILURE_DELAY
        };
        self.later.entry(Instant::now() + delay).or_default().push(key);
    }

    /// Waits until a key is due, and takes up to `most`. It is safe to cancel.
    pub async fn take(&mut self, most: usize) -> Vec<K> {
        loop {
            while let Some(due) = self.later.first_entry().filter(|entry| *entry.key() <= Instant::now()) {
                due.remove().into_iter().for_each(|key| self.push(key));
            }
            if !self.order.is_empty() {
                let keys = self.order.drain(..most.min(self.order.len()));
                self.depth.dec_by(keys.len() as i64);
                return keys.inspect(|key| drop(self.members.take(key))).collect();
            }
            match self.later.keys().next() {
                Some(due) => tokio::time::sleep_until(*due).await,
                None => std::future::pending().await,
            }
        }
    }
}

impl<K: Clone + Eq + Hash + std::fmt::Debug> Extend<K> for Queue<K> {
    fn extend<I: IntoIterator<Item = K>>(&mut self, keys: I) {
        keys.into_iter().for_each(|key| self.push(key));
    }
}
