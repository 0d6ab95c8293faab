//! The objects of one resource, and their recent changes.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use hearth_store::Revision;

use super::object::Object;
use crate::names::Key;

/// Past either bound the oldest changes go. A watch or a paged list that still needs them is told to start again.
const MAX_EVENTS: usize = 20_000;
const MAX_BYTES: usize = 32 << 20;

/// One object before and after one revision.
#[derive(Clone)]
pub struct Event {
    pub revision: Revision,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

impl Event {
    /// What keeping it costs: the newer object is counted with the next event, or is alive anyway.
    fn bytes(&self) -> usize {
        self.before.as_ref().map_or(0, |object| object.json.len())
    }
}

/// The history that was asked for is gone. It now starts after this revision.
#[derive(Debug, PartialEq, Eq)]
pub struct Expired(pub Revision);

#[derive(Default)]
pub struct Table {
    objects: BTreeMap<Key, Arc<Object>>,
    /// Every change after `floor`, oldest first.
    history: VecDeque<Event>,
    floor: Revision,
    history_bytes: usize,
    /// It has not changed since.
    pub changed_at: Revision,
    /// The objects on each Host.
    by_host: HashMap<String, BTreeSet<Key>>,
}

impl Table {
    /// As it is at `revision`. What happened before that is not known.
    pub fn load(objects: Vec<Arc<Object>>, revision: Revision) -> Self {
        let mut table = Self { floor: revision, changed_at: revision, ..Self::default() };
        for object in &objects {
            table.move_between_hosts(None, Some(object));
        }
        table.objects = objects.into_iter().map(|object| (object.key.clone(), object)).collect();
        table
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn objects(&self) -> impl ExactSizeIterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        self.objects
            .range(Key::new(namespace, "")..)
            .map(|(_, object)| object)
            .take_while(move |object| object.key.namespace() == namespace)
    }

    pub fn on_host<'a>(
        &'a self,
        host: &str,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let keys =
            self.by_host.get(host).into_iter().flat_map(move |keys| keys.range(Key::new(namespace, "")..));
        keys.take_while(move |key| key.namespace() == namespace).filter_map(|key| self.get(key))
    }

    fn move_between_hosts(&mut self, before: Option<&Object>, after: Option<&Object>) {
        if let Some(object) = before
            && let Some(host) = object.host()
            && let Some(keys) = self.by_host.get_mut(host)
        {
            keys.remove(&object.key);
            if keys.is_empty() {
                self.by_host.remove(host);
            }
        }
        if let Some(object) = after
            && let Some(host) = object.host()
        {
            self.by_host.entry(host.into()).or_default().insert(object.key.clone());
        }
    }

    /// Sets or removes an object, and returns what it replaced.
    pub fn change(
        &mut self,
        revision: Revision,
        key: Key,
        after: Option<Arc<Object>>,
    ) -> Option<Arc<Object>> {
        let before = match &after {
            Some(object) => self.objects.insert(key, object.clone()),
            None => self.objects.remove(&key),
        };
        self.move_between_hosts(before.as_deref(), after.as_deref());
        self.changed_at = revision;
        let event = Event { revision, before: before.clone(), after };
        self.history_bytes += event.bytes();
        self.history.push_back(event);
        while self.history.len() > MAX_EVENTS || self.history_bytes > MAX_BYTES {
            self.forget_oldest();
        }
        before
    }

    /// Drops the changes up to `revision`, which need not be one of them.
    pub fn forget_through(&mut self, revision: Revision) {
        while self.history.front().is_some_and(|event| event.revision <= revision) {
            self.forget_oldest();
        }
        self.history.shrink_to_fit();
    }

    fn forget_oldest(&mut self) {
        if let Some(event) = self.history.pop_front() {
            self.history_bytes -= event.bytes();
            self.floor = event.revision;
        }
    }

    pub fn events_after(
        &self,
        revision: Revision,
    ) -> Result<impl DoubleEndedIterator<Item = &Event>, Expired> {
        if revision < self.floor {
            return Err(Expired(self.floor));
        }
        Ok(self.history.range(self.history.partition_point(|event| event.revision <= revision)..))
    }

    /// The objects with such keys that matched at `revision`, in order.
    pub fn list_at(
        &self,
        revision: Revision,
        keys: (Bound<&Key>, Bound<&Key>),
        matches: impl Fn(&Object) -> bool,
        limit: usize,
    ) -> Result<Vec<&Object>, Expired> {
        // Newest first, so that each key is left with what it had before its first later change.
        let mut undone: BTreeMap<&Key, Option<&Arc<Object>>> = BTreeMap::new();
        for event in self.events_after(revision)?.rev() {
            if let Some(object) = event.before.as_ref().or(event.after.as_ref()) {
                undone.insert(&object.key, event.before.as_ref());
            }
        }
        let unchanged = self.objects.range::<Key, _>(keys).filter(|(key, _)| !undone.contains_key(key));
        let unchanged = unchanged.map(|(_, object)| &**object).filter(|object| matches(object));
        let restored = undone.range::<&Key, _>(keys).filter_map(|(_, object)| *object);
        let restored = restored.map(|object| &**object).filter(|object| matches(object));
        let mut objects = Vec::from_iter(unchanged.take(limit).chain(restored.take(limit)));
        if !undone.is_empty() {
            objects.sort_by(|a, b| a.key.cmp(&b.key));
        }
        objects.truncate(limit);
        Ok(objects)
    }
}
