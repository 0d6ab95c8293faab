//! A store that keeps nothing on disk and has no thread, so that a simulation can run on paused time.

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::history::{self, History};
use crate::{Batch, Commit, Entry, PIECE_ENTRIES, Result, Revision, Store, Txn, Watch};

pub struct Memory {
    entries: Mutex<BTreeMap<String, Entry>>,
    history: watch::Sender<History>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { entries: Mutex::default(), history: watch::Sender::new(History::starting_at(Revision(1))) }
    }
}

#[async_trait]
impl Store for Memory {
    async fn revision(&self) -> Result<Revision> {
        Ok(self.history.borrow().newest())
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.entries.lock().get(key).cloned())
    }

    async fn scan(&self, take: &mut (dyn FnMut(Vec<Entry>) + Send)) -> Result<Revision> {
        let entries = self.entries.lock();
        let mut rest = entries.values().cloned();
        while rest.len() > 0 {
            take(rest.by_ref().take(PIECE_ENTRIES).collect());
        }
        Ok(self.history.borrow().newest())
    }

    async fn commit(&self, txn: Txn) -> Result<Commit> {
        let mut entries = self.entries.lock();
        let current = self.history.borrow().newest();
        let revisions_hold = txn
            .checks
            .iter()
            .all(|(key, revision)| entries.get(key).map(|entry| entry.revision) == *revision);
        let values_hold = txn
            .value_checks
            .iter()
            .all(|(key, value)| entries.get(key).is_some_and(|entry| entry.value == *value));
        if !revisions_hold || !values_hold {
            return Ok(Commit::Conflict(current));
        }
        let mut changes = txn.changes;
        changes.retain(|change| change.value.is_some() || entries.contains_key(&change.key));
        if changes.is_empty() {
            return Ok(Commit::Done(current));
        }
        let revision = Revision(current.0 + 1);
        for change in &changes {
            let key = change.key.clone();
            match change.value.clone() {
                Some(value) => entries.insert(key.clone(), Entry { key, value, revision }),
                None => entries.remove(&key),
            };
        }
        self.history.send_modify(|history| history.extend(vec![Batch { revision, changes }]));
        Ok(Commit::Done(revision))
    }

    async fn watch(&self, after: Revision) -> Result<Watch> {
        Ok(history::watch(self.history.subscribe(), after))
    }

    async fn compact(&self, revision: Revision) -> Result<()> {
        self.history.send_modify(|history| history.compact(revision));
        Ok(())
    }
}
