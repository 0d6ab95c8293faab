//! Pauses between attempts.

use std::time::Duration;

/// Delays that double up to a ceiling, with jitter so that clients that failed together do not return together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    ceiling: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        Self { first, ceiling, next: first }
    }

    /// The delay before the next attempt.
    pub fn delay(&mut self) -> Duration {
        let delay = self.next.mul_f64(0.75 + fastrand::f64() / 4.0);
        self.next = self.next.saturating_mul(2).min(self.ceiling);
        delay
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }

    /// Whether the next failure is the first since a success, and so is worth a line in the log.
    pub fn is_reset(&self) -> bool {
        self.next == self.first
    }

    /// Starts again from the first delay, after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

impl Default for Backoff {
    /// Suits requests to the API server.
    fn default() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(3))
    }
}
