//! Everything in the store at one revision, and the one step that moves it to the next.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hearth_store::{Revision, Snapshot};
use hearth_types::Placement;
use hearth_types::placement::Load;

use super::table::Table;
use super::{Key, Object};
use crate::catalog::{self, Resource};
use crate::layout::{Layout, Stored};

pub struct State {
    pub revision: Revision,
    tables: Vec<Table>,
    guards: HashMap<String, Revision>,
    /// The sum of the claims on each Host, derived from the Placements as they change.
    loads: HashMap<String, Load>,
    /// By namespace.
    pub zones: HashMap<String, u16>,
    /// The Placements on each Host.
    placed: HashMap<String, BTreeSet<Key>>,
}

impl State {
    pub fn from_snapshot(snapshot: Snapshot, layout: &Layout) -> Self {
        let tables = catalog::all().iter().map(|_| Table::default()).collect();
        let mut state = Self {
            revision: snapshot.revision,
            tables,
            guards: HashMap::new(),
            loads: HashMap::new(),
            placed: HashMap::new(),
            zones: HashMap::new(),
        };
        for resource in catalog::all() {
            for object in resource.fixed_objects() {
                let key = Key::new("", object["metadata"]["name"].as_str().unwrap_or_default());
                state.apply(
                    Revision(1),
                    Stored::Object(
                        resource,
                        key.clone(),
                        Some(Object::decode(resource, key, Revision(1), Ok(object.to_string().as_bytes()))),
                    ),
                );
            }
        }
        for entry in snapshot.entries {
            state.apply(entry.revision, layout.decode(&entry.key, entry.revision, Some(&entry.value)));
        }
        for table in &mut state.tables {
            table.start_history_at(snapshot.revision);
        }
        state
    }

    pub fn apply(&mut self, revision: Revision, stored: Stored) {
        match stored {
            Stored::Object(resource, key, object) => {
                let after = object.map(Arc::new);
                let before = self.tables[resource.index].change(revision, key.clone(), after.clone());
                if resource.is::<Placement>() {
                    self.move_placement(
                        key,
                        before.as_deref().and_then(Object::host),
                        after.as_deref().and_then(Object::host),
                    );
                }
                if let Some((host, load)) = before.as_ref().and_then(|object| object.claim.as_deref()) {
                    match self.load(host) - *load {
                        left if left == Load::default() => self.loads.remove(host),
                        left => self.loads.insert(host.clone(), left),
                    };
                }
                if let Some((host, load)) = after.as_ref().and_then(|object| object.claim.as_deref()) {
                    self.loads.insert(host.clone(), self.load(host) + *load);
                }
            }
            Stored::Guard { key, is_present: true } => drop(self.guards.insert(key, revision)),
            Stored::Guard { key, is_present: false } => drop(self.guards.remove(&key)),
            Stored::Zone { namespace, zone: Some(zone) } => drop(self.zones.insert(namespace, zone)),
            Stored::Zone { namespace, zone: None } => drop(self.zones.remove(&namespace)),
            Stored::Other => {}
        }
    }

    fn move_placement(&mut self, key: Key, from: Option<&str>, to: Option<&str>) {
        if let Some(host) = from
            && let Some(keys) = self.placed.get_mut(host)
            && keys.remove(&key)
            && keys.is_empty()
        {
            self.placed.remove(host);
        }
        if let Some(host) = to {
            self.placed.entry(host.into()).or_default().insert(key);
        }
    }

    pub fn placed_on<'a>(
        &'a self,
        host: &str,
        namespace: &'a str,
    ) -> impl Iterator<Item = Arc<Object>> + use<'a> {
        let keys =
            self.placed.get(host).into_iter().flat_map(move |keys| keys.range(Key::new(namespace, "")..));
        keys.take_while(move |key| key.namespace() == namespace)
            .filter_map(|key| self.get(catalog::of::<Placement>(), key))
    }

    pub fn forget_through(&mut self, revision: Revision) {
        self.tables.iter_mut().for_each(|table| table.forget_through(revision));
    }

    pub fn table(&self, resource: &Resource) -> &Table {
        &self.tables[resource.source().index]
    }

    pub fn get(&self, resource: &Resource, key: &Key) -> Option<Arc<Object>> {
        self.table(resource).get(key).cloned()
    }

    /// The revision that last wrote a guard key.
    pub fn guard(&self, key: &str) -> Option<Revision> {
        self.guards.get(key).copied()
    }

    pub fn load(&self, host: &str) -> Load {
        self.loads.get(host).copied().unwrap_or_default()
    }
}
