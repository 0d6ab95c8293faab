//! Judges a new version by the share of the requests that the gateways send it.
//!
//! The counts are kept only here. A controller that starts again begins the trial anew.

use std::time::Duration;

use hearth_types::app::{Canary, Check, Verdict};
use hearth_types::traffic::{Attempts, Rate};
use tokio::time::Instant;

/// By how many standard errors it must fail more often. It is looked at again and again, so chance gets many tries.
const SIGNIFICANCE: f64 = 3.0;
const FEWEST_FAILURES: f64 = 3.0;
/// A rate says nothing of a longer time than this.
const LONGEST_STEP: Duration = Duration::from_secs(2);

/// What has been seen of one revision since it first had a ready Machine.
pub struct Observation {
    pub revision: u64,
    began: Instant,
    looked: Instant,
    canary: Attempts,
    stable: Attempts,
}

impl Observation {
    pub fn begin(revision: u64, now: Instant) -> Self {
        Self { revision, began: now, looked: now, canary: Attempts::default(), stable: Attempts::default() }
    }

    pub fn note(&mut self, rate: Option<&Rate>, now: Instant) {
        let seconds = LONGEST_STEP.min(now - self.looked).as_secs_f64();
        self.looked = now;
        if let Some(rate) = rate {
            self.canary.add(rate.canary, seconds);
            self.stable.add(rate.stable, seconds);
        }
    }

    /// `None` while the trial goes on. `has_lasted` says whether its Machines have proved that they keep running.
    pub fn verdict(&self, settings: &Canary, has_lasted: bool) -> Option<Check> {
        let Self { canary, stable, .. } = self;
        let counts = format!(
            "{:.0} of its {:.0} requests failed, and {:.0} of the old version's {:.0}",
            canary.failed, canary.all, stable.failed, stable.all
        );
        if fails_more_often(*canary, *stable) {
            return Some(Check::ended(Verdict::Failed, counts));
        }
        let is_over = self.looked - self.began >= settings.duration().get();
        (is_over && has_lasted).then(|| Check::ended(Verdict::Passed, counts))
    }
}

/// The z-test for two proportions.
fn fails_more_often(canary: Attempts, stable: Attempts) -> bool {
    if canary.failed < FEWEST_FAILURES || stable.all < 1.0 {
        return false;
    }
    let pooled = (canary.failed + stable.failed) / (canary.all + stable.all);
    let error = (pooled * (1.0 - pooled) * (1.0 / canary.all + 1.0 / stable.all)).sqrt();
    canary.failed / canary.all - stable.failed / stable.all > SIGNIFICANCE * error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_difference_fails_a_canary() {
        let fails = |[failed, all]: [u32; 2], [old_failed, old_all]: [u32; 2]| {
            let canary = Attempts { all: all.into(), failed: failed.into() };
            fails_more_often(canary, Attempts { all: old_all.into(), failed: old_failed.into() })
        };
        assert!(fails([3, 10], [0, 90]));
        assert!(fails([10, 200], [2, 1800]));
        assert!(!fails([2, 2], [0, 1000]));
        assert!(!fails([12, 100], [90, 900]));
        assert!(!fails([100, 100], [900, 900]));
    }
}
