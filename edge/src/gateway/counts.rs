//! Counts the gateway's answers, of each App and of all.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// Each has twice the bound of the one before, from a millisecond on. The last has none.
const BUCKETS: usize = 16;

static TOTALS: Mutex<Totals> = Mutex::new(Totals { buckets: [0; BUCKETS], seconds: 0.0, failures: 0 });

/// Told of an App's first request since the last report.
pub static NEWS: Notify = Notify::const_new();

/// One App's answers since the last report.
#[derive(Default)]
pub struct Tally {
    pub requests: AtomicU32,
    pub failures: AtomicU32,
}

impl Tally {
    pub fn count(&self, status: StatusCode) {
        if status.is_server_error() {
            self.failures.fetch_add(1, Relaxed);
        }
        if self.requests.fetch_add(1, Relaxed) == 0 {
            NEWS.notify_one();
        }
    }
}

/// Of all answers of this process. They are plain numbers, so that another process can show them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    buckets: [u64; BUCKETS],
    seconds: f64,
    failures: u64,
}

fn bound(bucket: usize) -> f64 {
    if bucket + 1 < BUCKETS { 0.001 * f64::from(1 << bucket) } else { f64::MAX }
}

impl Totals {
    pub fn current() -> Self {
        TOTALS.lock().clone()
    }

    pub(super) fn count(status: StatusCode, taken: Duration) {
        let seconds = taken.as_secs_f64();
        let bucket = (0..BUCKETS).find(|bucket| seconds <= bound(*bucket)).unwrap_or_default();
        let mut totals = TOTALS.lock();
        totals.buckets[bucket] += 1;
        totals.seconds += seconds;
        totals.failures += u64::from(status.is_server_error());
    }
}

/// Shows in `/metrics` whatever its function gives.
pub struct Metrics(pub Box<dyn Fn() -> Option<Totals> + Send + Sync>);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(totals) = self.0() else { return Ok(()) };
        let buckets: Vec<(f64, u64)> =
            totals.buckets.iter().enumerate().map(|(bucket, count)| (bound(bucket), *count)).collect();
        encoder
            .encode_descriptor(
                "gateway_request_seconds",
                "Time until an answer starts.",
                None,
                MetricType::Histogram,
            )?
            .encode_histogram::<NoLabelSet>(totals.seconds, totals.buckets.iter().sum(), &buckets, None)?;
        encoder
            .encode_descriptor(
                "gateway_failures",
                "Answers with a status of 500 or more.",
                None,
                MetricType::Counter,
            )?
            .encode_counter::<NoLabelSet, _, u64>(&totals.failures, None)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}
