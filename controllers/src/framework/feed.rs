//! Puts what a watch reads into an index, and tells those who listen.

use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_client::{Guarded, Undecodable};
use hearth_manifests::LAST_APPLIED;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::index::{Index, Indexed, State, version_of};
use super::key::Key;
use super::list_watch::Sink;

/// It runs in the watch's own task, after the index has changed, and must not wait.
pub type Listener<K> = Box<dyn Fn(&Change<Arc<K>>) + Send>;
/// The same, for each object that a change touches.
pub type ObjectListener<K> = Box<dyn Fn(&K) + Send>;
/// The same for all kinds, and also for objects that do not decode. It is told the kind's ID.
pub type MetadataListener = Box<dyn Fn(&str, &Change<&ObjectMeta>) + Send + Sync>;

pub struct Feed<K> {
    pub id: String,
    pub index: Arc<Index<K>>,
    pub listeners: Vec<Listener<K>>,
    pub object_listeners: Vec<ObjectListener<K>>,
    pub metadata_listeners: Arc<[MetadataListener]>,
    listed: State<K>,
}

impl<K: Indexed> Feed<K> {
    pub fn new(id: String) -> Self {
        Self {
            id,
            index: Arc::default(),
            listeners: Vec::new(),
            object_listeners: Vec::new(),
            metadata_listeners: Arc::default(),
            listed: State::default(),
        }
    }

    fn tell(&self, change: &Change<Arc<K>>) {
        for listener in &self.listeners {
            listener(change);
        }
        match change {
            Change::Reset(objects) => objects.iter().for_each(|object| self.tell_of(object)),
            Change::Put(object) | Change::Gone(object) => self.tell_of(object),
        }
    }

    fn tell_of(&self, object: &K) {
        for listener in &self.object_listeners {
            listener(object);
        }
    }

    fn tell_metadata(&self, change: &Change<&ObjectMeta>) {
        for listener in self.metadata_listeners.iter() {
            listener(&self.id, change);
        }
    }

    fn decode(&self, json: &str) -> Result<Arc<K>, Option<Box<Undecodable>>> {
        let decoded = serde_json::from_str::<Guarded<K>>(json).map_err(|_| None)?.0;
        let mut object = decoded.inspect_err(|bad| {
            tracing::warn!("skipping {:?} in {}: {}", Key::of(&bad.metadata), self.id, bad.why)
        })?;
        // No controller reads these, and they can be most of an object.
        let meta = object.meta_mut();
        meta.managed_fields = None;
        if let Some(annotations) = &mut meta.annotations {
            annotations.remove(LAST_APPLIED);
        }
        Ok(Arc::new(object))
    }

    fn advance_to(&self, meta: &ObjectMeta) -> Option<u64> {
        version_of(meta).inspect(|version| self.index.advance_to(*version))
    }
}

impl<K: Indexed> Sink for Feed<K> {
    fn begin_list(&mut self) {
        self.listed = State::default();
    }

    fn add_listed(&mut self, json: &str) {
        match self.decode(json) {
            Ok(object) => drop(self.listed.put(object)),
            Err(bad) => self.listed.unreadable.extend(bad.map(|bad| (Key::of(&bad.metadata), bad.metadata))),
        }
    }

    fn end_list(&mut self, version: u64) {
        let listed = std::mem::take(&mut self.listed);
        let objects: Vec<Arc<K>> = listed.objects.values().cloned().collect();
        let unreadable: Vec<ObjectMeta> = listed.unreadable.values().cloned().collect();
        let earlier = self.index.change(|state| std::mem::replace(state, listed));
        for object in earlier.objects.values() {
            self.tell_of(object);
        }
        self.tell_metadata(&Change::Reset(
            objects.iter().map(|object| object.meta()).chain(&unreadable).collect(),
        ));
        self.tell(&Change::Reset(objects));
        self.index.advance_to(version);
    }

    fn put(&mut self, json: &str) -> Option<u64> {
        match self.decode(json) {
            Ok(object) => {
                let earlier = self.index.change(|state| state.put(object.clone()));
                // Its owner, whom a label names, may have lost it.
                if let Some(earlier) = earlier.filter(|earlier| earlier.meta().labels != object.meta().labels)
                {
                    self.tell_of(&earlier);
                }
                self.tell(&Change::Put(object.clone()));
                self.tell_metadata(&Change::Put(object.meta()));
                self.advance_to(object.meta())
            }
            Err(bad) => {
                let meta = bad?.metadata;
                self.index.change(|state| state.unreadable.insert(Key::of(&meta), meta.clone()));
                self.tell_metadata(&Change::Put(&meta));
                self.advance_to(&meta)
            }
        }
    }

    fn remove(&mut self, json: &str) -> Option<u64> {
        let meta = serde_json::from_str::<Undecodable>(json).ok()?.metadata;
        if let Some(object) = self.index.change(|state| state.remove(&Key::of(&meta))) {
            self.tell(&Change::Gone(object));
        }
        self.tell_metadata(&Change::Gone(&meta));
        self.advance_to(&meta)
    }
}
