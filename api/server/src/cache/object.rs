//! An object as the cache holds it: encoded once, with what selectors and the scheduler's guard need beside it.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use bytes::Bytes;
use hearth_store::Revision;
use hearth_types::placement::Load;
use hearth_types::{Placement, Volume};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::catalog::Resource;
use crate::error::{ApiError, Result};
use crate::wire::raw::Members;

/// On the stand-in for a stored object that cannot be read: why not.
const UNREADABLE: &str = "hearth.dev/unreadable";

/// `NAMESPACE/NAME`, with an empty namespace for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Box<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Object {
    pub key: Key,
    pub revision: Revision,
    /// What clients are sent. Unlike the stored form, it has a `resourceVersion`.
    pub json: Bytes,
    pub is_deleting: bool,
    /// False for the stand-in of a stored object that cannot be read.
    pub is_readable: bool,
    /// For a Placement or a Volume: its Host, and what it takes of it.
    pub claim: Option<Box<(String, Load)>>,
    labels: Box<[(Box<str>, Box<str>)]>,
    fields: Box<[Box<str>]>,
    parsed: OnceLock<Option<Box<dyn Any + Send + Sync>>>,
}

impl Object {
    /// An object that cannot be read becomes a stand-in with only its name, so that it shows and can be deleted.
    pub fn decode(resource: &Resource, key: Key, revision: Revision, stored: Result<&[u8], &str>) -> Self {
        let read = |json: &[u8]| Self::read(resource, &key, revision, json);
        stored.map_err(str::to_owned).and_then(read).unwrap_or_else(|why| {
            tracing::error!("the stored {resource} {key} cannot be read: {why}");
            let metadata =
                json!({"name": key.name(), "namespace": key.namespace(), "annotations": {UNREADABLE: why}, "resourceVersion": revision.to_string()});
            let json = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata});
            Self {
                key,
                revision,
                json: json.to_string().into(),
                is_deleting: false,
                is_readable: false,
                claim: None,
                labels: Box::default(),
                fields: resource.selectable.iter().map(|_| Box::default()).collect(),
                parsed: OnceLock::new(),
            }
        })
    }

    fn read(resource: &Resource, key: &Key, revision: Revision, json: &[u8]) -> Result<Self, String> {
        let why = |error: serde_json::Error| error.to_string();
        // An event of a watch is one line, even if someone has edited the store by hand.
        if json.contains(&b'\n') {
            let compact = serde_json::from_slice::<Value>(json).map_err(why)?.to_string();
            return Self::read(resource, key, revision, compact.as_bytes());
        }
        let object = Members::of(json).map_err(why)?;
        let metadata: Members<'_> = object.get("metadata").unwrap_or_default();
        if metadata.get::<String>("name").as_deref() != Some(key.name()) {
            return Err("it does not hold its own name".into());
        }
        let claim = || {
            let spec: Members<'_> = object.get("spec")?;
            Some(Box::new((spec.get("host")?, Load::of(&spec.get("claim")?))))
        };
        let home = || Some(Box::new((object.at("status.host")?, Load::of_volume(&object.at("spec.size")?))));
        Ok(Self {
            key: key.clone(),
            revision,
            json: object.with_version(&metadata, revision).map_err(why)?.into(),
            is_deleting: metadata.get::<IgnoredAny>("deletionTimestamp").is_some(),
            is_readable: metadata.get::<IgnoredAny>("uid").is_some(),
            claim: resource.is::<Placement>().then(claim).or(resource.is::<Volume>().then(home)).flatten(),
            labels: metadata.get::<BTreeMap<_, _>>("labels").into_iter().flatten().collect(),
            fields: resource.selectable.iter().map(|path| object.at(path).unwrap_or_default()).collect(),
            parsed: OnceLock::new(),
        })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(known, _)| **known == *key).map(|(_, value)| &**value)
    }

    /// The value of one of [`Resource::selectable`].
    pub fn field(&self, index: usize) -> &str {
        &self.fields[index]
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

    /// The Host of a Placement or a Volume.
    pub fn host(&self) -> Option<&str> {
        self.claim.as_ref().map(|claim| claim.0.as_str())
    }

    /// Its JSON, as of a later revision at which it went away.
    pub fn json_at(&self, revision: Revision) -> Bytes {
        let changed = Members::of(&self.json)
            .and_then(|object| object.with_version(&object.get("metadata").unwrap_or_default(), revision));
        changed.map_or_else(|_| self.json.clone(), Bytes::from)
    }
}
