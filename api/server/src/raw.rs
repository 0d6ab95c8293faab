//! Reads and changes a part of an encoded object, and leaves the rest as it is.

use std::fmt;

use hearth_store::Revision;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

const VERSION: &str = "resourceVersion";
/// Most objects are smaller.
const USUAL_BYTES: usize = 1000;
const USUAL_MEMBERS: usize = 12;
/// The members of a whole object that an [`Outline`] looks into.
const PARTS: [&str; 3] = ["metadata", "spec", "status"];

/// One level of a JSON object, whose names have no escapes in them.
#[derive(Default)]
pub struct Members<'a>(Vec<(&'a str, &'a RawValue)>);

/// A whole object, with the members of its metadata, its spec and its status. Those are all found in one pass.
pub struct Outline<'a> {
    parts: Vec<(&'a str, Members<'a>)>,
    rest: Members<'a>,
}

/// It looks into the members with these names, which must be maps.
struct Outliner(&'static [&'static str]);

impl<'a> Visitor<'a> for Outliner {
    type Value = Outline<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Outline<'a>, A::Error> {
        let mut parts = Vec::new();
        let mut rest = Vec::with_capacity(USUAL_MEMBERS);
        while let Some(name) = map.next_key()? {
            if self.0.contains(&name) {
                parts.push((name, map.next_value()?));
            } else {
                rest.push((name, map.next_value()?));
            }
        }
        Ok(Outline { parts, rest: Members(rest) })
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(deserializer.deserialize_map(Outliner(&[]))?.rest)
    }
}

impl<'a> Outline<'a> {
    pub fn of(json: &'a str) -> serde_json::Result<Self> {
        let mut reader = serde_json::Deserializer::from_str(json);
        if let Ok(outline) = reader.deserialize_map(Outliner(&PARTS)) {
            return reader.end().map(|()| outline);
        }
        // The spec of a custom resource may be anything.
        let rest: Members<'a> = serde_json::from_str(json)?;
        let parts = PARTS.into_iter().filter_map(|name| Some((name, rest.get(name)?))).collect();
        Ok(Self { parts, rest })
    }

    /// One of [`PARTS`].
    pub fn part(&self, name: &str) -> Option<&Members<'a>> {
        self.parts.iter().rfind(|(known, _)| *known == name).map(|(_, members)| members)
    }

    /// As [`Members::at`].
    pub fn at<T: Deserialize<'a>>(&self, path: &str) -> Option<T> {
        match path.split_once('.') {
            Some((name, inner)) if PARTS.contains(&name) => self.part(name)?.at(inner),
            _ => self.rest.at(path),
        }
    }

    /// The values of several paths. Those in a row that start alike share the reading of that part.
    pub fn texts_at(&self, paths: &[String]) -> Box<[Box<str>]> {
        let mut parent: Option<(&str, Members<'a>)> = None;
        let mut texts = Vec::with_capacity(paths.len());
        for path in paths {
            let text = match path.split_once('.') {
                Some((name, inner)) if !PARTS.contains(&name) => {
                    parent.take_if(|(known, _)| *known != name);
                    let read = || (name, self.rest.get(name).unwrap_or_default());
                    parent.get_or_insert_with(read).1.at(inner)
                }
                _ => self.at(path),
            };
            texts.push(text.unwrap_or_default());
        }
        texts.into()
    }
}

impl<'a> Members<'a> {
    pub fn of(json: &'a [u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(known, _)| *known == name).map(|(_, value)| *value)
    }

    /// `None` if the member is absent, null or no `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok().flatten()
    }

    /// The same, for a path such as `spec.host`.
    pub fn at<T: Deserialize<'a>>(&self, path: &str) -> Option<T> {
        match path.split_once('.') {
            Some((name, rest)) => self.get::<Self>(name)?.at(rest),
            None => self.get(path),
        }
    }

    /// A whole object with another resource version. These must be the members of its `metadata`, as read from `json`.
    pub fn with_version(&self, json: &[u8], revision: Revision) -> Option<Vec<u8>> {
        let span = |value: &RawValue| {
            let start = value.get().as_ptr().addr().checked_sub(json.as_ptr().addr())?;
            Some(start..start + value.get().len())
        };
        let (replaced, text) = match self.raw(VERSION) {
            Some(old) => (span(old)?, format!(r#""{revision}""#)),
            // In the order of names, as all else is.
            None => {
                let (_, before) = self.0.iter().rfind(|(name, _)| *name < VERSION).or(self.0.last())?;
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
    fn an_outline_takes_any_spec_and_no_broken_json() {
        for spec in [json!(null), json!("text"), json!([1]), json!({"a\"b": 1}), json!({})] {
            let object =
                json!({"kind": "K", "metadata": {"name": "a"}, "spec": spec, "status": {"host": "h"}});
            let json = object.to_string();
            let outline = Outline::of(&json).unwrap();
            let found = ["kind", "metadata.name", "status.host", "spec.host"].map(|path| outline.at(path));
            assert_eq!(found, [Some("K"), Some("a"), Some("h"), None], "{spec}");
            assert!(Outline::of(&json[..json.len() - 1]).is_err());
            assert!(Outline::of(&format!("{json}}}")).is_err());
        }
    }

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
        let texts = Outline::of(&json).unwrap().texts_at(&paths);
        assert_eq!(*texts, ["h\u{e9}\n", "", "a", ""].map(Box::from));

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
