//! Sets of the fields of an object, and how they are written in `fieldsV1`.
//!
//! A step is `f:NAME` for a field or an entry of a map, `k:{"KEY":VALUE}` for an item of a keyed list, and `v:VALUE` for one of a set.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value, json};

use crate::schema::{Items, Shape};

const MOST_STEP_CHARS: usize = 400;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields {
    /// Whether this place itself is in the set, apart from what is beneath it.
    pub is_member: bool,
    /// None of them is empty.
    pub steps: BTreeMap<String, Fields>,
}

pub struct Part<'a> {
    pub step: String,
    pub shape: &'a Shape,
    pub value: &'a Value,
}

pub fn step_of(item: &Value, items: &Items) -> Option<String> {
    let sort = if matches!(items, Items::ByValue) { "v" } else { "k" };
    Some(format!("{sort}:{}", items.identity_of(item)?))
}

/// `None` for what is owned as a whole. That includes a list whose items cannot be told apart.
pub fn parts<'a>(shape: &'a Shape, value: &'a Value) -> Option<Vec<Part<'a>>> {
    match (shape, value) {
        (Shape::Struct { is_atomic: false, .. } | Shape::Map(_) | Shape::Any, Value::Object(fields)) => Some(
            fields
                .iter()
                .map(|(name, value)| Part {
                    step: ["f:", name].concat(),
                    shape: shape.field(name).unwrap_or(&Shape::Scalar),
                    value,
                })
                .collect(),
        ),
        (Shape::List(shape, items @ (Items::ByValue | Items::ByFields(_))), Value::Array(values)) => {
            let parts: Vec<Part<'_>> = values
                .iter()
                .map(|value| Some(Part { step: step_of(value, items)?, shape, value }))
                .collect::<Option<_>>()?;
            (parts.iter().map(|part| &part.step).collect::<HashSet<_>>().len() == parts.len())
                .then_some(parts)
        }
        _ => None,
    }
}

/// What is new or other in the second of two objects, and what is only in the first.
#[derive(Default)]
pub struct Difference {
    pub changed: Fields,
    pub removed: Fields,
}

impl Difference {
    pub fn between(shape: &Shape, before: &Value, after: &Value) -> Self {
        if before == after {
            return Self::default();
        }
        let (Some(old), Some(new)) = (parts(shape, before), parts(shape, after)) else {
            let changed = Fields::all(shape, after);
            return Self { removed: Fields::all(shape, before).without(&changed), changed };
        };
        let mut old = BTreeMap::from_iter(old.into_iter().map(|part| (part.step.clone(), part)));
        let mut difference = Self::default();
        for Part { step, shape, value } in new {
            let Self { changed, removed } = match old.remove(&step) {
                Some(old) => Self::between(shape, old.value, value),
                None => Self { changed: Fields::all(shape, value), removed: Fields::default() },
            };
            difference.removed.insert(step.clone(), removed);
            difference.changed.insert(step, changed);
        }
        for part in old.into_values() {
            difference.removed.insert(part.step, Fields::all(part.shape, part.value));
        }
        difference
    }
}

impl Fields {
    /// A value and all that is in it.
    pub fn all(shape: &Shape, value: &Value) -> Self {
        let steps = parts(shape, value)
            .into_iter()
            .flatten()
            .map(|part| (part.step, Self::all(part.shape, part.value)));
        Self { is_member: true, steps: steps.collect() }
    }

    /// What someone who applies `value` has an opinion on. The error is the path of a list whose items cannot be told apart.
    pub fn declared(shape: &Shape, value: &Value) -> Result<Self, String> {
        let Some(parts) = parts(shape, value) else {
            let is_merged =
                matches!(shape, Shape::List(_, Items::ByValue | Items::ByFields(_))) && value.is_array();
            return if is_merged {
                Err(String::new())
            } else {
                Ok(Self { is_member: true, ..Self::default() })
            };
        };
        let mut fields = Self { is_member: parts.is_empty() && value.is_object(), ..Self::default() };
        for part in parts {
            let mut inner =
                Self::declared(part.shape, part.value).map_err(|rest| readable(&part.step) + &rest)?;
            inner.is_member |= !shape.has_named(&part.step[2..]);
            fields.insert(part.step, inner);
        }
        Ok(fields)
    }

    pub fn is_empty(&self) -> bool {
        !self.is_member && self.steps.is_empty()
    }

    fn insert(&mut self, step: String, fields: Self) {
        if !fields.is_empty() {
            self.steps.insert(step, fields);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.is_member |= other.is_member;
        for (step, fields) in &other.steps {
            self.steps.entry(step.clone()).or_default().add(fields);
        }
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self { is_member: self.is_member && !other.is_member, ..Self::default() };
        for (step, fields) in &self.steps {
            rest.insert(
                step.clone(),
                other.steps.get(step).map_or_else(|| fields.clone(), |other| fields.without(other)),
            );
        }
        rest
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let mut shared = Self { is_member: self.is_member && other.is_member, ..Self::default() };
        for (step, fields) in &self.steps {
            shared.insert(
                step.clone(),
                other.steps.get(step).map(|other| fields.shared_with(other)).unwrap_or_default(),
            );
        }
        shared
    }

    /// The first members, as in `.spec.env[name="A"].value`.
    pub fn paths(&self, most: usize) -> Vec<String> {
        let mut paths = Vec::from_iter(self.is_member.then(String::new));
        for (step, fields) in &self.steps {
            if paths.len() >= most {
                break;
            }
            let step: String = readable(step).chars().take(MOST_STEP_CHARS).collect();
            paths.extend(fields.paths(most - paths.len()).into_iter().map(|rest| format!("{step}{rest}")));
        }
        paths
    }

    pub fn to_json(&self) -> Value {
        let own = (self.is_member && !self.steps.is_empty()).then(|| (".".to_owned(), json!({})));
        own.into_iter()
            .chain(self.steps.iter().map(|(step, fields)| (step.clone(), fields.to_json())))
            .collect::<Map<_, _>>()
            .into()
    }

    pub fn from_json(value: &Value) -> Option<Self> {
        let steps = value.as_object()?;
        let mut fields = Self { is_member: steps.is_empty() || steps.contains_key("."), ..Self::default() };
        for (step, value) in steps.iter().filter(|(step, _)| *step != ".") {
            let step = match step.split_once(':')? {
                ("f", _) => step.clone(),
                (sort @ ("k" | "v"), json) => format!("{sort}:{}", serde_json::from_str::<Value>(json).ok()?),
                _ => return None,
            };
            fields.insert(step, Self::from_json(value)?);
        }
        Some(fields)
    }
}

fn readable(step: &str) -> String {
    match step.split_once(':').unwrap_or_default() {
        ("k", json) => {
            let keys: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
            format!(
                "[{}]",
                Vec::from_iter(keys.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
            )
        }
        ("v", json) => format!("[={json}]"),
        (_, name) => format!(".{name}"),
    }
}
