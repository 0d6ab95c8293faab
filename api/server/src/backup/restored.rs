//! What a store needs before it serves again from an earlier moment: revisions that are higher than any before, and a mark
//! on the work that may have been done since.

use std::time::SystemTime;

use hearth_types::labels::{APP, IMAGE, RESTORED_AT, RUN_REQUEST};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

/// More writes than a cluster can have made since its backup, if the clock is of no help.
const LEAST_LEAP: u64 = 1 << 32;

/// A base that puts every revision past `revision`. By the clock, so that it is also ahead of an earlier restore of the same backup.
pub fn base_after(revision: u64) -> u64 {
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    micros.max(revision + LEAST_LEAP)
}

/// What to store under `key` in place of `value`, if that is a Task, or a Machine that is to run once and has not finished.
pub fn marked(key: &str, value: &[u8], now: Timestamp) -> Option<Vec<u8>> {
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
    json_patch::merge(&mut object, &change);
    Some(object.to_string().into())
}

fn is_unfinished_job(machine: &Value) -> bool {
    let labels = &machine["metadata"]["labels"];
    let may_run_again = machine["spec"]["restart"] == "Always"
        || machine["spec"]["sandbox"] == true
        || labels.get(APP).is_some()
        || labels.get(IMAGE).is_some();
    !may_run_again && machine["status"]["phase"] != "Succeeded" && machine["status"]["phase"] != "Failed"
}
