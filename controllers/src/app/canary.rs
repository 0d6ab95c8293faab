//! Judges a new version by the share of the requests that the gateways send it.
//!
//! The counts are kept only here. A controller that starts again begins the trial anew.

use std::time::Duration;

use hearth_types::App;
use hearth_types::app::{Canary, Check, Verdict};
use hearth_types::traffic::{Attempts, Rate};
use tokio::time::Instant;

use super::history::History;
use super::replica::Replica;
use super::target::Target;
use super::trial::Trial;
use crate::framework::Key;
use crate::traffic::Traffic;

/// By how many standard errors it must fail more often. It is looked at again and again, so chance gets many tries.
const SIGNIFICANCE: f64 = 3.0;
const FEWEST_FAILURES: f64 = 3.0;
/// A rate says nothing of a longer time than this.
const LONGEST_STEP: Duration = Duration::from_secs(2);

/// What has been seen of one revision since it first had a ready Machine.
pub struct Observation {
    revision: u64,
    began: Instant,
    looked: Instant,
    canary: Attempts,
    stable: Attempts,
}

impl Observation {
    fn begin(revision: u64, now: Instant) -> Self {
        Self { revision, began: now, looked: now, canary: Attempts::default(), stable: Attempts::default() }
    }

    fn note(&mut self, rate: Option<&Rate>, now: Instant) {
        let seconds = LONGEST_STEP.min(now - self.looked).as_secs_f64();
        self.looked = now;
        if let Some(rate) = rate {
            self.canary.add(rate.canary, seconds);
            self.stable.add(rate.stable, seconds);
        }
    }

    /// `None` while the trial goes on. `has_lasted` says whether its Machines have proved that they keep running.
    fn verdict(&self, settings: &Canary, has_lasted: bool) -> Option<Check> {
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

/// Takes the current revision's trial on, and notes its end in `history`. Gives how many Machines it may have until it has passed.
pub async fn advance(
    app: &App,
    history: &mut History,
    observation: &mut Option<Observation>,
    trial: &mut Trial,
    traffic: &Traffic,
    observe: impl FnOnce(&Target) -> Vec<Replica>,
) -> Option<usize> {
    let number = history.current.number;
    let earlier = observation.take().filter(|seen| seen.revision == number);
    let wanted = app.spec.replicas().max(0) as usize;
    let verdict = history.current.canary.as_ref()?.verdict;
    if verdict == Verdict::Passed {
        return None;
    }
    // With no replicas there is nothing to compare it with.
    let has_rival = verdict == Verdict::Failed || wanted > 0;
    let Some(settings) = app.spec.rollout.canary.as_ref().filter(|_| has_rival) else {
        history.current.canary = None;
        return None;
    };
    if verdict == Verdict::Failed {
        return Some(0);
    }
    let count = (wanted * usize::from(settings.percent())).div_ceil(100);
    let mut replicas = observe(&Target::new(app.clone(), &history.current));
    if earlier.is_none() && !replicas.iter().any(|replica| replica.is_current && replica.is_ready) {
        return Some(count);
    }
    let mut seen = earlier.unwrap_or_else(|| Observation::begin(number, Instant::now()));
    if let Some(rates) = traffic.rates().await {
        seen.note(rates.apps.get(&Key::of(&app.metadata)), Instant::now());
    }
    trial.judge(app, history, &mut replicas, Instant::now());
    let has_lasted = replicas.iter().any(|replica| replica.is_current && replica.is_proven);
    // A verdict is acted on only once it is stored. Otherwise a crash would begin the trial again, with old Machines gone.
    if let Some(check) = seen.verdict(settings, has_lasted) {
        history.current.canary = Some(check);
    }
    *observation = Some(seen);
    Some(count)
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
