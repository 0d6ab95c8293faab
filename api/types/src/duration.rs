//! Lengths of time as manifests write them: `30s`, `1h30m`, `7d`, or a number of seconds.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::jiff::{SignedDuration, Span, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// A length of time. It compares by value, and serialises as it was written.
#[derive(Clone, Debug)]
pub struct Duration {
    written: Value,
    length: std::time::Duration,
}

/// Text that is not a [`Duration`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write one such as 30s, 10m or 1h30m")]
pub struct DurationError(String);

impl Duration {
    pub fn from_secs(seconds: u64) -> Self {
        Self { written: format!("{seconds}s").into(), length: std::time::Duration::from_secs(seconds) }
    }

    pub fn get(&self) -> std::time::Duration {
        self.length
    }
}

fn parse_length(text: &str) -> Option<std::time::Duration> {
    if let Ok(seconds) = text.parse::<u32>() {
        return Some(std::time::Duration::from_secs(seconds.into()));
    }
    let length: SignedDuration =
        text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    length.try_into().ok()
}

impl FromStr for Duration {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        let length = parse_length(text).ok_or_else(|| DurationError(text.chars().take(40).collect()))?;
        Ok(Self { written: text.into(), length })
    }
}

impl PartialEq for Duration {
    fn eq(&self, other: &Self) -> bool {
        self.length == other.length
    }
}

impl Eq for Duration {}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.written {
            Value::String(text) => f.write_str(text),
            seconds => write!(f, "{seconds}s"),
        }
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (parsed, written): (Self, _) = crate::written::parse(deserializer)?;
        Ok(Self { written, ..parsed })
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

/// An age as kubectl prints it, with less detail as it grows: `45s`, `3m11s`, `5h`, `12d`.
pub fn age(elapsed: SignedDuration) -> String {
    let seconds = elapsed.as_secs().max(0);
    let minutes = seconds / 60;
    let hours = seconds / 3600;
    let days = seconds / 86_400;
    let both = |large: i64, large_unit: &str, small: i64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match seconds {
        _ if minutes < 2 => format!("{seconds}s"),
        _ if minutes < 10 => both(minutes, "m", seconds % 60, "s"),
        _ if hours < 3 => format!("{minutes}m"),
        _ if hours < 8 => both(hours, "h", minutes % 60, "m"),
        _ if days < 2 => format!("{hours}h"),
        _ if days < 8 => both(days, "d", hours % 24, "h"),
        _ if days < 730 => format!("{days}d"),
        _ => both(days / 365, "y", days % 365, "d"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_has_its_length() {
        for (text, millis) in
            [("30", 30_000), ("0s", 0), ("250ms", 250), ("1h30m", 5_400_000), ("1.5s", 1500)]
        {
            assert_eq!(text.parse::<Duration>().unwrap().get().as_millis(), millis, "{text}");
        }
        assert_eq!("7d".parse::<Duration>().unwrap().get().as_secs(), 7 * 86_400);
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "soon", "-5s", "-5", "1mo", "5x"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }

    #[test]
    fn ages_lose_detail_as_they_grow() {
        let cases =
            [(-3, "0s"), (119, "119s"), (191, "3m11s"), (700, "11m"), (14_400, "4h"), (270_000, "3d3h")];
        for (seconds, text) in cases {
            assert_eq!(age(SignedDuration::from_secs(seconds)), text);
        }
    }
}
