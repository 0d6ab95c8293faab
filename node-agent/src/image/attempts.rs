//! Lets all who want one image share one attempt to pull it, and spaces out the attempts that fail.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::registry::Progress;
use super::{Image, ImageError};

/// The replicas of an App ask within this time, and share one answer from the registry.
const SHARED_FOR: Duration = Duration::from_secs(1);
/// While a registry is in trouble.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// While someone has to push the image, or to mend it. A look at its tag costs no quota.
const LONGEST_PAUSE_FOR_A_FIX: Duration = Duration::from_secs(60);
/// How long a failure and its downloads are remembered once nobody asks.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Attempts(parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<Attempt>>>>);

#[derive(Default)]
pub struct Attempt {
    /// With the time until which it stands.
    last: Option<(Instant, Result<Image, ImageError>)>,
    failing_since: Option<Instant>,
    pub progress: Arc<Progress>,
}

impl Attempts {
    pub fn of(&self, name: String) -> Arc<tokio::sync::Mutex<Attempt>> {
        self.forget_old();
        self.0.lock().entry(name).or_default().clone()
    }

    pub fn forget_old(&self) {
        let is_recent = |attempt: &Attempt| match &attempt.last {
            Some((until, Err(_))) => Instant::now() < *until + REMEMBERED_FOR,
            Some((until, Ok(_))) => Instant::now() < *until,
            None => false,
        };
        self.0.lock().retain(|_, attempt| {
            Arc::strong_count(attempt) > 1 || attempt.try_lock().is_ok_and(|attempt| is_recent(&attempt))
        });
    }
}

impl Attempt {
    /// The last result, unless it is time to ask again.
    pub fn standing(&self) -> Option<Result<Image, ImageError>> {
        self.last.as_ref().filter(|(until, _)| Instant::now() < *until).map(|(_, result)| result.clone())
    }

    /// The pause after a failure is a quarter of the time for which it has been failing.
    pub fn record(&mut self, result: Result<Image, ImageError>) {
        let now = Instant::now();
        let Err(error) = &result else {
            *self = Self { last: Some((now + SHARED_FOR, result)), ..Default::default() };
            return;
        };
        let growing = (now - *self.failing_since.get_or_insert(now)) / 4;
        let pause = match error {
            ImageError::Throttled(_, wait) => growing.min(LONGEST_PAUSE).max(*wait),
            ImageError::Failed(_) => growing.min(LONGEST_PAUSE),
            _ => {
                self.progress.drop_downloads();
                growing.min(LONGEST_PAUSE_FOR_A_FIX)
            }
        };
        self.last = Some((now + pause.max(SHARED_FOR), result));
    }
}
