//! Reads manifests as kubectl does, and writes YAML that kubectl reads back the same.
//!
//! kubectl follows YAML 1.1: `yes` is true, `0644` is octal and `<<` merges. The Rust YAML crates
//! follow 1.2, so this module takes only parser events from one, and gives scalars their meaning itself.

mod budget;
mod duplicate;
mod emit;
mod json;
mod lookahead;
mod scalar;
mod tree;

use serde_json::Value;

pub use self::budget::{Budget, Exhausted};
pub use self::duplicate::Duplicate;
pub use self::emit::to_yaml;
pub use self::json::Json;
use crate::{limits, text};

/// Why a file is not a manifest.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ManifestError {
    /// Counted from 1.
    pub line: usize,
    pub cause: String,
}

impl ManifestError {
    pub(crate) fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}

/// One object of a manifest.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// The line on which its document starts.
    pub line: usize,
    /// A map that has an `apiVersion` and a `kind`.
    pub object: Value,
}

/// All that a file of YAML or JSON holds.
#[derive(Debug, Default)]
pub struct Contents {
    /// Each document, with the line on which it starts. Of two equal keys, the last has won.
    pub values: Vec<(usize, Value)>,
    pub duplicates: Vec<Duplicate>,
}

impl Contents {
    /// The documents, if no map has a key twice.
    pub fn strict(self) -> Result<Vec<(usize, Value)>, ManifestError> {
        match self.duplicates.first() {
            Some(duplicate) => Err(duplicate.into()),
            None => Ok(self.values),
        }
    }
}

/// Whether a file in a folder of manifests is one to read.
pub fn has_extension(path: &std::path::Path) -> bool {
    path.extension()
        .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// The objects in a file of YAML or JSON. Empty documents are skipped, and a `List` gives its items.
pub fn parse(file: &[u8]) -> Result<Vec<Document>, ManifestError> {
    objects(values(file)?)
}

/// The objects in what [`values`] gave.
pub fn objects(values: Vec<(usize, Value)>) -> Result<Vec<Document>, ManifestError> {
    let mut objects = Vec::new();
    for (line, value) in values {
        collect(line, value, &mut objects)?;
    }
    Ok(objects)
}

/// Every document of a file of YAML or JSON, whatever it holds, with the line on which it starts.
pub fn values(file: &[u8]) -> Result<Vec<(usize, Value)>, ManifestError> {
    read(file)?.strict()
}

/// As [`values`], for a caller that judges duplicate keys itself.
pub fn read(file: &[u8]) -> Result<Contents, ManifestError> {
    // Ordinary objects take less than this for their text.
    let in_proportion = limits::REQUEST_TREE_BYTES + 64 * file.len();
    read_within(file, in_proportion.min(limits::MANIFEST_TREE_BYTES))
}

/// The same, with so many bytes for its [`Budget`].
pub fn read_within(file: &[u8], tree_bytes: usize) -> Result<Contents, ManifestError> {
    if file.len() > limits::MANIFEST_BYTES {
        return Err(ManifestError::new(1, "the file is larger than the limit of 64 MiB"));
    }
    let text = text::decode(file).whole()?;
    if let Some(contents) = json::documents(&text, &Budget::new(tree_bytes))? {
        return Ok(contents);
    }
    tree::documents(&text, &Budget::new(tree_bytes)).map_err(|error| {
        // It looks like a space, and the parser stumbles only on the next line.
        let mut near = text.lines().enumerate().take(error.line).skip(error.line.saturating_sub(2));
        match near.find(|(_, line)| line.contains('\u{a0}')) {
            Some((index, _)) => {
                ManifestError::new(index + 1, "a no-break space is where YAML needs an ordinary one")
            }
            None => error,
        }
    })
}

/// How many levels of maps and lists a value has.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn collect(line: usize, mut value: Value, objects: &mut Vec<Document>) -> Result<(), ManifestError> {
    if value.is_null() {
        return Ok(());
    }
    if !value.is_object() {
        return Err(ManifestError::new(line, "expected an object with apiVersion, kind and metadata"));
    }
    for field in ["apiVersion", "kind"] {
        if value[field].as_str().is_none_or(str::is_empty) {
            return Err(ManifestError::new(line, format!("the object has no {field}")));
        }
    }
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match value.get_mut("items").filter(|_| is_list) {
        Some(Value::Array(items)) => items.drain(..).try_for_each(|item| collect(line, item, objects)),
        Some(Value::Null) => Ok(()),
        _ => {
            objects.push(Document { line, object: value });
            Ok(())
        }
    }
}
