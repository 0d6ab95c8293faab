//! The templates that an App has had, which `hearth rollout undo` goes back to.

use hearth_types::App;
use hearth_types::app::Revision;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::plan;
use super::status::SCALED_TO_ZERO;

const KEPT: usize = 10;
/// The earlier ones are dropped beyond this, so that the App stays far below the size of an object.
const KEPT_BYTES: usize = 128 << 10;

/// Its history with the current template last.
pub fn updated(app: &App, is_complete: bool, now: Timestamp) -> Vec<Revision> {
    let (mut history, hash) = (app.history().to_vec(), plan::revision(app));
    // Stored times have whole seconds, and must compare equal to what is stored.
    let started_at = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    if history.last().is_none_or(|last| last.hash != hash) {
        let number = history.last().map_or(1, |last| last.number + 1);
        history.retain(|earlier| earlier.hash != hash);
        while history.len() >= KEPT || json!(history).to_string().len() > KEPT_BYTES {
            // A run of broken templates must not push out the last one that worked.
            let is_last_good =
                history.len() > 1 && history.iter().rposition(|earlier| earlier.completed) == Some(0);
            history.remove(usize::from(is_last_good));
        }
        history.push(Revision {
            number,
            hash,
            started_at: started_at.clone(),
            completed: false,
            template: app.spec.template.clone(),
            suspend_after_idle: app.spec.suspend_after_idle.clone(),
        });
    }
    if let Some(current) = history.last_mut() {
        // With no replicas a template proves nothing, and its rollout has not begun.
        let was_empty = app.outcome().is_some_and(|outcome| outcome.reason == SCALED_TO_ZERO);
        if was_empty && !current.completed && app.spec.replicas() > 0 {
            current.started_at = started_at;
        }
        current.completed |= is_complete && app.spec.replicas() > 0;
    }
    history
}

/// When the current rollout is late. `None` once it has completed.
pub fn deadline(app: &App, history: &[Revision]) -> Option<Timestamp> {
    history
        .last()
        .filter(|current| !current.completed)?
        .started_at
        .0
        .checked_add(app.spec.rollout.deadline().get())
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roll(app: &mut App, version: u32, is_complete: bool) -> Vec<u64> {
        app.spec.template.spec.args = vec![version.to_string()];
        app.status.get_or_insert_default().history = updated(app, is_complete, Timestamp::UNIX_EPOCH);
        app.status.iter().flat_map(|status| &status.history).map(|revision| revision.number).collect()
    }

    #[test]
    fn a_template_that_comes_back_moves_to_the_end() {
        let app = &mut App::default();
        assert_eq!(
            [1, 2, 2, 1].map(|version| roll(app, version, true)),
            [vec![1], vec![1, 2], vec![1, 2], vec![2, 3]]
        );
    }

    #[test]
    fn a_template_that_never_ran_has_not_completed() {
        let mut app = App::default();
        app.spec.replicas = Some(0);
        assert!(!updated(&app, true, Timestamp::UNIX_EPOCH)[0].completed);
    }

    #[test]
    fn the_last_template_that_worked_outlasts_any_number_that_did_not() {
        let app = &mut App::default();
        let numbers =
            (1..=30).map(|version| roll(app, version, version <= 2)).fold(Vec::new(), |_, last| last);
        assert_eq!(numbers, [2, 22, 23, 24, 25, 26, 27, 28, 29, 30]);
    }
}
