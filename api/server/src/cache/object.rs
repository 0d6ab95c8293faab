//! An object as the cache holds it: encoded once, with what selectors and the scheduler's guard need beside it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use bytes::Bytes;
use hearth_store::Revision;
use hearth_types::placement::Load;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::kinds::Index;
use crate::error::{ApiError, Result};
use crate::names::Key;
use crate::raw::{Members, Outline};

/// On the stand-in for a stored object that cannot be read: why not.
const UNREADABLE: &str = "hearth.dev/unreadable";

pub struct Object {
    pub key: Key,
    pub revision: Revision,
    /// What clients are sent. Unlike the stored form, it has a `resourceVersion`.
    pub json: Bytes,
    pub is_deleting: bool,
    /// False for the stand-in of a stored object that cannot be read.
    pub is_readable: bool,
    /// The table of another kind has it too.
    pub is_listed_twice: bool,
    /// For one that is on a Host: that Host, and what it takes of it.
    pub claim: Option<Box<(String, Load)>>,
    labels: Box<[(Box<str>, Box<str>)]>,
    fields: Box<[Box<str>]>,
    parsed: OnceLock<Option<Box<dyn Any + Send + Sync>>>,
}

impl Object {
    /// An object that cannot be read becomes a stand-in with only its name, so that it shows and can be deleted.
    pub fn decode(index: Option<&Index>, key: Key, revision: Revision, stored: Result<&[u8], &str>) -> Self {
        let read = |json: &[u8]| Self::read(index, &key, revision, json);
        stored.map_err(str::to_owned).and_then(read).unwrap_or_else(|why| {
            let kind = index.map_or("object", |index| &index.names.kind);
            tracing::error!("the stored {kind} {key} cannot be read: {why}");
            let metadata =
                json!({"name": key.name(), "namespace": key.namespace(), "annotations": {UNREADABLE: why}, "resourceVersion": revision.to_string()});
            let json = json!({"apiVersion": index.map(|index| &index.api_version), "kind": kind, "metadata": metadata});
            Self {
                key,
                revision,
                json: json.to_string().into(),
                is_deleting: false,
                is_readable: false,
                is_listed_twice: index.is_some_and(|index| index.also_listed_in.is_some()),
                claim: None,
                labels: Box::default(),
                fields: Box::default(),
                parsed: OnceLock::new(),
            }
        })
    }

    fn read(index: Option<&Index>, key: &Key, revision: Revision, json: &[u8]) -> Result<Self, String> {
        let why = |error: serde_json::Error| error.to_string();
        // An event of a watch is one line, even if someone has edited the store by hand.
        if memchr::memchr(b'\n', json).is_some() {
            let compact = serde_json::from_slice::<Value>(json).map_err(why)?.to_string();
            return Self::read(index, key, revision, compact.as_bytes());
        }
        let text = str::from_utf8(json).map_err(|error| error.to_string())?;
        let object = Outline::of(text).map_err(why)?;
        let metadata = object.part("metadata").ok_or("it does not hold its own name")?;
        if metadata.get::<String>("name").as_deref() != Some(key.name()) {
            return Err("it does not hold its own name".into());
        }
        Ok(Self {
            key: key.clone(),
            revision,
            json: metadata.with_version(json, revision).ok_or("it has no metadata")?.into(),
            is_deleting: metadata.get::<IgnoredAny>("deletionTimestamp").is_some(),
            is_readable: metadata.get::<IgnoredAny>("uid").is_some(),
            is_listed_twice: index.is_some_and(|index| index.also_listed_in.is_some()),
            claim: index.and_then(|index| index.claim?(&object)).map(Box::new),
            labels: metadata.get::<BTreeMap<_, _>>("labels").into_iter().flatten().collect(),
            fields: index.map(|index| object.texts_at(&index.fields)).unwrap_or_default(),
            parsed: OnceLock::new(),
        })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(known, _)| **known == *key).map(|(_, value)| &**value)
    }

    /// The value of one of [`Index::fields`].
    pub fn field(&self, index: usize) -> &str {
        self.fields.get(index).map_or("", |field| field)
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    pub fn typed<K: DeserializeOwned>(&self) -> Result<K> {
        serde_json::from_slice(&self.json).map_err(|error| {
            ApiError::internal(format_args!("the stored {} cannot be read: {error}", self.key))
        })
    }

    /// Read once and kept, for the few kinds that every request consults. Each kind has one such type.
    pub fn parsed<T: DeserializeOwned + Any + Send + Sync>(&self) -> Option<&T> {
        self.parsed.get_or_init(|| Some(Box::new(self.typed::<T>().ok()?))).as_ref()?.downcast_ref()
    }

    /// The Host that it is on.
    pub fn host(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| claim.0.as_str())
    }

    /// Its JSON, as of a later revision at which it went away.
    pub fn json_at(&self, revision: Revision) -> Bytes {
        let metadata = Members::of(&self.json).ok().and_then(|object| object.get::<Members<'_>>("metadata"));
        let changed = metadata.and_then(|metadata| metadata.with_version(&self.json, revision));
        changed.map_or_else(|| self.json.clone(), Bytes::from)
    }
}
