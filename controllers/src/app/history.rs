//! The templates that an App has had, and which of them its Machines belong to.
//!
//! A revision keeps its hash, and so its Machines, for as long as the App's template means the same.

use hearth_types::app::{Check, Revision};
use hearth_types::{App, Reason, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::cause;
use super::replica::Replica;

const KEPT: usize = 10;
/// The earlier ones are dropped beyond this, so that the App stays far below the size of an object.
const KEPT_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct History {
    /// Oldest first.
    pub earlier: Vec<Revision>,
    pub current: Revision,
}

/// A name for a template that is new. The UID is in it so that an App made again never meets its forerunner's names.
fn hash(app: &App) -> String {
    let mut parts = vec![json!(app.uid()), json!(app.spec.template)];
    parts.extend(app.spec.suspend_after_idle.as_ref().map(|length| json!(length)));
    let hash = digest(&SHA256, json!(parts).to_string().as_bytes());
    hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn inputs(revision: &Revision) -> Option<&String> {
    revision.template.annotations.get(labels::INPUTS)
}

impl History {
    /// `app` has its template resolved. `same_inputs` are other fingerprints of the data that it reads.
    pub fn of(app: &App, same_inputs: &[String], now: Timestamp) -> Self {
        // Stored times have whole seconds, and must compare equal to what is stored.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        let mut earlier = app.history().to_vec();
        let mut current = Revision {
            number: earlier.last().map_or(1, |last| last.number + 1),
            hash: hash(app),
            started_at: now.clone(),
            completed: false,
            template: app.spec.template.clone(),
            suspend_after_idle: app.spec.suspend_after_idle.clone(),
            image_digest: None,
            failure: None,
            release: None,
            canary: None,
            cause: None,
            commit: None,
        };
        let is_the_same = |known: &&Revision| {
            let has_same_data = inputs(known) == inputs(&current)
                || inputs(known).is_some_and(|fingerprint| same_inputs.contains(fingerprint));
            has_same_data && known.is_declared_as(&current.template, &current.suspend_after_idle)
        };
        let known = earlier.iter().rfind(is_the_same).cloned();
        if let Some(known) = &known {
            current.hash = known.hash.clone();
        }

        if let Some(stored) = earlier.pop_if(|last| last.hash == current.hash) {
            current = Revision {
                template: current.template,
                suspend_after_idle: current.suspend_after_idle,
                ..stored
            };
            // With no replicas a template proves nothing, and its rollout has not begun.
            let was_empty = app.outcome().is_some_and(|outcome| outcome.reason == Reason::ScaledToZero);
            if was_empty && !current.completed && app.spec.replicas() > 0 {
                current.started_at = now;
            }
            return Self { earlier, current };
        }

        // Neither new data in a Secret nor going back to a template brings what has been pushed to its tag since.
        let has_run_well = |known: &&Revision| {
            known.completed && known.is_declared_as(&current.template, &current.suspend_after_idle)
        };
        current.image_digest =
            earlier.iter().rfind(has_run_well).and_then(|known| known.image_digest.clone());
        cause::explain(&mut current, app, earlier.last(), known.as_ref().map(|known| known.number));
        // Going back must work at once, and an old migration may not even know the database any more.
        if known.is_none_or(|known| !known.completed) {
            let has_good = earlier.iter().any(|known| known.completed);
            current.release = app.spec.release.as_ref().map(|_| Check::default());
            current.canary = app.spec.rollout.canary.as_ref().filter(|_| has_good).map(|_| Check::default());
        }
        earlier.retain(|known| known.hash != current.hash);
        while earlier.len() >= KEPT || json!(earlier).to_string().len() > KEPT_BYTES {
            // A run of broken templates must not push out the last one that worked.
            let is_last_good =
                earlier.len() > 1 && earlier.iter().rposition(|known| known.completed) == Some(0);
            earlier.remove(usize::from(is_last_good));
        }
        Self { earlier, current }
    }

    /// The latest revision before the current one that completed.
    pub fn last_good(&self) -> Option<&Revision> {
        self.earlier.iter().rfind(|revision| revision.completed)
    }

    /// That one, while the current revision has not completed. One that differs only in a Secret's data is no way
    /// back, since a new Machine of it would get the same data.
    pub fn way_back(&self) -> Option<&Revision> {
        let Revision { completed, template, suspend_after_idle, .. } = &self.current;
        self.last_good().filter(|good| !completed && !good.is_declared_as(template, suspend_after_idle))
    }

    /// Marks the revisions that have had all of the App's Machines, and have proved themselves.
    pub fn note_completion(&mut self, wanted: usize, replicas: &[Replica]) {
        if wanted == 0 {
            return;
        }
        let proven = |hash: &str| {
            replicas.iter().filter(|replica| replica.revision == hash && replica.is_proven).count()
        };
        let has_all = replicas.len() == wanted && proven(&self.current.hash) == wanted;
        self.current.completed |= has_all && self.current.is_cleared();
        // The next may have begun before it had been ready for long enough.
        for revision in &mut self.earlier {
            revision.completed |=
                revision.failure.is_none() && revision.is_cleared() && proven(&revision.hash) >= wanted;
        }
    }

    pub fn is_on_trial(&self, hash: &str) -> bool {
        self.earlier
            .iter()
            .chain([&self.current])
            .any(|revision| revision.hash == hash && !revision.is_cleared())
    }

    pub fn into_list(mut self) -> Vec<Revision> {
        self.earlier.push(self.current);
        self.earlier
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn app(template: Value) -> App {
        let app = json!({"metadata": {"name": "web", "uid": "1"}, "spec": {"template": template}});
        serde_json::from_value(app).unwrap()
    }

    /// Gives the App a template, and stores the history that follows.
    fn roll(app: &mut App, template: Value, is_complete: bool) -> Revision {
        app.spec.template = serde_json::from_value(template).unwrap();
        let mut history = History::of(app, &["whole".into()], Timestamp::UNIX_EPOCH);
        history.current.completed |= is_complete;
        let current = history.current.clone();
        app.status.get_or_insert_default().history = history.into_list();
        current
    }

    fn numbers(app: &App) -> Vec<u64> {
        app.history().iter().map(|revision| revision.number).collect()
    }

    #[test]
    fn the_hash_of_a_template_never_changes() {
        assert_eq!(hash(&app(json!({"image": "host", "command": ["true"], "port": 80}))), "dc39b4fd");
    }

    #[test]
    fn a_template_that_comes_back_moves_to_the_end_with_its_hash() {
        let app = &mut App::default();
        let first = roll(app, json!({"gracePeriod": "1m"}), true);
        roll(app, json!({}), true);
        assert_eq!(roll(app, json!({"gracePeriod": 60}), true).hash, first.hash);
        assert_eq!(numbers(app), [2, 3]);
    }

    #[test]
    fn a_field_that_only_a_later_release_knows_rolls_nothing() {
        let app = &mut App::default();
        let template = json!({"image": "host", "fromALaterRelease": true});
        roll(app, template.clone(), true);
        app.status.as_mut().unwrap().history[0].hash = "hash of all its fields".into();
        let current = roll(app, template, false);
        assert_eq!((current.number, &*current.hash), (1, "hash of all its fields"));
    }

    #[test]
    fn another_fingerprint_of_the_same_data_rolls_nothing() {
        let app = &mut App::default();
        let with = |fingerprint: &str| json!({"annotations": {labels::INPUTS: fingerprint}});
        let first = roll(app, with("whole"), true);
        assert_eq!(roll(app, with("keys that are read"), false).hash, first.hash);
        assert_eq!(roll(app, with("new data"), false).number, 2);
    }

    #[test]
    fn only_a_new_template_looks_its_tag_up_again() {
        let app = &mut App::default();
        let with = |word: &str, data: &str| json!({"image": "shop", "args": [word], "annotations": {labels::INPUTS: data}});
        let pin = |app: &mut App, digest: &str| {
            app.status.as_mut().unwrap().history.last_mut().unwrap().image_digest = Some(digest.into());
        };
        roll(app, with("good", "1"), true);
        pin(app, "first");
        assert_eq!(roll(app, with("good", "2"), true).image_digest.unwrap(), "first");
        assert_eq!(roll(app, with("bad", "2"), false).image_digest, None);
        pin(app, "second");
        assert_eq!(roll(app, with("good", "2"), true).image_digest.unwrap(), "first");
        assert_eq!(roll(app, with("bad", "2"), false).image_digest, None);
    }

    #[test]
    fn each_revision_says_its_cause_and_only_a_new_one_has_a_release_step() {
        let app = &mut App::default();
        app.spec.release = Some(Default::default());
        let with = |word: &str, data: &str| json!({"args": [word], "annotations": {labels::INPUTS: data}});
        let seen = [with("a", "1"), with("a", "2"), with("b", "2"), with("a", "2")].map(|template| {
            let revision = roll(app, template, true);
            format!("{} {}", revision.cause.unwrap(), revision.release.is_some())
        });
        let data = "new data in a Secret or ConfigMap true";
        assert_eq!(seen, ["created true", data, "changed args true", "back to revision 2 false"]);
    }

    #[test]
    fn a_template_that_never_ran_has_not_completed() {
        let mut history = History::of(&App::default(), &[], Timestamp::UNIX_EPOCH);
        history.note_completion(0, &[]);
        assert!(!history.current.completed);
    }

    #[test]
    fn the_last_template_that_worked_outlasts_any_number_that_did_not() {
        let app = &mut App::default();
        for version in 1..=30 {
            roll(app, json!({"args": [version.to_string()]}), version <= 2);
        }
        assert_eq!(numbers(app), [2, 22, 23, 24, 25, 26, 27, 28, 29, 30]);
    }
}
