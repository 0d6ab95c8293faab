//! The entries of `metadata.managedFields`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::Fields;

/// Of those that only update. Older ones are merged into one.
const MOST_UPDATERS: usize = 10;
const MERGED: &str = "ancient-changes";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    Apply,
    Update,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Manager {
    pub operation: Operation,
    #[serde(rename = "manager", default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    /// One that updates has an entry for each `apiVersion` that it uses.
    #[serde(skip)]
    pub updated_in: String,
}

#[derive(Clone)]
pub struct Entry {
    pub manager: Manager,
    /// When it last changed the object.
    pub time: Option<Time>,
    pub fields: Fields,
    /// `None` for that of this write.
    pub api_version: Option<String>,
}

#[derive(Clone, Default)]
pub struct Managers(pub Vec<Entry>);

impl Managers {
    /// `None` unless every entry is well formed.
    pub fn read(list: &Value) -> Option<Self> {
        let entry = |entry: &Value| {
            let fields = Fields {
                is_member: false,
                ..Fields::from_json(entry.get("fieldsV1").unwrap_or(&json!({})))?
            };
            (entry["fieldsType"] == "FieldsV1"
                && ["manager", "subresource"]
                    .iter()
                    .all(|name| entry[name].as_str().is_none_or(|name| name.len() <= 128)))
            .then_some(())?;
            // A year before 0 is written in a form that cannot be read again, and would spoil every list that has this object.
            let time = Time::deserialize(&entry["time"]).ok().filter(|time| time.0.as_second() >= 0);
            let api_version =
                entry["apiVersion"].as_str().filter(|version| version.len() <= 320).map(String::from);
            let mut manager = Manager::deserialize(entry).ok()?;
            if manager.operation == Operation::Update {
                manager.updated_in = api_version.clone().unwrap_or_default();
            }
            Some(Entry { manager, time, fields, api_version })
        };
        list.as_array()?.iter().map(entry).collect::<Option<_>>().map(Self)
    }

    pub fn entry(&mut self, manager: &Manager) -> &mut Entry {
        let index = self.0.iter().position(|entry| entry.manager == *manager).unwrap_or_else(|| {
            self.0.push(Entry {
                manager: manager.clone(),
                time: None,
                fields: Fields::default(),
                api_version: None,
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Whether each manager has the same fields in both.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let owned = |managers: &'_ Self| {
            let entries = managers.0.iter().filter(|entry| !entry.fields.is_empty());
            std::collections::BTreeMap::from_iter(
                entries.map(|entry| (entry.manager.clone(), entry.fields.clone())),
            )
        };
        owned(self) == owned(other)
    }

    /// `None` if nobody owns anything.
    pub fn into_json(mut self, api_version: &str) -> Option<Value> {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.sort();
        let first = self.0.partition_point(|entry| entry.manager.operation == Operation::Apply);
        if self.0.len() - first > MOST_UPDATERS {
            let merged = Manager {
                operation: Operation::Update,
                name: MERGED.into(),
                subresource: String::new(),
                updated_in: api_version.into(),
            };
            for old in Vec::from_iter(self.0.drain(first..=self.0.len() - MOST_UPDATERS)) {
                let entry = self.entry(&merged);
                entry.fields.add(&old.fields);
                entry.time = old.time;
            }
            self.sort();
        }
        let written = |Entry { manager, time, fields, api_version: own }: &Entry| {
            let mut entry = json!(manager);
            entry["apiVersion"] = own.as_deref().unwrap_or(api_version).into();
            entry["fieldsType"] = "FieldsV1".into();
            if let Some(time) = time {
                entry["time"] = json!(time);
            }
            entry["fieldsV1"] = fields.to_json();
            entry
        };
        (!self.0.is_empty()).then(|| self.0.iter().map(written).collect())
    }

    fn sort(&mut self) {
        self.0.sort_by_cached_key(|Entry { manager, time, .. }| {
            (manager.operation, time.as_ref().map(|time| time.0.as_second()), manager.clone())
        });
    }
}
