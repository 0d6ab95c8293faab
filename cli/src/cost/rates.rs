//! The rates file: what an hour of each resource costs.

use anyhow::{Context, Result, anyhow, bail};
use hearth_types::manifest;
use serde_json::Value;

/// A twelfth of a year.
pub const HOURS_IN_MONTH: f64 = 730.0;
/// A rate is for one core of the first, and for one GiB of the others.
pub const RESOURCES: [&str; 4] = ["cpu", "memory", "disk", "snapshots"];

#[derive(Debug, Default, PartialEq)]
pub struct Rates {
    pub currency: Option<String>,
    /// In the order of [`RESOURCES`].
    pub hourly: [Option<f64>; 4],
}

impl Rates {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let mut rates = Self::default();
        for (line, document) in
            manifest::values(file)?.into_iter().filter(|(_, document)| !document.is_null())
        {
            let fields = document
                .as_object()
                .with_context(|| format!("line {line}: expected lines such as `cpu: 0.03`"))?;
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                match (
                    key.to_lowercase().as_str(),
                    RESOURCES.iter().position(|known| known.eq_ignore_ascii_case(key)),
                ) {
                    (_, Some(index)) => {
                        let hint =
                            || anyhow!("{key} is {value}, and must be a number such as 0.03, or 0.08/month");
                        rates.hourly[index] = Some(hourly(value).ok_or_else(hint)?);
                    }
                    ("currency", _) => {
                        rates.currency =
                            Some(value.as_str().context("currency must be a word such as EUR")?.into())
                    }
                    _ => bail!("unknown key {key:?}; the keys are currency, {}", RESOURCES.join(", ")),
                }
            }
        }
        Ok(rates)
    }
}

fn hourly(value: &Value) -> Option<f64> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let (amount, period) = text.split_once('/').unwrap_or((&text, "hour"));
    let hours = match period.trim() {
        "hour" => 1.0,
        "month" => HOURS_IN_MONTH,
        _ => return None,
    };
    amount
        .trim()
        .parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
        .map(|amount| amount / hours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_by_the_hour_or_the_month_and_one_that_is_left_out_is_not_zero() {
        let rates = Rates::parse(
            "\u{feff}# ours\r\ncurrency: EUR\r\nCPU: 5e-1\r\ndisk: 73 / month\r\nsnapshots: 0\r\n".as_bytes(),
        );
        assert_eq!(
            rates.unwrap(),
            Rates { currency: Some("EUR".into()), hourly: [Some(0.5), None, Some(0.1), Some(0.0)] }
        );
        for (file, cause) in [
            ("cpu: 0,03", "cpu is \"0,03\""),
            ("cpu: -1", "must be a number"),
            ("ram: 1", "unknown key \"ram\""),
        ] {
            assert!(Rates::parse(file.as_bytes()).unwrap_err().to_string().contains(cause), "{file}");
        }
    }
}
