//! What the cache is told about the kinds that are built in. It keeps the objects of any other kind too.

use std::collections::HashMap;

use hearth_types::placement::Load;
use serde_json::Value;

use crate::names::Names;
use crate::raw::Outline;

/// Reads the Host that an object is on, and what it takes of that.
pub type ReadClaim = fn(&Outline<'_>) -> Option<(String, Load)>;

/// What is read out of each object of one kind as it comes in.
#[derive(Clone)]
pub struct Index {
    pub names: Names,
    pub api_version: String,
    /// Paths such as `spec.host`.
    pub fields: Vec<String>,
    pub claim: Option<ReadClaim>,
    /// Objects that are always there, and are not in the store.
    pub presets: fn() -> Vec<Value>,
    /// Another kind whose table has these objects too.
    pub also_listed_in: Option<Names>,
}

/// A value for each group and plural.
pub struct ByKind<T>(HashMap<Box<str>, HashMap<Box<str>, T>>);

impl<T> Default for ByKind<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> ByKind<T> {
    pub fn get(&self, group: &str, plural: &str) -> Option<&T> {
        self.0.get(group)?.get(plural)
    }

    pub fn get_or_insert_with(&mut self, group: &str, plural: &str, make: impl FnOnce() -> T) -> &mut T {
        self.0.entry(group.into()).or_default().entry(plural.into()).or_insert_with(make)
    }

    pub fn map<U>(self, convert: impl Fn(T) -> U) -> ByKind<U> {
        let of_group = |kinds: HashMap<Box<str>, T>| {
            kinds.into_iter().map(|(plural, value)| (plural, convert(value))).collect()
        };
        ByKind(self.0.into_iter().map(|(group, kinds)| (group, of_group(kinds))).collect())
    }

    pub fn of_group(&self, group: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0.get(group).into_iter().flat_map(HashMap::values)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(HashMap::values)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().flat_map(HashMap::values_mut)
    }
}
