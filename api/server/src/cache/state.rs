//! Everything in the store at one revision, and the one step that moves it to the next.

use std::collections::HashMap;
use std::sync::Arc;

use hearth_store::{Entry, Revision, Store, StoreError};
use hearth_types::placement::Load;

use super::kinds::{ByKind, Index};
use super::object::Object;
use super::table::Table;
use crate::layout::{Layout, Stored};
use crate::names::{Key, Names};

/// That of the objects which are not in the store.
const PRESET: Revision = Revision(1);
const LEAST_ENTRIES_FOR_A_THREAD: usize = 1024;

/// A change in the store, with its object decoded.
pub enum Change<'a> {
    Object { group: &'a str, plural: &'a str, key: Key, after: Option<Arc<Object>> },
    Other(Stored<'a>),
}

impl<'a> Change<'a> {
    /// There is one for each table that has the object.
    pub fn decode(indexes: &'a ByKind<Index>, revision: Revision, stored: Stored<'a>) -> Vec<Self> {
        let Stored::Object { group, plural, key, json } = stored else { return vec![Self::Other(stored)] };
        let index = indexes.get(group, plural);
        let after = json.map(|json| {
            Arc::new(Object::decode(index, key.clone(), revision, json.as_deref().map_err(|why| *why)))
        });
        let mut changes = Vec::new();
        if let Some(other) = index.and_then(|index| index.also_listed_in.as_ref()) {
            changes.push(Self::Object {
                group: &other.group,
                plural: &other.plural,
                key: key.clone(),
                after: after.clone(),
            });
        }
        changes.push(Self::Object { group, plural, key, after });
        changes
    }
}

fn decode_side_by_side<'a>(
    entries: &'a [Entry],
    layout: &Layout,
    indexes: &'a ByKind<Index>,
    cores: usize,
) -> Vec<(Revision, Change<'a>)> {
    let decode = |entries: &'a [Entry]| {
        let mut changes = Vec::with_capacity(entries.len());
        for entry in entries {
            let stored = layout.decode(&entry.key, Some(&entry.value));
            changes.extend(
                Change::decode(indexes, entry.revision, stored)
                    .into_iter()
                    .map(|change| (entry.revision, change)),
            );
        }
        changes
    };
    let mut shares = entries.chunks(entries.len().div_ceil(cores).max(LEAST_ENTRIES_FOR_A_THREAD));
    let own_share = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let helpers = Vec::from_iter(shares.map(|share| scope.spawn(move || decode(share))));
        let mut changes = decode(own_share);
        for helper in helpers {
            changes.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        changes
    })
}

#[derive(Default)]
pub struct State {
    pub revision: Revision,
    tables: ByKind<Table>,
    /// For a kind that has had no object since this was loaded.
    empty: Table,
    guards: HashMap<String, Revision>,
    /// The sum of the claims on each Host.
    loads: HashMap<String, Load>,
    /// By namespace.
    pub zones: HashMap<String, u16>,
}

impl State {
    pub async fn load_from(
        store: &dyn Store,
        layout: &Layout,
        indexes: &ByKind<Index>,
    ) -> Result<Self, StoreError> {
        let mut state = Self::default();
        let mut loaded: ByKind<Vec<Arc<Object>>> = ByKind::default();
        for index in indexes.values() {
            for preset in (index.presets)() {
                let key = Key::new("", preset["metadata"]["name"].as_str().unwrap_or_default());
                let object = Object::decode(Some(index), key, PRESET, Ok(preset.to_string().as_bytes()));
                loaded
                    .get_or_insert_with(&index.names.group, &index.names.plural, Vec::new)
                    .push(object.into());
            }
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut take = |piece: Vec<Entry>| {
            for (revision, change) in decode_side_by_side(&piece, layout, indexes, cores) {
                if let Change::Object { group, plural, after: Some(object), .. } = change {
                    state.move_claim(None, Some(&object));
                    loaded.get_or_insert_with(group, plural, Vec::new).push(object);
                } else {
                    state.apply(revision, change);
                }
            }
        };
        let revision = store.scan(&mut take).await?;
        state.revision = revision;
        state.tables = loaded.map(|objects| Table::load(objects, revision));
        state.empty = Table::load(Vec::new(), revision);
        Ok(state)
    }

    pub fn apply(&mut self, revision: Revision, change: Change<'_>) {
        match change {
            Change::Object { group, plural, key, after } => {
                let new = || Table::load(Vec::new(), self.empty.changed_at);
                let table = self.tables.get_or_insert_with(group, plural, new);
                let before = table.change(revision, key, after.clone());
                self.move_claim(before.as_deref(), after.as_deref());
            }
            Change::Other(Stored::Guard { key, is_present: true }) => {
                self.guards.insert(key, revision);
            }
            Change::Other(Stored::Guard { key, is_present: false }) => {
                self.guards.remove(&key);
            }
            Change::Other(Stored::Zone { namespace, zone: Some(zone) }) => {
                self.zones.insert(namespace, zone);
            }
            Change::Other(Stored::Zone { namespace, zone: None }) => {
                self.zones.remove(&namespace);
            }
            Change::Other(Stored::Object { .. } | Stored::Other) => {}
        }
    }

    fn move_claim(&mut self, before: Option<&Object>, after: Option<&Object>) {
        if let Some((host, load)) = before.and_then(|object| object.claim.as_deref()) {
            match self.load(host) - *load {
                left if left == Load::default() => self.loads.remove(host),
                left => self.loads.insert(host.clone(), left),
            };
        }
        if let Some((host, load)) = after.and_then(|object| object.claim.as_deref()) {
            self.loads.insert(host.clone(), self.load(host) + *load);
        }
    }

    pub fn forget_through(&mut self, revision: Revision) {
        for table in self.tables.values_mut() {
            table.forget_through(revision);
        }
    }

    pub fn table(&self, kind: &Names) -> &Table {
        self.table_named(&kind.group, &kind.plural)
    }

    pub(super) fn table_named(&self, group: &str, plural: &str) -> &Table {
        self.tables.get(group, plural).unwrap_or(&self.empty)
    }

    /// Also those of kinds that this server does not know.
    pub fn tables_of_group(&self, group: &str) -> impl Iterator<Item = &Table> + use<'_> {
        self.tables.of_group(group)
    }

    pub fn get(&self, kind: &Names, key: &Key) -> Option<Arc<Object>> {
        self.table(kind).get(key).cloned()
    }

    /// The revision that last wrote a guard key.
    pub fn guard(&self, key: &str) -> Option<Revision> {
        self.guards.get(key).copied()
    }

    pub fn load(&self, host: &str) -> Load {
        self.loads.get(host).copied().unwrap_or_default()
    }
}
