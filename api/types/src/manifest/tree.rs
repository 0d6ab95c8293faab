//! Builds JSON values from YAML events, within the limits on nesting and alias expansion.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Value};

use super::budget::{Budget, Exhausted};
use super::duplicate::{Duplicate, MOST_DUPLICATES, Place};
use super::lookahead::{Bounded, MOST_TOKENS};
use super::{Contents, ManifestError, depth, scalar};
use crate::limits;

/// What one node is taken to weigh beside its text.
const NODE_WEIGHT: usize = 8;

pub fn documents(text: &str, budget: &Budget) -> Result<Contents, ManifestError> {
    let tokens = Cell::new(0);
    let mut reader = Reader {
        parser: Parser::new(Bounded { text: StrInput::new(text), tokens: &tokens }),
        tokens: &tokens,
        budget,
        line: 1,
        anchors: HashMap::new(),
        weight: 0,
        expanded: 0,
        duplicates: Vec::new(),
    };
    let mut values = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(Contents { values, duplicates: reader.duplicates }),
            Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing => {}
            event => values.push((reader.line, reader.node(event, 0, Place::Top)?)),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, Bounded<'a>>,
    /// How many the parser has read since its last event.
    tokens: &'a Cell<usize>,
    budget: &'a Budget,
    line: usize,
    /// Each anchor's value and weight.
    anchors: HashMap<usize, (Value, usize)>,
    /// The weight of all nodes so far.
    weight: usize,
    /// The weight that was copied to or from an anchor.
    expanded: usize,
    duplicates: Vec<Duplicate>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, ManifestError> {
        let event = self.parser.next_event();
        if self.tokens.take() > MOST_TOKENS {
            return Err(self.error(
                "a list, a map or a text here has more than the limit of 200,000 parts; write it as a block",
            ));
        }
        match event {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) if error.info().starts_with("recursion limit") => Err(ManifestError::new(
                error.marker().line(),
                format!("nested deeper than the limit of {} levels", limits::NESTING),
            )),
            Some(Err(error)) => Err(ManifestError::new(error.marker().line(), error.info())),
            None => Ok(Event::StreamEnd),
        }
    }

    fn error(&self, cause: impl Into<String>) -> ManifestError {
        ManifestError::new(self.line, cause)
    }

    fn spend(&self, charged: Result<(), Exhausted>) -> Result<(), ManifestError> {
        charged.map_err(|exhausted| self.error(exhausted.to_string()))
    }

    fn check_depth(&self, levels: usize) -> Result<(), ManifestError> {
        if levels > limits::NESTING {
            return Err(self.error(format!("nested deeper than the limit of {} levels", limits::NESTING)));
        }
        Ok(())
    }

    fn charge(&mut self, weight: usize) -> Result<(), ManifestError> {
        self.expanded += weight;
        if self.expanded > limits::ALIAS_BYTES {
            return Err(self.error("anchors and aliases expand to more than the limit of 3 MiB"));
        }
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, level: usize, place: Place<'_>) -> Result<Value, ManifestError> {
        let before = self.weight;
        self.weight += NODE_WEIGHT;
        self.spend(self.budget.add_value())?;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.weight += text.len();
                (self.scalar(&text, style, tag.as_deref())?, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(level + 1, place)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(level + 1, place)?, anchor),
            Event::Alias(anchor) => return self.alias(anchor, level),
            _ => return Err(self.error("the document ends too early")),
        };
        if anchor != 0 {
            let weight = self.weight - before;
            self.charge(weight)?;
            self.spend(self.budget.add_tree(&value))?;
            self.anchors.insert(anchor, (value.clone(), weight));
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, level: usize) -> Result<Value, ManifestError> {
        let Some((value, weight)) = self.anchors.get(&anchor).cloned() else {
            return Err(self.error("an alias refers to a value that contains it"));
        };
        self.weight += weight;
        self.charge(weight)?;
        self.spend(self.budget.add_tree(&value))?;
        self.check_depth(level + depth(&value))?;
        Ok(value)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, ManifestError> {
        let resolved = || {
            scalar::resolve(text)
                .ok_or_else(|| self.error(format!("{text} has no form in JSON; put it in quotes")))
        };
        match tag.map(|tag| if tag.is_yaml_core_schema() { tag.suffix.as_str() } else { "str" }) {
            None if style == ScalarStyle::Plain => resolved(),
            Some("int" | "float" | "bool" | "null") => resolved(),
            Some("binary") => BASE64_STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .map(|bytes| String::from_utf8_lossy(&bytes).into())
                .map_err(|_| self.error("a !!binary value is not base64")),
            _ => Ok(text.into()),
        }
    }

    fn sequence(&mut self, level: usize, place: Place<'_>) -> Result<Value, ManifestError> {
        self.check_depth(level)?;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.node(event, level, Place::Item(&place, items.len()))?),
            }
        }
    }

    fn mapping(&mut self, level: usize, place: Place<'_>) -> Result<Value, ManifestError> {
        self.check_depth(level)?;
        let mut fields = Map::new();
        // A key may replace one that a merge has brought.
        let mut written = HashSet::new();
        loop {
            let event = self.next()?;
            let is_merge = match &event {
                Event::MappingEnd => return Ok(fields.into()),
                Event::Scalar(text, ScalarStyle::Plain, _, None) => text == "<<",
                _ => false,
            };
            let key = match self.node(event, level, place)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(self.error("a key must be text, a number or a boolean")),
            };
            self.spend(self.budget.add_key(fields.len()))?;
            let field = Place::Field(&place, &key);
            if !is_merge && !written.insert(key.clone()) && self.duplicates.len() < MOST_DUPLICATES {
                self.duplicates.push(Duplicate { line: self.line, path: field.path() });
            }
            let event = self.next()?;
            let value = self.node(event, level, field)?;
            if is_merge {
                self.merge(value, &mut fields)?;
            } else {
                fields.insert(key, value);
            }
        }
    }

    /// As in kubectl, a merge overwrites the keys above it, and the first of several sources wins.
    fn merge(&self, sources: Value, fields: &mut Map<String, Value>) -> Result<(), ManifestError> {
        let sources = if let Value::Array(list) = sources { list } else { vec![sources] };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err(self.error("`<<` takes a map, or a list of maps"));
            };
            fields.extend(source);
        }
        Ok(())
    }
}
