//! Sums up measurements, and prints them.

use std::time::{Duration, Instant};

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// By nearest rank, so the 99th of fewer than 100 values is the largest.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn median(values: impl AsRef<[f64]>) -> f64 {
    percentile(values.as_ref(), 50)
}

/// With three digits, or as a whole number.
pub fn rounded(value: f64) -> String {
    let decimals = [10.0, 100.0].iter().filter(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

/// The median and, in brackets, the 1st and the 99th percentile.
pub fn with_spread(values: &[f64]) -> String {
    let [least, middle, most] = [1, 50, 99].map(|percent| rounded(percentile(values, percent)));
    format!("{middle} ({least} to {most})")
}

pub fn report(what: &str, times: Vec<Duration>) {
    let times = Vec::from_iter(times.into_iter().map(millis));
    let [middle, tail] = [50, 99].map(|percent| rounded(percentile(&times, percent)));
    println!("{what}: median {middle} ms, p99 {tail} ms, of {}", times.len());
}
