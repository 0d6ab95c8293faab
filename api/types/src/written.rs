//! Amounts that YAML may give as a string or as a number, and that are stored as they were written.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

pub fn parse<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<(T, Value), D::Error> {
    let written = Value::deserialize(deserializer)?;
    let parsed = match &written {
        Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    };
    Ok((parsed.map_err(de::Error::custom)?, written))
}
