//! YAML as Docker reads it. Unlike in a manifest, `no` is text, a map's own keys win over those that `<<` brings, and
//! there are the tags `!reset` and `!override`.

use std::collections::HashMap;

use hearth_types::limits;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Number, Value, json};

use crate::error::{Error, Places, Result};

/// A value with one of these tags is read as a map that has only this key.
pub const RESET: &str = "!reset";
pub const OVERRIDE: &str = "!override";
/// Deeper keys are blamed on the one above them.
const PLACED_LEVELS: usize = 5;
/// What one value is taken to weigh beside its text.
const NODE_WEIGHT: usize = 8;

pub fn documents(file: &str, text: &str) -> Result<Vec<(Value, Places)>> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        file,
        line: 1,
        keys: Vec::new(),
        places: Places::default(),
        anchors: HashMap::new(),
        weight: 0,
        copied: 0,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next().map_err(|error| blame_odd_space(error, text))? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing => {}
            event => {
                reader.places.0.insert(Vec::new(), (file.into(), reader.line));
                let value = reader.node(event, 0).map_err(|error| blame_odd_space(error, text))?;
                documents.push((value, std::mem::take(&mut reader.places)));
            }
        }
    }
}

/// It looks like a space, and the parser stumbles only on the next line.
fn blame_odd_space(error: Error, text: &str) -> Error {
    let mut near = text.lines().enumerate().take(error.line).skip(error.line.saturating_sub(2));
    match near.find(|(_, line)| line.contains('\u{a0}')) {
        Some((index, _)) => {
            Error::new(&error.file, index + 1, "a no-break space is where YAML needs an ordinary one")
        }
        None => error,
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: &'a str,
    line: usize,
    /// The keys above the value that is being read.
    keys: Vec<String>,
    places: Places,
    /// Each anchor's value and weight.
    anchors: HashMap<usize, (Value, usize)>,
    weight: usize,
    /// The weight that was copied to or from an anchor.
    copied: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(self.error(error.info()))
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn error(&self, message: &str) -> Error {
        let colon = if self.keys.is_empty() { "" } else { ": " };
        Error::new(self.file, self.line, format!("{}{colon}{message}", self.keys.join(".")))
    }

    fn check_depth(&self, levels: usize) -> Result<()> {
        if levels > limits::NESTING {
            return Err(Error::new(self.file, self.line, "nested deeper than the limit of 100 levels"));
        }
        Ok(())
    }

    fn charge(&mut self, weight: usize) -> Result<()> {
        self.copied += weight;
        if self.copied > limits::ALIAS_BYTES {
            return Err(self.error("anchors and aliases expand to more than the limit of 3 MiB"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, level: usize) -> Result<Value> {
        self.check_depth(level)?;
        let before = self.weight;
        self.weight += NODE_WEIGHT;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.weight += text.len();
                let is_text =
                    tag.as_deref().is_some_and(|tag| tag.is_yaml_core_schema() && tag.suffix == "str");
                let value =
                    if style == ScalarStyle::Plain && !is_text { plain(&text) } else { text.as_ref().into() };
                (value, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.sequence(level + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.mapping(level + 1)?, anchor, tag),
            Event::Alias(anchor) => return self.alias(anchor, level),
            _ => return Err(self.error("the document ends too early")),
        };
        let value = self.tagged(value, tag.as_deref())?;
        if anchor != 0 {
            self.charge(self.weight - before)?;
            self.anchors.insert(anchor, (value.clone(), self.weight - before));
        }
        Ok(value)
    }

    fn tagged(&self, value: Value, tag: Option<&Tag>) -> Result<Value> {
        match tag.filter(|tag| !tag.is_yaml_core_schema()).map(|tag| tag.suffix.as_str()) {
            None => Ok(value),
            Some("reset") => Ok(json!({RESET: null})),
            Some("override") => Ok(json!({OVERRIDE: value})),
            Some(_) => {
                Err(self
                    .error("the only tags are !reset and !override; put text that starts with ! in quotes"))
            }
        }
    }

    fn alias(&mut self, anchor: usize, level: usize) -> Result<Value> {
        let Some((value, weight)) = self.anchors.get(&anchor).cloned() else {
            return Err(self.error("an alias refers to a value that contains it"));
        };
        self.weight += weight;
        self.charge(weight)?;
        self.check_depth(level + hearth_types::manifest::depth(&value))?;
        Ok(value)
    }

    fn sequence(&mut self, level: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.node(event, level)?),
            }
        }
    }

    fn mapping(&mut self, level: usize) -> Result<Value> {
        let mut fields = Map::new();
        let mut merged = Vec::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, ..) => key.into_owned(),
                _ => return Err(self.error("a key must be text")),
            };
            self.weight += key.len();
            self.keys.push(key.clone());
            if fields.contains_key(&key) {
                return Err(self.error("this key is written twice"));
            }
            if self.keys.len() <= PLACED_LEVELS {
                self.places.0.insert(self.keys.clone(), (self.file.into(), self.line));
            }
            let event = self.next()?;
            match (key.as_str(), self.node(event, level)?) {
                ("<<", Value::Array(sources)) => merged.extend(sources),
                ("<<", source) => merged.push(source),
                (_, value) => _ = fields.insert(key, value),
            }
            self.keys.pop();
        }
        for source in merged {
            let Value::Object(source) = source else {
                return Err(self.error("`<<` takes a map, or a list of maps"));
            };
            for (key, value) in source {
                fields.entry(key).or_insert(value);
            }
        }
        Ok(fields.into())
    }
}

fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if let Ok(magnitude) = u64::from_str_radix(digits, radix) {
        let magnitude = i128::from(magnitude);
        return Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude });
    }
    // Digits that are no such integer, as of a long key, stay as they are written.
    let is_fraction = text.contains(['.', 'e', 'E'])
        && text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    if is_fraction { Number::from_f64(text.parse().ok()?) } else { None }
}
