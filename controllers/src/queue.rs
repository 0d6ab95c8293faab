//! Keys that are to be looked at again, each once, in the order in which they came.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use hearth_client::write::{explain, is_conflict};
use tokio::time::Instant;

/// After a lost race, the watch needs about this long to show the winner's write.
const CONFLICT_DELAY: Duration = Duration::from_millis(20);
const FAILURE_DELAY: Duration = Duration::from_secs(1);

pub struct Queue<K> {
    order: VecDeque<K>,
    members: HashSet<K>,
    later: BTreeMap<Instant, Vec<K>>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self { order: VecDeque::new(), members: HashSet::new(), later: BTreeMap::new() }
    }
}

impl<K: Clone + Eq + Hash + std::fmt::Debug> Queue<K> {
    pub fn push(&mut self, key: K) {
        if self.members.insert(key.clone()) {
            self.order.push_back(key);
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
