//! Everything in the store at one revision, and the one step that moves it to the next.

use std::collections::HashMap;
use std::sync::Arc;

use hearth_store::{Revision, Snapshot};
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
}

impl State {
    pub fn from_snapshot(snapshot: Snapshot, layout: &Layout) -> Self {
        let tables = catalog::all().iter().map(|_| Table::default()).collect();
        let mut state =
            Self { revision: snapshot.revision, tables, guards: HashMap::new(), loads: HashMap::new() };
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
                let before = self.tables[resource.index].change(revision, key, after.clone());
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
            Stored::Other => {}
        }
    }

    pub fn forget_through(&mut self, revision: Revision) {
        self.tables.iter_mut().for_each(|table| table.forget_through(revision));
    }

    pub fn table(&self, resource: &Resource) -> &Table {
        &self.tables[resource.index]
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
