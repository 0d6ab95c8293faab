//! Amounts in Kubernetes' notation: `500m`, `0.5`, `256Mi`, `1e3`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount of CPU, memory or disk. It compares by value, and serialises as it was written, so
/// that applying the same manifest twice changes nothing.
#[derive(Clone, Debug)]
pub struct Quantity {
    written: Value,
    thousandths: u128,
}

/// Text that is not a [`Quantity`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a positive number with an optional suffix, such as 500m, 2 or 256Mi")]
pub struct QuantityError(String);

impl Quantity {
    /// A number of thousandths, as CPU is measured.
    pub fn from_millis(millis: u64) -> Self {
        let text =
            if millis.is_multiple_of(1000) { (millis / 1000).to_string() } else { format!("{millis}m") };
        Self { written: text.into(), thousandths: millis.into() }
    }

    /// A number of bytes, written with the largest binary suffix that loses nothing.
    pub fn from_bytes(bytes: u64) -> Self {
        let steps = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
        let suffix = steps.checked_sub(1).map_or("", |index| BINARY_SUFFIXES[index]);
        let text = format!("{}{suffix}", bytes >> (10 * steps));
        Self { written: text.into(), thousandths: u128::from(bytes) * 1000 }
    }

    /// As Kubernetes writes it: with the largest suffix of its own sort that loses nothing.
    pub fn canonical(&self) -> String {
        let is_whole = self.thousandths.is_multiple_of(1000);
        if is_whole && self.to_string().ends_with('i') {
            return Self::from_bytes(self.bytes()).to_string();
        }
        let mut amount = self.thousandths;
        for suffix in ["m", "", "k", "M", "G", "T", "P"] {
            if amount == 0 {
                return "0".into();
            }
            if !amount.is_multiple_of(1000) {
                return format!("{amount}{suffix}");
            }
            amount /= 1000;
        }
        format!("{amount}E")
    }

    /// The amount in thousandths, rounded up.
    pub fn millis(&self) -> u64 {
        u64::try_from(self.thousandths).unwrap_or(u64::MAX)
    }

    /// The amount in whole units, rounded up.
    pub fn bytes(&self) -> u64 {
        u64::try_from(self.thousandths.div_ceil(1000)).unwrap_or(u64::MAX)
    }
}

fn parse_thousandths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens): (u32, i32) = match suffix {
        "n" => (0, -9),
        "u" => (0, -6),
        "m" => (0, -3),
        "" => (0, 0),
        "k" => (0, 3),
        "M" => (0, 6),
        "G" => (0, 9),
        "T" => (0, 12),
        "P" => (0, 15),
        "E" => (0, 18),
        _ => match BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
            Some(index) => (10 * (index as u32 + 1), 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let scaled = digits.checked_mul(1 << twos)?;
    let tens = (tens + 3).checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens >= 0 { scaled.checked_mul(power) } else { Some(scaled.div_ceil(power)) }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let thousandths =
            parse_thousandths(text).ok_or_else(|| QuantityError(text.chars().take(40).collect()))?;
        Ok(Self { written: text.into(), thousandths })
    }
}

impl Default for Quantity {
    fn default() -> Self {
        Self::from_bytes(0)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.thousandths == other.thousandths
    }
}

impl Eq for Quantity {}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.written {
            Value::String(text) => f.write_str(text),
            number => number.fmt(f),
        }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (parsed, written): (Self, _) = crate::written::parse(deserializer)?;
        Ok(Self { written, ..parsed })
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // Not `int-or-string`, which would refuse `cpu: 0.5`.
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_notation_has_its_value() {
        let cases = [
            ("500m", 500),
            ("0.5", 500),
            (".5", 500),
            ("2.", 2000),
            ("+2", 2000),
            ("1e3", 1_000_000),
            ("1E-3", 1),
            ("1n", 1),
            ("1.5Ki", 1_536_000),
            ("1000M", 1_000_000_000_000),
        ];
        for (text, millis) in cases {
            assert_eq!(text.parse::<Quantity>().unwrap().millis(), millis, "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "Mi", "-1", "1 Gi", "1GB", "1gi", "1.2.3", "1e", "1e999", &"9".repeat(60)] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_quantity_is_written_back_as_it_came() {
        for written in [json!("1000m"), json!(0.5), json!(2)] {
            let quantity: Quantity = serde_json::from_value(written.clone()).unwrap();
            assert_eq!(json!(quantity), written);
        }
    }

    #[test]
    fn any_count_survives_printing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let count = random.u64(..) >> random.u32(..64) << random.u32(..64);
            assert_eq!(Quantity::from_bytes(count).to_string().parse::<Quantity>().unwrap().bytes(), count);
            assert_eq!(Quantity::from_millis(count).to_string().parse::<Quantity>().unwrap().millis(), count);
        }
    }
}
