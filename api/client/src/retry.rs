//! Pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double up to a ceiling, with jitter so that clients that failed together do not return together.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    /// `None` until the first failure since a success.
    delays: Option<ExponentialBackoff>,
}

impl Backoff {
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        // The jitter adds up to as much again.
        let schedule = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(ceiling / 2);
        Self { schedule: schedule.with_jitter().without_max_times(), delays: None }
    }

    /// The delay before the next attempt.
    pub fn delay(&mut self) -> Duration {
        self.delays.get_or_insert_with(|| self.schedule.build()).next().unwrap_or_default()
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }

    /// Whether the next failure is the first since a success, and so is worth a line in the log.
    pub fn is_reset(&self) -> bool {
        self.delays.is_none()
    }

    /// Starts again from the first delay, after a success.
    pub fn reset(&mut self) {
        self.delays = None;
    }
}

/// The copy starts from the first delay.
impl Clone for Backoff {
    fn clone(&self) -> Self {
        Self { schedule: self.schedule, delays: None }
    }
}

impl Default for Backoff {
    /// Suits requests to the API server.
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(3))
    }
}
