//! Reads JSON into a kind's type, and keeps the path of everything that does not fit.

use hearth_types::validation::{Fault, Problem};
use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;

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
    let mut note = |path: Path<'_>| {
        if matches!(&path, Path::Map { parent: Path::Root, key } if key == "apiVersion" || key == "kind") {
            return;
        }
        let field = FieldPath::of(&path);
        if stored.and_then(|stored| field.find(stored)).is_some_and(|kept| Some(kept) == field.find(object)) {
            inherited.push(field);
        } else if unknown_fields.len() < MOST_UNKNOWN_FIELDS {
            unknown_fields.push(dotted(&path).chars().take(MOST_CHARS).collect());
        }
    };
    let typed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note));
    Decoded { typed: typed.map_err(|error| problem(&error)), unknown_fields, inherited }
}

/// The way from the top of an object to one of its fields.
pub struct FieldPath(Vec<Step>);

enum Step {
    Key(String),
    Index(usize),
}

impl FieldPath {
    fn of(path: &Path<'_>) -> Self {
        let (parent, step) = match path {
            Path::Root => return Self(Vec::new()),
            Path::Seq { parent, index } => (parent, Some(Step::Index(*index))),
            Path::Map { parent, key } => (parent, Some(Step::Key(key.clone()))),
            Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
                (parent, None)
            }
        };
        let mut field = Self::of(parent);
        field.0.extend(step);
        field
    }

    fn find<'a>(&self, object: &'a Value) -> Option<&'a Value> {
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
                texts.values_mut().filter(|text| text.is_null()).for_each(|text| *text = "".into());
            }
            drop_nulls(value);
            !value.is_null()
        }),
        _ => {}
    }
}

fn dotted(path: &Path<'_>) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", dotted(parent)),
        Path::Map { parent, key } => format!("{}.{key}", dotted(parent)).trim_start_matches('.').into(),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            dotted(parent)
        }
    }
}

fn problem(error: &serde_path_to_error::Error<serde_json::Error>) -> Problem {
    let (path, text) = (error.path().to_string(), error.inner().to_string());
    if let Some(missing) = text.strip_prefix("missing field `") {
        let field = format!("{path}.{}", missing.trim_end_matches('`')).trim_start_matches('.').into();
        return Problem { field, fault: Fault::Required, message: "Required value".into() };
    }
    Problem { field: path, fault: Fault::Invalid, message: format!("Invalid value: {}", plain(&text)) }
}

/// Rewords serde's message, which speaks of Rust's types, for someone who wrote YAML.
fn plain(text: &str) -> String {
    let shorten =
        |text: &str| text.chars().take(MOST_CHARS).collect::<String>().replace("sequence", "a list");
    let Some((found, expected)) = text.rsplit_once(", expected ") else { return shorten(text) };
    let found = ["invalid type: ", "invalid value: ", "unknown variant "]
        .iter()
        .find_map(|prefix| found.strip_prefix(prefix))
        .unwrap_or(found);
    let is_bare_scalar = ["integer", "boolean", "floating"].iter().any(|kind| found.starts_with(kind));
    let expected = match expected {
        "a string" if is_bare_scalar => "a string; put it in quotes",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number that is not negative",
        "i32" | "i64" => "a whole number",
        "a sequence" => "a list",
        "a boolean" => "true or false",
        "IntOrString" => "a name or a number",
        _ if expected.starts_with("struct ") || expected.starts_with(char::is_uppercase) => "a map",
        _ => expected,
    };
    format!("{}: must be {expected}", shorten(found))
}
