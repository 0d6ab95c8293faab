//! What the gateways serve, which passes through the servers' memory to those who follow it, and never enters the store.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How often rates are reported, and sent on.
pub const INTERVAL: std::time::Duration = std::time::Duration::from_secs(1);
/// A gateway that has served more Apps reports the busiest.
pub const APPS_IN_A_REPORT: usize = 5000;
/// Each has twice the bound of the one before, from a millisecond on. The last has none.
const BUCKETS: usize = 16;

/// What one App, or one Service behind an Ingress, has been asked lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rate {
    pub namespace: String,
    pub name: String,
    pub requests_per_second: f64,
    /// Answers with a status of 500 or more.
    pub failures_per_second: f64,
    /// How many requests were open, on average.
    #[serde(default)]
    pub in_flight: f64,
    /// For an App with `rollout.canary`: how the version on trial does, and how the others do.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub canary: Attempts,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub stable: Attempts,
}

/// The requests that were sent to some Machines. One that was tried again counts each time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    pub all: f64,
    pub failed: f64,
}

impl Attempts {
    pub fn add(&mut self, other: Self, weight: f64) {
        self.all += other.all * weight;
        self.failed += other.failed * weight;
    }
}

/// One line of `GET /traffic`. What has no requests is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Timestamp,
    pub apps: Vec<Rate>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Rate>,
}

/// `POST /traffic`.
#[doc(hidden)]
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub apps: Vec<Served>,
    #[serde(default)]
    pub services: Vec<Served>,
}

#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Served {
    #[serde(flatten)]
    pub rate: Rate,
    /// Since the last report.
    #[serde(default)]
    pub answers: Answers,
}

/// Some answers, by how long each took to start. They are plain numbers, so that another process can show them.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    buckets: [u64; BUCKETS],
    pub seconds: f64,
    pub failures: u64,
}

fn bound(bucket: usize) -> f64 {
    if bucket + 1 < BUCKETS { 0.001 * f64::from(1 << bucket) } else { f64::INFINITY }
}

impl Answers {
    pub const NONE: Self = Self { buckets: [0; BUCKETS], seconds: 0.0, failures: 0 };

    pub fn note(&mut self, has_failed: bool, seconds: f64) {
        let bucket = (0..BUCKETS).find(|bucket| seconds <= bound(*bucket)).unwrap_or_default();
        self.buckets[bucket] += 1;
        self.seconds += seconds;
        self.failures += u64::from(has_failed);
    }

    pub fn add(&mut self, other: &Self) {
        for (own, more) in self.buckets.iter_mut().zip(other.buckets) {
            *own = own.saturating_add(more);
        }
        self.seconds += other.seconds;
        self.failures = self.failures.saturating_add(other.failures);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().copied().fold(0, u64::saturating_add)
    }

    /// Each upper bound in seconds, with the answers between the bound before and that one.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        self.buckets.iter().enumerate().map(|(bucket, count)| (bound(bucket), *count)).collect()
    }
}
