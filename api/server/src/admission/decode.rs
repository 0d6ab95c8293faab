//! Reads JSON into a kind's type, and keeps the path of everything that does not fit.

use hearth_types::validation::Problem;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::reader::{self, FieldPath, Step};

/// Maps of text, in which `key:` with no value means the empty string.
const TEXT_MAPS: [&str; 5] = ["annotations", "labels", "data", "stringData", "binaryData"];
const MOST_UNKNOWN_FIELDS: usize = 50;
const MOST_CHARS: usize = 300;

pub struct Decoded<K> {
    /// The object, or the first misfit.
    pub typed: Result<K, Problem>,
    /// The fields that the type does not have, and that this write sets.
    pub unknown_fields: Vec<String>,
    /// Those that the type does not have, and that are as the stored object has them.
    pub inherited: Vec<FieldPath>,
}

pub fn typed<K: DeserializeOwned>(object: &mut Value, stored: Option<&Value>) -> Decoded<K> {
    drop_nulls(object);
    let object = &*object;
    let mut unknown_fields = Vec::new();
    let mut inherited = Vec::new();
    let typed = reader::read(object, &mut |field| {
        if matches!(&field.0[..], [Step::Key(key)] if key == "apiVersion" || key == "kind") {
            return;
        }
        if stored.and_then(|stored| field.find(stored)).is_some_and(|kept| Some(kept) == field.find(object)) {
            inherited.push(field);
        } else if unknown_fields.len() < MOST_UNKNOWN_FIELDS {
            unknown_fields.push(field.to_string().chars().take(MOST_CHARS).collect());
        }
    });
    Decoded { typed, unknown_fields, inherited }
}

impl FieldPath {
    pub fn find<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |value, step| match step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        })
    }

    /// Gives `to` this field of `from`, with the maps above it that were left out for being empty.
    pub fn copy(&self, from: &Value, to: &mut Value) {
        let place = self.0.iter().try_fold(to, |value, step| match step {
            Step::Key(key) if value.is_object() || value.is_null() => Some(&mut value[key]),
            Step::Key(_) => None,
            Step::Index(index) => value.get_mut(index),
        });
        if let (Some(place), Some(value)) = (place, self.find(from)) {
            *place = value.clone();
        }
    }
}

/// In YAML a key with nothing after it is null, and means that the field is not set.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|name, value| {
            if let Some(texts) = value.as_object_mut().filter(|_| TEXT_MAPS.contains(&name.as_str())) {
                for text in texts.values_mut().filter(|text| text.is_null()) {
                    *text = "".into();
                }
            }
            drop_nulls(value);
            !value.is_null()
        }),
        _ => {}
    }
}
