//! Sizes and durations, as Docker writes them.

use std::time::Duration;

/// Such as `512m` or `1.5GB`. Every unit is a power of 1024.
pub fn bytes(text: &str) -> Option<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    let prefix = prefix.strip_suffix('i').filter(|prefix| !prefix.is_empty()).unwrap_or(prefix);
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)?;
    let bytes = number.trim_end().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (0.0..i64::MAX as f64).contains(&bytes).then_some(bytes as u64)
}

/// Such as `1m30s`.
pub fn duration(mut text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let factor = match unit {
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            "d" => 86400e9,
            "w" => 604800e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * factor;
        text = rest;
        if text.is_empty() {
            return (nanoseconds < i64::MAX as f64).then(|| Duration::from_nanos(nanoseconds.round() as u64));
        }
    }
}

pub fn show_duration(duration: Duration) -> String {
    let nanoseconds = duration.as_nanos() as f64;
    let minutes = duration.as_secs() / 60;
    let seconds = (duration - Duration::from_secs(minutes * 60)).as_nanos() as f64 / 1e9;
    match duration.as_nanos() {
        1..1_000 => format!("{nanoseconds}ns"),
        1_000..1_000_000 => format!("{}µs", nanoseconds / 1e3),
        1_000_000..1_000_000_000 => format!("{}ms", nanoseconds / 1e6),
        _ if minutes == 0 => format!("{seconds}s"),
        _ if minutes < 60 => format!("{minutes}m{seconds}s"),
        _ => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}
