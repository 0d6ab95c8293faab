//! Reads and changes a part of an encoded object, and leaves the rest as it is.

use std::collections::BTreeMap;

use hearth_store::Revision;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

const VERSION: &str = "resourceVersion";
/// Most objects are smaller.
const USUAL_BYTES: usize = 1000;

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

    /// The values of several paths. Those in a row that start alike share the reading of that part.
    pub fn texts_at(&self, paths: &[String]) -> Box<[Box<str>]> {
        let mut parent: Option<(&str, Self)> = None;
        let mut texts = Vec::with_capacity(paths.len());
        for path in paths {
            let text = match path.split_once('.') {
                Some((name, rest)) => {
                    parent.take_if(|(known, _)| *known != name);
                    parent.get_or_insert_with(|| (name, self.get(name).unwrap_or_default())).1.at(rest)
                }
                None => self.get(path),
            };
            texts.push(text.unwrap_or_default());
        }
        texts.into()
    }

    /// A whole object with another resource version. These must be the members of its `metadata`, as read from `json`.
    pub fn with_version(&self, json: &[u8], revision: Revision) -> Option<Vec<u8>> {
        let span = |value: &RawValue| {
            let start = value.get().as_ptr().addr().checked_sub(json.as_ptr().addr())?;
            Some(start..start + value.get().len())
        };
        let (replaced, text) = match self.0.get(VERSION) {
            Some(old) => (span(old)?, format!(r#""{revision}""#)),
            // In the order of names, as all else is.
            None => {
                let (_, before) = self.0.range(..VERSION).next_back().or(self.0.last_key_value())?;
                let end = span(before)?.end;
                (end..end, format!(r#","{VERSION}":"{revision}""#))
            }
        };
        Some([json.get(..replaced.start)?, text.as_bytes(), json.get(replaced.end..)?].concat())
    }
}

/// Quicker than `to_string`, which goes through a formatter.
pub fn encode(value: &Value) -> Vec<u8> {
    let mut json = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut json, value).map(|()| json).unwrap_or_default()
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
        let paths = ["spec.host", "spec.absent", "metadata.name", "kind"].map(String::from);
        assert_eq!(*members.texts_at(&paths), ["h\u{e9}\n", "", "a", ""].map(Box::from));

        let with_version = |json: &str| {
            let metadata: Members<'_> = Members::of(json.as_bytes()).unwrap().get("metadata").unwrap();
            metadata.with_version(json.as_bytes(), Revision(70)).unwrap()
        };
        object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
        let unversioned = object.to_string();
        object["metadata"]["resourceVersion"] = "70".into();
        for changed in [with_version(&json), with_version(&unversioned)] {
            assert_eq!((changed.capacity(), &changed), (changed.len(), &object.to_string().into_bytes()));
        }
    }
}
