//! Checks a value against the shape that its key has, and writes it in the one form that `docker compose config` prints.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::short;
use crate::error::Fault;
use crate::project::WRITTEN;
use crate::{files, units};

pub enum Shape {
    Any,
    Text,
    OneOf(&'static [&'static str]),
    Flag,
    Whole,
    Number,
    Bytes,
    Duration,
    /// Permission bits.
    Mode,
    /// A path on the project's computer, or a URL.
    Path,
    /// A list of words, or text that is split into some.
    Command,
    /// One item will do for a list of one.
    List(&'static Shape),
    /// A map, or a list of `NAME=VALUE`. A name alone has no value.
    Pairs,
    Record(&'static [(&'static str, Shape)]),
    /// A map with any keys.
    Named(&'static Shape),
    /// The function turns short forms into the long one, which has this shape.
    Short(fn(Value) -> Result<Value, String>, &'static Shape),
    /// A record whose source is a path if it is a bind.
    Mount(&'static Shape),
}

pub struct Shaper<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    pub home: Option<&'a str>,
    /// The keys above the value that is being shaped.
    pub keys: Vec<String>,
    /// Each with its keys.
    pub notes: Vec<(Vec<String>, String)>,
}

/// A scalar as text.
pub fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if number.is_f64() => Ok(number.as_f64().unwrap_or_default().to_string()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Object(_) => Err("must be text, and is a map; put it in quotes if it has `: ` in it".into()),
        Value::Array(_) => Err("must be text, and is a list".into()),
        Value::Null => Err("must be text, and is empty".into()),
    }
}

impl Shaper<'_> {
    pub fn conform(&mut self, value: Value, shape: &Shape) -> Result<Value, Fault> {
        Ok(match (shape, value) {
            (Shape::Any, value) => value,
            (Shape::Command, Value::String(line)) => self.command(&line)?,
            (Shape::Command, value) => self.conform(value, &Shape::List(&Shape::Text))?,
            (Shape::List(item), Value::Array(items)) => {
                items.into_iter().map(|each| self.conform(each, item)).collect::<Result<_, _>>()?
            }
            (Shape::List(_), Value::Object(_)) => {
                return Err("must be a list, and is a map".to_owned().into());
            }
            (Shape::List(item), only) => json!([self.conform(only, item)?]),
            (Shape::Pairs, value) => pairs(value)?,
            (Shape::Record(fields), Value::Object(given)) => self.record(given, fields)?,
            (Shape::Named(inner), Value::Object(given)) => {
                let mut named = Map::new();
                for (name, value) in given {
                    let value = self.field(&name, value, inner)?;
                    named.insert(name, value);
                }
                named.into()
            }
            (Shape::Record(_) | Shape::Named(_), Value::Null) => json!({}),
            (Shape::Record(_) | Shape::Named(_), _) => return Err("must be a map".to_owned().into()),
            (Shape::Short(lengthen, long), value) => self.conform(lengthen(value)?, long)?,
            (Shape::Mount(record), value) => self.mount(value, record)?,
            (Shape::Mode, value) => mode(&value)?,
            (scalar, value) => self.scalar(text(&value)?, scalar)?,
        })
    }

    fn scalar(&self, text: String, shape: &Shape) -> Result<Value, String> {
        let unfit = |wanted: &str| format!("must be {wanted}, and is {text:?}");
        Ok(match shape {
            Shape::OneOf(known) if !known.contains(&&*text) => {
                return Err(unfit(&format!("one of {}", known.join(", "))));
            }
            Shape::Flag => match &*text.to_ascii_lowercase() {
                "true" | "y" | "yes" | "on" => true.into(),
                "false" | "n" | "no" | "off" => false.into(),
                _ => return Err(unfit("true or false")),
            },
            Shape::Whole => text.parse::<i64>().map_err(|_| unfit("a whole number"))?.into(),
            Shape::Number => match (text.parse::<u32>(), text.parse::<f64>()) {
                (Ok(whole), _) => whole.into(),
                (_, Ok(number)) if (0.0..1e9).contains(&number) && number.fract() == 0.0 => {
                    (number as u32).into()
                }
                (_, Ok(number)) if (0.0..1e9).contains(&number) => number.into(),
                _ => return Err(unfit("a number such as 0.5")),
            },
            Shape::Bytes if text == "-1" => text.into(),
            Shape::Bytes => {
                units::bytes(&text).ok_or_else(|| unfit("a size such as 512m"))?.to_string().into()
            }
            Shape::Duration => {
                units::show_duration(units::duration(&text).ok_or_else(|| unfit("a duration such as 1m30s"))?)
                    .into()
            }
            Shape::Path => self.path(&text)?.into(),
            _ => text.into(),
        })
    }

    fn path(&self, written: &str) -> Result<String, String> {
        let path = match written.strip_prefix('~') {
            _ if written.starts_with('/') || written.contains("://") || written.starts_with("git@") => {
                return Ok(written.into());
            }
            Some(rest) => {
                let home = self
                    .home
                    .ok_or_else(|| format!("{written} is in a home folder, and there is none here"))?;
                files::join(home.as_ref(), rest.trim_start_matches('/'))
            }
            None => files::join(self.folder, written),
        };
        Ok(path.to_string_lossy().into())
    }

    fn command(&mut self, line: &str) -> Result<Value, String> {
        let (words, operator) = short::words(line)?;
        if let Some(operator) = operator {
            let note = format!(
                "as with Docker, it ends at the `{operator}`, since no shell runs it; write sh -c '…' to have one"
            );
            self.notes.push((self.keys.clone(), note));
        }
        Ok(words.into())
    }

    fn field(&mut self, key: &str, value: Value, shape: &Shape) -> Result<Value, Fault> {
        self.keys.push(key.into());
        let shaped = self.conform(value, shape).map_err(|fault| fault.within(key));
        self.keys.pop();
        shaped
    }

    fn record(&mut self, given: Map<String, Value>, fields: &[(&str, Shape)]) -> Result<Value, Fault> {
        let mut record = Map::new();
        for (key, value) in given {
            let value = match fields.iter().find(|(known, _)| *known == key) {
                // It takes back the command of an earlier file.
                Some((_, Shape::Command)) if value.is_null() => value,
                Some(_) if value.is_null() => continue,
                Some((_, shape)) => self.field(&key, value, shape)?,
                None if key.starts_with("x-") && key != WRITTEN => value,
                None => return Err(Fault::from(unknown(&key, fields)).within(&key)),
            };
            record.insert(key, value);
        }
        Ok(record.into())
    }

    fn mount(&mut self, value: Value, record: &Shape) -> Result<Value, Fault> {
        let long = if value.is_object() { value } else { short::mount(&text(&value)?)? };
        let mut mount = self.conform(long, record)?;
        let (Some(kind), Some(target)) = (mount["type"].as_str(), mount["target"].as_str()) else {
            return Err("a mount needs its `type` and its `target`".to_owned().into());
        };
        let is_bind = kind == "bind";
        mount["target"] = files::join("".as_ref(), target).to_string_lossy().as_ref().into();
        if is_bind {
            let written =
                mount["source"].as_str().ok_or_else(|| "a bind needs its `source`".to_owned())?.to_owned();
            mount["source"] = self.path(&written)?.into();
            mount[WRITTEN] = written.into();
        }
        Ok(mount)
    }
}

fn unknown(key: &str, fields: &[(&str, Shape)]) -> String {
    let distances =
        fields.iter().map(|(known, _)| (strsim::damerau_levenshtein(&key.to_lowercase(), known), known));
    match distances.min().filter(|(distance, _)| *distance <= 2) {
        _ if key.contains('\u{a0}') => "a no-break space is where YAML needs an ordinary one".into(),
        Some((_, known)) => format!("there is no such key; did you mean `{known}`?"),
        None => "there is no such key".into(),
    }
}

fn pairs(value: Value) -> Result<Value, Fault> {
    let mut pairs = Map::new();
    match value {
        Value::Array(items) => {
            for item in items {
                let item = text(&item)?;
                match item.split_once('=') {
                    Some((name, value)) => pairs.insert(name.into(), value.into()),
                    None => pairs.insert(item, Value::Null),
                };
            }
        }
        Value::Object(fields) => {
            for (name, mut value) in fields {
                if !value.is_null() {
                    value = text(&value).map_err(|why| Fault::from(why).within(&name))?.into();
                }
                pairs.insert(name, value);
            }
        }
        _ => return Err("must be a map, or a list of NAME=VALUE".to_owned().into()),
    }
    if pairs.contains_key("") {
        return Err("an item has no name".to_owned().into());
    }
    Ok(pairs.into())
}

fn mode(value: &Value) -> Result<Value, String> {
    let bits =
        value.as_u64().or_else(|| u64::from_str_radix(value.as_str()?.trim_start_matches("0o"), 8).ok());
    let bits = bits.filter(|bits| *bits <= 0o7777).ok_or("must be permission bits such as 0440")?;
    Ok(format!("0{bits:o}").into())
}
