//! What a store needs before it serves again from an earlier moment: revisions that are higher than any before, and a mark
//! on the work that may have been done since.

use std::time::SystemTime;

use hearth_types::kubernetes::pod::RestartPolicy;
use hearth_types::kubernetes::{Job, Pod};
use hearth_types::labels::{APP, IMAGE, RESTORED_AT, RESTORED_OWING, RUN_REQUEST};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

/// More writes than a cluster can have made since its backup, if the clock is of no help.
pub const LEAST_LEAP: u64 = 1 << 32;

/// A base that puts every revision past `revision`. By the clock, so that it is also ahead of an earlier restore of the same backup.
pub fn base_after(revision: u64) -> u64 {
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    micros.max(revision + LEAST_LEAP)
}

/// What to store under `key` in place of `value`, if that is a Task, a Machine that is to run once and has not finished, or a DeletedVolume.
pub fn marked(key: &str, value: &[u8], now: Timestamp) -> Option<Vec<u8>> {
    if key.starts_with("objects/deletedvolumes.hearth.dev/") {
        // It may have been restored since, and be in use.
        let mut deleted: Value = serde_json::from_slice(value).ok()?;
        let expires_at = Time(now + hearth_types::deleted_volume::KEPT_FOR);
        json_patch::merge(&mut deleted, &json!({"spec": {"expiresAt": expires_at}}));
        return Some(deleted.to_string().into());
    }
    if let Some(change) = of_pods(key, value, now) {
        let mut object: Value = serde_json::from_slice(value).ok()?;
        json_patch::merge(&mut object, &change);
        return Some(object.to_string().into());
    }
    let is_task = key.starts_with("objects/tasks.hearth.dev/");
    if !is_task && !key.starts_with("objects/machines.hearth.dev/") {
        return None;
    }
    let mut object: Value = serde_json::from_slice(value).ok()?;
    if !is_task && !is_unfinished_job(&object) {
        return None;
    }
    let mut change = json!({"metadata": {"annotations": {RESTORED_AT: now.to_string()}}});
    if let Some(request) = object["metadata"]["annotations"].get(RUN_REQUEST).filter(|_| is_task) {
        change["status"] = json!({"lastRequest": request});
    }
    if is_task {
        change["metadata"]["annotations"][RESTORED_OWING] = json!(owed_run(&object));
    }
    json_patch::merge(&mut object, &change);
    Some(object.to_string().into())
}

/// A Job that had not finished is suspended, a CronJob owes no run, and a Pod that is to run once is marked.
fn of_pods(key: &str, value: &[u8], now: Timestamp) -> Option<Value> {
    let mark = json!({"annotations": {RESTORED_AT: now.to_string()}});
    match key.strip_prefix("objects/")?.split('/').next()? {
        "cronjobs.batch" => Some(json!({"status": {"lastScheduleTime": Time(now)}})),
        "jobs.batch" => {
            let job: Job = serde_json::from_slice(value).ok()?;
            job.status.result().is_none().then(|| json!({"metadata": mark, "spec": {"suspend": true}}))
        }
        "pods" => {
            let pod: Pod = serde_json::from_slice(value).ok()?;
            (pod.spec.restart_policy != RestartPolicy::Always && !pod.is_finished())
                .then(|| json!({"metadata": mark}))
        }
        _ => None,
    }
}

/// The run that a Task without a schedule had not begun yet, if there may have been one.
fn owed_run(task: &Value) -> Option<String> {
    let status = &task["status"];
    let generation = &task["metadata"]["generation"];
    let last_number = status["runs"].as_array().and_then(|runs| runs.last()?["number"].as_u64());
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let is_under_way =
        conditions.any(|condition| condition["type"] == "Reconciling" && condition["status"] == "True");
    let may_owe = last_number.is_none() || status["observedGeneration"] != *generation || is_under_way;
    (may_owe && task["spec"]["schedule"].is_null())
        .then(|| format!("{generation}/{}", last_number.unwrap_or(0) + 1))
}

fn is_unfinished_job(machine: &Value) -> bool {
    let labels = &machine["metadata"]["labels"];
    let may_run_again = machine["spec"]["restart"] == "Always"
        || machine["spec"]["sandbox"] == true
        || labels.get(APP).is_some()
        || labels.get(IMAGE).is_some();
    !may_run_again && machine["status"]["phase"] != "Succeeded" && machine["status"]["phase"] != "Failed"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_owes_a_run_until_it_has_begun_one_for_its_spec() {
        let owed = |status| owed_run(&json!({"metadata": {"generation": 2}, "spec": {}, "status": status}));
        assert_eq!(owed(json!(null)).unwrap(), "2/1");
        assert_eq!(owed(json!({"observedGeneration": 1, "runs": [{"number": 4}]})).unwrap(), "2/5");
        assert_eq!(owed(json!({"observedGeneration": 2, "runs": [{"number": 4}]})), None);
    }
}
