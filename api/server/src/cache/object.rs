//! An object as the cache holds it: encoded once, with what selectors and the scheduler's guard need beside it.

use std::any::Any;
use std::fmt;
use std::sync::OnceLock;

use bytes::Bytes;
use hearth_store::Revision;
use hearth_types::host::Capacity;
use hearth_types::placement::Load;
use hearth_types::{Placement, Quantity, Volume};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::catalog::Resource;
use crate::error::{ApiError, Result};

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
        let parsed =
            stored.map_err(str::to_owned).and_then(|stored| match serde_json::from_slice::<Value>(stored) {
                Ok(value) if value["metadata"]["name"] == key.name() => Ok(value),
                Ok(_) => Err("it does not hold its own name".to_owned()),
                Err(error) => Err(error.to_string()),
            });
        let value = parsed.unwrap_or_else(|why| {
            tracing::error!("the stored {resource} {key} cannot be read: {why}");
            let metadata =
                json!({"name": key.name(), "namespace": key.namespace(), "annotations": {UNREADABLE: why}});
            json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": metadata})
        });
        Self::new(resource, key, revision, value)
    }

    pub(super) fn new(resource: &Resource, key: Key, revision: Revision, mut value: Value) -> Self {
        value["metadata"]["resourceVersion"] = revision.to_string().into();
        let text = |value: &Value| Box::from(value.as_str().unwrap_or_default());
        let labels = value["metadata"]["labels"].as_object().into_iter().flatten();
        let field = |path: &String| text(path.split('.').fold(&value, |value, step| &value[step]));
        let claim = || {
            let claim = Capacity::deserialize(&value["spec"]["claim"]).ok()?;
            Some(Box::new((value["spec"]["host"].as_str()?.to_owned(), Load::of(&claim))))
        };
        let home = || {
            let size = Quantity::deserialize(&value["spec"]["size"]).ok()?;
            Some(Box::new((value["status"]["host"].as_str()?.to_owned(), Load::of_volume(&size))))
        };
        Self {
            key,
            revision,
            is_deleting: !value["metadata"]["deletionTimestamp"].is_null(),
            is_readable: !value["metadata"]["uid"].is_null(),
            claim: resource.is::<Placement>().then(claim).or(resource.is::<Volume>().then(home)).flatten(),
            labels: labels.map(|(key, value)| (key.as_str().into(), text(value))).collect(),
            parsed: OnceLock::new(),
            fields: resource.selectable.iter().map(field).collect(),
            json: value.to_string().into_bytes().into_boxed_slice().into(),
        }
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
        let mut value = self.value();
        value["metadata"]["resourceVersion"] = revision.to_string().into();
        value.to_string().into()
    }
}
