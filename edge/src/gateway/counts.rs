//! Counts the gateway's answers, of each App or Service and of all.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hearth_types::traffic::{Answers, Attempts};
use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::Instant;

static TOTALS: Mutex<Answers> = Mutex::new(Answers::NONE);

/// Told of the first request to an App or a Service since the last report.
pub static NEWS: Notify = Notify::const_new();
/// Told of a request that waits for an autoscaler, which should not have to wait for the next report as well.
pub static URGENT: Notify = Notify::const_new();

/// What one App or Service has been asked since the last report.
#[derive(Default)]
pub struct Tally(Mutex<Running>);

#[derive(Default)]
struct Running {
    counts: Counts,
    open: u32,
    /// When `open` was last added to the counts. `None` while there is nothing to report.
    counted: Option<Instant>,
}

#[derive(Default)]
pub struct Counts {
    pub answers: Answers,
    /// How long requests have been open, all together.
    pub open_seconds: f64,
    pub canary: Attempts,
    pub stable: Attempts,
}

/// A request counts as in flight until this is dropped.
pub struct InFlight(Arc<Tally>);

impl Running {
    fn count_open(&mut self) {
        let now = Instant::now();
        match self.counted.replace(now) {
            Some(before) => self.counts.open_seconds += f64::from(self.open) * (now - before).as_secs_f64(),
            None => NEWS.notify_one(),
        }
    }
}

impl Tally {
    pub fn open(self: &Arc<Self>) -> InFlight {
        let mut running = self.0.lock();
        running.count_open();
        running.open += 1;
        InFlight(self.clone())
    }

    pub fn note_answer(&self, status: StatusCode, taken: Duration) {
        let mut running = self.0.lock();
        running.count_open();
        running.counts.answers.note(status.is_server_error(), taken.as_secs_f64());
    }

    pub fn note_attempt(&self, is_canary: bool, has_failed: bool) {
        let counts = &mut self.0.lock().counts;
        let side = if is_canary { &mut counts.canary } else { &mut counts.stable };
        side.all += 1.0;
        side.failed += f64::from(u8::from(has_failed));
    }

    /// `None` if there has been no request.
    pub fn take(&self) -> Option<Counts> {
        let mut running = self.0.lock();
        running.counted?;
        running.count_open();
        if running.open == 0 {
            running.counted = None;
        }
        Some(std::mem::take(&mut running.counts))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut running = self.0.0.lock();
        running.count_open();
        running.open -= 1;
    }
}

/// Of all answers of this process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals(Answers);

impl Totals {
    pub fn current() -> Self {
        Self(TOTALS.lock().clone())
    }

    pub(super) fn count(status: StatusCode, taken: Duration) {
        TOTALS.lock().note(status.is_server_error(), taken.as_secs_f64());
    }
}

/// Shows in `/metrics` whatever its function gives.
pub struct Metrics(pub Box<dyn Fn() -> Option<Totals> + Send + Sync>);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(Totals(answers)) = self.0() else { return Ok(()) };
        encoder
            .encode_descriptor(
                "gateway_request_seconds",
                "Time until an answer starts.",
                None,
                MetricType::Histogram,
            )?
            .encode_histogram::<NoLabelSet>(answers.seconds, answers.count(), &answers.buckets(), None)?;
        encoder
            .encode_descriptor(
                "gateway_failures",
                "Answers with a status of 500 or more.",
                None,
                MetricType::Counter,
            )?
            .encode_counter::<NoLabelSet, _, u64>(&answers.failures, None)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_counts_for_as_long_as_it_is_open_also_across_reports() {
        let tally = Arc::new(Tally::default());
        let long = tally.open();
        let short = tally.open();
        tokio::time::sleep(Duration::from_secs(1)).await;
        drop(short);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(tally.take().unwrap().open_seconds, 3.0);
        tokio::time::sleep(Duration::from_secs(1)).await;
        drop(long);
        assert_eq!(tally.take().unwrap().open_seconds, 1.0);
        assert!(tally.take().is_none());
    }
}
