//! Reads and changes a part of an encoded object, and leaves the rest as it is.

use std::collections::BTreeMap;

use hearth_store::Revision;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// One level of a JSON object, whose names have no escapes in them.
#[derive(Clone, Default, Deserialize)]
pub struct Members<'a>(#[serde(borrow)] BTreeMap<&'a str, &'a RawValue>);

impl<'a> Members<'a> {
    pub fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    /// `None` if the member is absent, null or no `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok().flatten()
    }

    /// The same, for a path such as `spec.host`.
    pub fn at<T: Deserialize<'a>>(&self, path: &str) -> Option<T> {
        match path.split_once('.') {
            Some((name, rest)) => self.get::<Self>(name)?.at(rest),
            None => self.get(path),
        }
    }

    /// The whole object, with this resource version in its `metadata`.
    pub fn with_version(&self, metadata: &Self, revision: Revision) -> serde_json::Result<Vec<u8>> {
        let version = to_raw_value(&revision.to_string())?;
        let mut metadata = metadata.0.clone();
        metadata.insert("resourceVersion", &version);
        let metadata = to_raw_value(&metadata)?;
        let mut object = self.0.clone();
        object.insert("metadata", &metadata);
        // Each member has two quotes, a colon, and a comma or a brace.
        let length = object.iter().map(|(name, value)| name.len() + value.get().len() + 4).sum::<usize>() + 1;
        let mut json = Vec::with_capacity(length);
        serde_json::to_writer(&mut json, &object).map(|()| json)
    }
}

/// Quicker than `to_string`, which goes through a formatter.
pub fn encode(value: &Value) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_version_is_set_and_members_are_found_by_path() {
        let mut object = json!({
            "data": {"metadata": "\"metadata\":{"},
            "metadata": {"name": "a", "resourceVersion": "1", "uid": null},
            "spec": {"host": "h\u{e9}\n", "metadata": {"resourceVersion": "2"}},
        });
        let json = object.to_string();
        let members = Members::of(json.as_bytes()).unwrap();
        assert_eq!(members.at::<String>("spec.host").unwrap(), "h\u{e9}\n");
        for absent in ["metadata.uid", "metadata.name.more", "status.host"] {
            assert!(members.at::<&RawValue>(absent).is_none());
        }
        let changed = members.with_version(&members.get("metadata").unwrap(), Revision(70)).unwrap();
        object["metadata"]["resourceVersion"] = "70".into();
        assert_eq!((changed.capacity(), &changed), (changed.len(), &object.to_string().into_bytes()));
    }
}
