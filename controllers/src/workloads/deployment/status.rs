//! Sums a Deployment's ReplicaSets up, with the conditions that kubectl and Helm wait for.

use hearth_types::kubernetes::condition::{self, stored_time};
use hearth_types::kubernetes::workload::ReplicasStatus;
use hearth_types::kubernetes::{Condition, Deployment};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::plan::{Sets, leeway};
use crate::workloads::replica_set::FAILURE;

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const UPDATING: &str = "ReplicaSetUpdated";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";

/// With the time at which the rollout counts as stuck, if nothing happens until then.
pub fn of(deployment: &Deployment, sets: &Sets, now: Timestamp) -> (ReplicasStatus, Option<Timestamp>) {
    let sum = |count: fn(&ReplicasStatus) -> u32| sets.all().map(|set| count(&set.status)).sum::<u32>();
    let available_replicas = sum(|status| status.available_replicas);
    let asked: u32 = sets.all().map(|set| set.spec.replicas).sum();
    let mut status = ReplicasStatus {
        observed_generation: deployment.metadata.generation.unwrap_or_default(),
        replicas: sum(|status| status.replicas),
        updated_replicas: sets.current.as_ref().map_or(0, |set| set.status.replicas),
        ready_replicas: sum(|status| status.ready_replicas),
        available_replicas,
        unavailable_replicas: asked.saturating_sub(available_replicas),
        conditions: deployment.status.conditions.clone(),
        ..Default::default()
    };

    let has_enough = available_replicas as usize + leeway(deployment).1 >= deployment.spec.replicas as usize;
    let available = if has_enough {
        Condition::new("Available", true)
            .because("MinimumReplicasAvailable", "Deployment has minimum availability.")
    } else {
        Condition::new("Available", false)
            .because("MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
    };
    set(&mut status.conditions, available, false, now);
    let deadline = note_progress(deployment, sets, &mut status, now);
    match sets.all().find_map(|set| condition::find(&set.status.conditions, FAILURE)) {
        Some(failure) => set(&mut status.conditions, failure.clone(), false, now),
        None => status.conditions.retain(|condition| condition.name != FAILURE),
    }
    (status, deadline)
}

/// It keeps its time of update, unless it differs or `is_news`.
fn set(conditions: &mut Vec<Condition>, mut new: Condition, is_news: bool, now: Timestamp) {
    let same = condition::find(conditions, &new.name)
        .filter(|old| old.reason == new.reason && old.message == new.message);
    let kept = same.filter(|_| !is_news).and_then(|old| old.last_update_time.clone());
    new.last_update_time = kept.or(Some(stored_time(now)));
    condition::set(conditions, new, now);
}

fn note_progress(
    deployment: &Deployment,
    sets: &Sets,
    status: &mut ReplicasStatus,
    now: Timestamp,
) -> Option<Timestamp> {
    if deployment.spec.paused {
        let paused = Condition::new(PROGRESSING, true).because("DeploymentPaused", "Deployment is paused");
        set(&mut status.conditions, Condition { status: "Unknown".into(), ..paused }, false, now);
        return None;
    }
    let name = sets.current.as_ref().map(|set| set.name_any()).unwrap_or_default();
    let about = |holds: bool, reason: &str, what: &str| {
        Condition::new(PROGRESSING, holds).because(reason, format!("ReplicaSet {name:?} {what}."))
    };
    let complete = about(true, COMPLETE, "has successfully progressed");
    let updating = about(true, UPDATING, "is progressing");
    let timed_out = about(false, TIMED_OUT, "has timed out progressing");
    let earlier = condition::find(&status.conditions, PROGRESSING).cloned().unwrap_or_default();

    let wanted = deployment.spec.replicas;
    let has_only_current = sets.current.is_some() && status.replicas == status.updated_replicas;
    let is_complete = status.replicas == wanted && status.available_replicas == wanted;
    // A Pod that fails later, or a new count, is no new rollout.
    if has_only_current && (is_complete || earlier.message == complete.message) {
        set(&mut status.conditions, complete, false, now);
        return None;
    }
    let before = &deployment.status;
    let has_progressed = status.updated_replicas > before.updated_replicas
        || status.available_replicas > before.available_replicas
        || status.replicas.saturating_sub(status.updated_replicas)
            < before.replicas.saturating_sub(before.updated_replicas)
        || (earlier.message != updating.message && earlier.message != timed_out.message);
    let since = earlier.last_update_time.filter(|_| !has_progressed).map_or(now, |time| time.0);
    let deadline = since + SignedDuration::from_secs(deployment.spec.progress_deadline_seconds.into());
    if !has_progressed && (earlier.reason == TIMED_OUT || deadline <= now) {
        set(&mut status.conditions, timed_out, false, now);
        return None;
    }
    set(&mut status.conditions, updating, has_progressed, now);
    Some(deadline)
}
