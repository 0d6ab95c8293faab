//! A version that crashes soon after its start never replaces a good one.
//!
//! A new Machine serves as soon as it is ready. But until a revision has completed, its Machines take the place of
//! old ones only once one of them has stayed ready for `rollout.minReady`. One that has been restarted must last that
//! long itself. While it fails, old Machines that are lost are made again. An App with a Volume has no room for both, so it goes back to its last good revision instead.
//!
//! The time is measured here, since a host's clock may be wrong. A controller that starts again only waits longer.

use std::collections::HashMap;
use std::time::Duration;

use hearth_types::condition::Standing;
use hearth_types::{App, Reason};
use tokio::time::Instant;

use super::history::History;
use super::replica::Replica;
use super::status::is_late;

/// The reasons of a Stalled Machine that its template is to blame for.
const UNUSABLE: [Reason; 5] = [
    Reason::CannotStart,
    Reason::CommandNotFound,
    Reason::ImageDenied,
    Reason::ImageInvalid,
    Reason::ImageNotFound,
];
/// The reasons of a Machine that has not begun, and may yet. It has until the rollout's deadline.
const UNSTARTED: [Reason; 2] = [Reason::ImagePullFailed, Reason::StartFailed];

/// What has been seen of one App's Machines.
#[derive(Default)]
pub struct Trial {
    /// By a Machine's UID and its count of restarts.
    ready_since: HashMap<(Option<String>, u32), Instant>,
}

impl Trial {
    /// Sets `is_proven` and `is_of_good_revision` of each replica. Gives how long it is until the next has been ready for long enough.
    pub fn judge(
        &mut self,
        app: &App,
        history: &History,
        replicas: &mut [Replica],
        now: Instant,
    ) -> Option<Duration> {
        let min_ready = app.spec.rollout.min_ready().get();
        let seen = std::mem::take(&mut self.ready_since);
        let mut waits = Vec::new();
        for replica in replicas.iter_mut().filter(|replica| replica.is_ready) {
            let run = (replica.meta.uid.clone(), replica.restarts);
            let since = seen.get(&run).copied().unwrap_or(now);
            self.ready_since.insert(run, since);
            let left = min_ready.saturating_sub(now - since);
            replica.is_proven = left.is_zero();
            if !replica.is_proven {
                waits.push(left);
            }
        }

        for replica in replicas.iter_mut() {
            let mut completed = history.earlier.iter().filter(|revision| revision.completed);
            replica.is_of_good_revision = completed.any(|revision| revision.hash == replica.revision);
        }
        let has_lasted = replicas.iter().any(|replica| replica.is_current && replica.is_proven);
        // A first version replaces nothing, so it is enough that it passes its check.
        let spec = &app.spec.template.spec;
        let is_first_and_checked =
            history.earlier.is_empty() && (spec.port.is_some() || spec.readiness.is_some());
        for replica in replicas.iter_mut().filter(|replica| replica.is_current && replica.is_ready) {
            let is_vouched_for = replica.restarts == 0 && (has_lasted || is_first_and_checked);
            replica.is_proven |= history.current.completed || is_vouched_for;
        }
        if history.current.completed { None } else { waits.into_iter().min() }
    }
}

/// Why the current revision of an App with a Volume is to be given up for the last good one, if it is.
pub fn failure(app: &App, history: &History, replicas: &[Replica]) -> Option<String> {
    if history.way_back().is_none() || app.spec.template.spec.volumes.is_empty() {
        return None;
    }
    let replica = replicas.iter().find(|replica| replica.is_current && !replica.is_ready)?;
    let outcome = replica.outcome.as_ref()?;
    let is_unusable = outcome.standing == Standing::Stalled && UNUSABLE.contains(&outcome.reason);
    // One that is merely slow is left alone: it may be recovering its data.
    let keeps_ending = replica.restarts >= hearth_types::app::HOPELESS_RESTARTS;
    let never_starts = UNSTARTED.contains(&outcome.reason) && is_late(app, history, replicas);
    (is_unusable || keeps_ending || never_starts)
        .then(|| outcome.message.replace("; it is being started again", ""))
}

/// Whether the current revision has shown a fault, and has no Machine that has proved itself.
pub fn is_failing(app: &App, history: &History, replicas: &[Replica]) -> bool {
    let mut own = replicas.iter().filter(|replica| replica.is_current);
    let is_faulty = |replica: &Replica| {
        replica.restarts > 0
            || replica.outcome.as_ref().is_some_and(|outcome| outcome.standing == Standing::Stalled)
    };
    !own.clone().any(|replica| replica.is_proven) && (is_late(app, history, replicas) || own.any(is_faulty))
}

#[cfg(test)]
mod tests {
    use hearth_types::Outcome;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::app::plan::tests::replica;

    /// Looks at two new Machines at each of these seconds, with these counts of restarts. Gives the last verdicts.
    fn proven(looks: &[(u64, [u32; 2])]) -> Vec<bool> {
        let app: App =
            serde_json::from_value(json!({"metadata": {}, "spec": {"template": {"port": 80}}})).unwrap();
        let mut history = History::of(&app, &[], Timestamp::UNIX_EPOCH);
        history.earlier.push(history.current.clone());
        let start = Instant::now();
        let mut trial = Trial::default();
        let mut verdicts = Vec::new();
        for (second, restarts) in looks {
            let mut replicas = [("a", restarts[0]), ("b", restarts[1])].map(|(name, restarts)| Replica {
                restarts,
                is_proven: false,
                ..replica(name, true, true)
            });
            trial.judge(&app, &history, &mut replicas, start + Duration::from_secs(*second));
            verdicts = replicas.iter().map(|replica| replica.is_proven).collect();
        }
        verdicts
    }

    #[test]
    fn an_app_with_a_volume_goes_back_at_the_deadline_only_if_its_command_has_not_begun() {
        let template = json!({"volumes": [{"name": "data", "path": "/data"}]});
        let app: App =
            serde_json::from_value(json!({"metadata": {}, "spec": {"template": template}})).unwrap();
        let goes_back = |started_at, reason| {
            let mut history = History::of(&app, &[], started_at);
            let mut good = History::of(&App::default(), &[], started_at).current;
            good.completed = true;
            history.earlier.push(good);
            let outcome = Some(Outcome::reconciling(reason, ""));
            failure(&app, &history, &[Replica { outcome, ..replica("a", true, false) }]).is_some()
        };
        assert!(goes_back(Timestamp::UNIX_EPOCH, Reason::ImagePullFailed));
        assert!(!goes_back(Timestamp::now(), Reason::ImagePullFailed));
        assert!(!goes_back(Timestamp::UNIX_EPOCH, Reason::NotReady));
    }

    #[test]
    fn a_machine_is_proven_by_lasting_and_not_by_being_ready_each_time_it_is_seen() {
        assert_eq!(proven(&[(0, [0, 0]), (4, [0, 0])]), [false, false]);
        assert_eq!(proven(&[(0, [0, 0]), (5, [0, 0])]), [true, true]);
        assert_eq!(proven(&[(0, [0, 0]), (4, [1, 1]), (8, [2, 2]), (12, [3, 3])]), [false, false]);
        assert_eq!(proven(&[(0, [0, 0]), (5, [0, 1])]), [true, false]);
        assert_eq!(proven(&[(0, [0, 0]), (5, [0, 1]), (10, [0, 1])]), [true, true]);
    }
}
