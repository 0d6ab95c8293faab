//! Reads JSON in one pass, and notes the keys that a map has twice, which `serde_json` drops without a word.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Budget;
use super::duplicate::{Duplicate, MOST_DUPLICATES, Place};
use super::{Contents, ManifestError, depth};
use crate::limits;

/// A JSON value, in which the last of two equal keys has won.
pub struct Json {
    pub value: Value,
    /// The paths of those keys.
    pub duplicates: Vec<String>,
}

impl Json {
    /// All of `bytes` must be one value.
    pub fn parse(bytes: &[u8], budget: &Budget) -> serde_json::Result<Self> {
        let mut deserializer = serde_json::Deserializer::from_slice(bytes);
        let mut duplicates = Vec::new();
        let value = Node { place: Place::Top, duplicates: Some(&mut duplicates), budget }
            .deserialize(&mut deserializer)?;
        deserializer.end().map(|()| Self { value, duplicates })
    }
}

/// The documents of a file of JSON objects, which may follow each other with no `---`. `None` if it may yet be YAML.
pub(super) fn documents(text: &str, budget: &Budget) -> Result<Option<Contents>, ManifestError> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut contents = Contents::default();
    let mut line = 1;
    let mut counted = 0;
    loop {
        let rest = text[stream.byte_offset()..].trim_start();
        let start = text.len() - rest.len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        if is_comment(rest.as_bytes()) {
            return Err(comment_at(line));
        }
        if contents.values.is_empty() && !rest.starts_with('{') {
            return Ok(None);
        }
        let Json { value, duplicates } = match stream.next() {
            None => return Ok(Some(contents)),
            Some(Ok(raw)) => match Json::parse(raw.get().as_bytes(), budget) {
                Ok(json) => json,
                Err(_) => {
                    budget.spend(0).map_err(|exhausted| ManifestError::new(line, exhausted.to_string()))?;
                    return Ok(None);
                }
            },
            // YAML might take the comment for a part of the next key.
            Some(Err(error)) if stopped_at_comment(text, &error) => return Err(comment_at(error.line())),
            Some(Err(_)) => return Ok(None),
        };
        if depth(&value) > limits::NESTING {
            return Ok(None);
        }
        if let Some(path) = duplicates.into_iter().next() {
            contents.duplicates.push(Duplicate { line: line + lines_before_duplicate(rest), path });
        }
        contents.values.push((line, value));
    }
}

fn is_comment(rest: &[u8]) -> bool {
    rest.starts_with(b"//") || rest.starts_with(b"/*")
}

fn stopped_at_comment(text: &str, error: &serde_json::Error) -> bool {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    line.as_bytes().get(error.column().saturating_sub(1)..).is_some_and(is_comment)
}

fn comment_at(line: usize) -> ManifestError {
    ManifestError::new(line, "JSON has no comments; remove this one, or write the file as YAML")
}

/// Only an error of the parser has a position, so this reads the document again and fails at the key.
fn lines_before_duplicate(document: &str) -> usize {
    let node = Node { place: Place::Top, duplicates: None, budget: &Budget::new(usize::MAX) };
    let result = node.deserialize(&mut serde_json::Deserializer::from_str(document));
    result.err().map_or(0, |error| error.line().saturating_sub(1))
}

struct Node<'a> {
    place: Place<'a>,
    /// Without this list, a duplicate is an error.
    duplicates: Option<&'a mut Vec<String>>,
    budget: &'a Budget,
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.budget.add_value().map_err(de::Error::custom)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        loop {
            let place = Place::Item(&self.place, items.len());
            match list.next_element_seed(Node {
                place,
                duplicates: self.duplicates.as_deref_mut(),
                budget: self.budget,
            })? {
                Some(item) => items.push(item),
                None => return Ok(Value::Array(items)),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            self.budget.add_key(fields.len()).map_err(de::Error::custom)?;
            let entry = fields.entry(key);
            let place = Place::Field(&self.place, entry.key());
            if matches!(entry, Entry::Occupied(_)) {
                match &mut self.duplicates {
                    Some(paths) if paths.len() < MOST_DUPLICATES => paths.push(place.path()),
                    Some(_) => {}
                    None => return Err(de::Error::custom("duplicate field")),
                }
            }
            let value = map.next_value_seed(Node {
                place,
                duplicates: self.duplicates.as_deref_mut(),
                budget: self.budget,
            })?;
            *entry.or_insert(Value::Null) = value;
        }
        Ok(Value::Object(fields))
    }
}
