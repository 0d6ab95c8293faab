//! What `kubectl get pods` shows.

use hearth_types::kubernetes::pod_status::{ContainerStatus, PodStatus};
use serde::Deserialize;
use serde_json::Value;

use crate::registry::Column;

pub fn all() -> Vec<Column> {
    vec![
        Column::name(),
        Column::computed("Ready", "string", ready),
        Column::computed("Status", "string", |pod| summary(pod).into()),
        Column::computed("Restarts", "string", |pod| {
            let status = status_of(pod);
            let all = status.init_container_statuses.iter().chain(&status.container_statuses);
            all.map(|container| u64::from(container.restart_count)).sum::<u64>().into()
        }),
        Column::age(),
        Column::path("IP", "string", ".status.podIP").wide(),
        Column::path("Node", "string", ".spec.nodeName").wide(),
    ]
}

fn status_of(pod: &Value) -> PodStatus {
    PodStatus::deserialize(&pod["status"]).unwrap_or_default()
}

fn containers<'a>(pod: &'a Value, list: &str) -> &'a [Value] {
    pod["spec"][list].as_array().map_or(&[], Vec::as_slice)
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

fn ready(pod: &Value) -> Value {
    let status = status_of(pod);
    let sidecars = containers(pod, "initContainers").iter().filter(|container| is_sidecar(container));
    let lasting = Vec::from_iter(sidecars.chain(containers(pod, "containers")));
    let is_ready = |container: &Value| {
        status.of_container(container["name"].as_str().unwrap_or_default()).is_some_and(|status| status.ready)
    };
    format!("{}/{}", lasting.iter().filter(|container| is_ready(container)).count(), lasting.len()).into()
}

fn reason_of(container: &ContainerStatus) -> Option<&String> {
    let state = &container.state;
    state
        .waiting
        .as_ref()
        .map(|waiting| &waiting.reason)
        .or(state.terminated.as_ref().map(|ended| &ended.reason))
}

/// In one word, what most needs to be known about it.
fn summary(pod: &Value) -> String {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return "Terminating".into();
    }
    let status = status_of(pod);
    if !status.reason.is_empty() {
        return status.reason;
    }
    let initial = containers(pod, "initContainers");
    let has_begun = status.container_statuses.iter().any(|container| !container.container_id.is_empty());
    for (index, (spec, container)) in initial.iter().zip(&status.init_container_statuses).enumerate() {
        if has_begun || container.state.has_succeeded() || (is_sidecar(spec) && container.started) {
            continue;
        }
        return match reason_of(container).filter(|reason| *reason != "PodInitializing") {
            Some(reason) => format!("Init:{reason}"),
            None => format!("Init:{index}/{}", initial.len()),
        };
    }
    let is_any_running = status.container_statuses.iter().any(|container| container.state.running.is_some());
    let mut reasons = status.container_statuses.iter().filter_map(reason_of);
    match reasons.clone().find(|reason| *reason != "Completed").or(reasons.next()) {
        Some(reason) if reason == "Completed" && is_any_running => "NotReady".into(),
        Some(reason) => reason.clone(),
        None => format!("{:?}", status.phase),
    }
}
