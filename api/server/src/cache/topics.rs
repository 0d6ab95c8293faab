//! Wakes a watcher of one name, or of one Host's objects, only for those. In a large fleet most watchers are such, and nearly every
//! change is nothing to them.

use std::collections::HashMap;
use std::sync::Arc;

use hearth_store::Revision;
use parking_lot::Mutex;
use tokio::sync::watch;

/// The topics of one resource. Names and hosts are in one map, since a needless wake does no harm.
#[derive(Clone, Default)]
pub struct Topics(Arc<Mutex<HashMap<String, Vec<Arc<News>>>>>);

struct News {
    /// The first revision with something on the topic, since the watcher last caught up.
    first: Mutex<Option<Revision>>,
    wake: watch::Sender<()>,
}

impl News {
    fn tell(&self, revision: Revision) {
        let mut first = self.first.lock();
        *first = Some(first.map_or(revision, |first| first.min(revision)));
        self.wake.send_replace(());
    }
}

pub struct Topic {
    topics: Topics,
    name: String,
    news: Arc<News>,
}

impl Topics {
    pub fn subscribe(&self, name: &str) -> (Topic, watch::Receiver<()>) {
        let (wake, woken) = watch::channel(());
        let news = Arc::new(News { first: Some(Revision(0)).into(), wake });
        self.0.lock().entry(name.into()).or_default().push(news.clone());
        (Topic { topics: self.clone(), name: name.into(), news }, woken)
    }

    /// The state must be locked for writing.
    pub fn tell<'a>(&self, names: impl Iterator<Item = &'a str>, revision: Revision) {
        let topics = self.0.lock();
        for news in names.filter_map(|name| topics.get(name)).flatten() {
            news.tell(revision);
        }
    }

    /// Wakes all. After a gap, anything may have happened.
    pub fn wake(&self, is_gap: bool) {
        for news in self.0.lock().values().flatten() {
            if is_gap { news.tell(Revision(0)) } else { news.wake.send_replace(()) }
        }
    }
}

/// Both need the state to be locked for reading.
impl Topic {
    /// The revision up to which there is nothing to see, in a state that is at `newest`.
    pub fn quiet_through(&self, newest: Revision) -> Revision {
        self.news.first.lock().map_or(newest, |first| Revision(first.0.saturating_sub(1)))
    }

    pub fn mark_caught_up(&self) {
        *self.news.first.lock() = None;
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let mut topics = self.topics.0.lock();
        let mut others = topics.remove(&self.name).unwrap_or_default();
        others.retain(|news| !Arc::ptr_eq(news, &self.news));
        if !others.is_empty() {
            topics.insert(std::mem::take(&mut self.name), others);
        }
    }
}
