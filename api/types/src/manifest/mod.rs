//! Reads manifests as kubectl does, and writes YAML that kubectl reads back the same.
//!
//! kubectl follows YAML 1.1: `yes` is true, `0644` is octal and `<<` merges. The Rust YAML crates
//! follow 1.2, so this module takes only parser events from one, and gives scalars their meaning itself.

mod emit;
mod scalar;
mod tree;

use std::borrow::Cow;

use serde_json::Value;

pub use self::emit::to_yaml;
use crate::limits;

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
    if file.len() > limits::MANIFEST_BYTES {
        return Err(ManifestError::new(1, "the file is larger than the limit of 64 MiB"));
    }
    let text = decode(file)?;
    json_stream(&text).map_or_else(|| tree::documents(&text), Ok).map_err(|error| {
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

/// JSON objects may follow each other with no `---`, which YAML does not allow.
fn json_stream(text: &str) -> Option<Vec<(usize, Value)>> {
    text.trim_start().starts_with('{').then_some(())?;
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            Some(value) => {
                documents.push((line, value.ok().filter(|value| depth(value) <= limits::NESTING)?))
            }
            None => return Some(documents),
        }
    }
}

/// How many levels of maps and lists a value has.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn decode(file: &[u8]) -> Result<Cow<'_, str>, ManifestError> {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = body.as_chunks();
        let text: Option<String> =
            char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect();
        let text = text.filter(|_| odd.is_empty());
        text.map(Cow::Owned).ok_or_else(|| ManifestError::new(1, "the file starts as UTF-16 but is not"))
    };
    let text = match file {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes)?,
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes)?,
        _ => str::from_utf8(file).map(Cow::Borrowed).map_err(|error| {
            let line = 1 + file[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            ManifestError::new(line, "the text is not UTF-8; save the file as UTF-8")
        })?,
    };
    if let Some(at) = text.find('\0') {
        // The parser would take it for the end of the file, and drop the rest without a word.
        return Err(ManifestError::new(
            1 + text[..at].matches('\n').count(),
            "a NUL byte; this is not a text file",
        ));
    }
    // Files that were joined with `cat` have a byte-order mark at the start of each part.
    if text.contains('\u{feff}') {
        return Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n").into());
    }
    Ok(text)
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
