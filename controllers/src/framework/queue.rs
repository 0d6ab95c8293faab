//! Keys that are to be looked at, each once, in the order in which they came.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::LazyLock;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

static DEPTH: LazyLock<Family<[(&str, &str); 1], Gauge>> = LazyLock::new(Family::default);

pub fn register_metrics(registry: &mut Registry) {
    registry.register("queue_depth", "Objects that a controller has yet to look at", DEPTH.clone());
}

/// With a serial number, since several can be due at once.
type Due = (Instant, u64);

pub struct Queue<K> {
    depth: Gauge,
    order: VecDeque<K>,
    waiting: HashSet<K>,
    /// The keys that have been taken and are not done, and whether each has been pushed again meanwhile.
    taken: HashMap<K, bool>,
    timers: BTreeMap<Due, K>,
    timer_of: HashMap<K, Due>,
    serial: u64,
}

impl<K> Drop for Queue<K> {
    fn drop(&mut self) {
        self.depth.set(0);
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub fn new(name: &'static str) -> Self {
        Self {
            depth: DEPTH.get_or_create(&[("queue", name)]).clone(),
            order: VecDeque::new(),
            waiting: HashSet::new(),
            taken: HashMap::new(),
            timers: BTreeMap::new(),
            timer_of: HashMap::new(),
            serial: 0,
        }
    }

    pub fn push(&mut self, key: K) {
        if let Some(has_news) = self.taken.get_mut(&key) {
            *has_news = true;
        } else if self.waiting.insert(key.clone()) {
            self.order.push_back(key);
            self.depth.inc();
        }
    }

    /// Nobody else gets the key until it is done. Its timer is dropped.
    pub fn take(&mut self, now: Instant) -> Option<K> {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let key = timer.remove();
            self.timer_of.remove(&key);
            self.push(key);
        }
        let key = self.order.pop_front()?;
        self.depth.dec();
        self.waiting.remove(&key);
        if let Some(due) = self.timer_of.remove(&key) {
            self.timers.remove(&due);
        }
        self.taken.insert(key.clone(), false);
        Some(key)
    }

    /// The key comes back at `again`, or sooner if there is news of it.
    pub fn done(&mut self, key: K, again: Option<Instant>) {
        if self.taken.remove(&key) == Some(true) {
            self.push(key);
        } else if let Some(again) = again {
            self.serial += 1;
            self.timer_of.insert(key.clone(), (again, self.serial));
            self.timers.insert((again, self.serial), key);
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.keys().next().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_key_has_one_turn_at_a_time_and_one_timer() {
        let now = Instant::now();
        let later = now + Duration::from_secs(1);
        let mut queue = Queue::new("test");
        for key in ["a", "b", "a"] {
            queue.push(key);
        }
        assert_eq!([queue.take(now), queue.take(now)], [Some("a"), Some("b")]);

        queue.push("a");
        assert_eq!(queue.take(now), None);
        queue.done("a", Some(later));
        queue.done("b", Some(later));
        assert_eq!([queue.take(now), queue.take(now)], [Some("a"), None]);

        queue.done("a", None);
        assert_eq!([queue.take(later), queue.take(later)], [Some("b"), None]);
        assert_eq!(queue.next_timer(), None);
    }
}
