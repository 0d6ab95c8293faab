//! The kinds that are served. Routing, discovery, OpenAPI and Tables all read this one list.
//!
//! Those that users define are derived from the cache's state, so each takes effect at its own revision.

mod column;
pub mod namespaces;
mod resource;
mod strategy;

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_store::Revision;
use parking_lot::Mutex;

pub use self::column::Column;
pub use self::resource::{
    Audited, Conversion, ConversionWebhook, Definition, Nature, Resource, Rights, Scale, Scope, Style,
};
pub use self::strategy::{Change, NodeRequest, NodeVerdict, Settings, Strategy, Turn, Write};
use crate::cache::{Index, Object, State};
use crate::names::{Key, Names};

/// The kind whose objects define other kinds, and what reads one of those.
pub struct Definer {
    pub kind: Names,
    pub read: fn(&Object) -> Vec<Resource>,
}

#[derive(Default)]
struct Defined {
    /// That of the table of definitions.
    revision: Option<Revision>,
    /// With the revision of each definition.
    resources: BTreeMap<Key, (Revision, Vec<Arc<Resource>>)>,
}

pub struct Registry {
    built_in: Vec<Arc<Resource>>,
    definer: Definer,
    defined: Mutex<Defined>,
}

impl Registry {
    pub fn new(built_in: Vec<Resource>, definer: Definer) -> Self {
        Self { built_in: built_in.into_iter().map(Arc::new).collect(), definer, defined: Mutex::default() }
    }

    pub fn built_in(&self) -> &[Arc<Resource>] {
        &self.built_in
    }

    /// Any other may have been defined through another server a moment ago.
    pub fn is_built_in(&self, group: &str) -> bool {
        self.built_in.iter().any(|resource| resource.group == group)
    }

    pub fn find_built_in(&self, kind: &Names) -> Option<Arc<Resource>> {
        self.built_in.iter().find(|resource| resource.names == *kind).cloned()
    }

    pub fn indexes(&self) -> Vec<Index> {
        let mut indexes = Vec::from_iter(self.built_in.iter().filter_map(|resource| resource.index()));
        for resource in &self.built_in {
            if let Some((shown, _)) = &resource.also_lists
                && let Some(index) = indexes.iter_mut().find(|index| index.names == shown.names)
            {
                index.also_listed_in = Some(resource.names.clone());
            }
        }
        indexes
    }

    pub fn find(&self, state: &State, group: &str, version: &str, plural: &str) -> Option<Arc<Resource>> {
        let is_it = |resource: &&Arc<Resource>| {
            resource.plural == plural && resource.group == group && resource.version == version
        };
        if let Some(resource) = self.built_in.iter().find(is_it) {
            return Some(resource.clone());
        }
        let defined = self.defined(state);
        let (_, versions) = defined.resources.get(&Key::new("", &format!("{plural}.{group}")))?;
        versions.iter().find(is_it).cloned()
    }

    /// Each served version of each kind. The built-in ones come first.
    pub fn all(&self, state: &State) -> Vec<Arc<Resource>> {
        let defined = self.defined(state);
        self.built_in
            .iter()
            .chain(defined.resources.values().flat_map(|(_, versions)| versions))
            .cloned()
            .collect()
    }

    fn defined(&self, state: &State) -> parking_lot::MutexGuard<'_, Defined> {
        let definitions = state.table(&self.definer.kind);
        let mut defined = self.defined.lock();
        if defined.revision != Some(definitions.changed_at) {
            let mut earlier = std::mem::take(&mut defined.resources);
            for object in definitions.objects() {
                let read =
                    || (object.revision, (self.definer.read)(object).into_iter().map(Arc::new).collect());
                let kept = earlier.remove(&object.key).filter(|(revision, _)| *revision == object.revision);
                defined.resources.insert(object.key.clone(), kept.unwrap_or_else(read));
            }
            defined.revision = Some(definitions.changed_at);
        }
        defined
    }
}
