//! A Machine as a `v1/Pod` with one container.

use hearth_types::Machine;
use hearth_types::machine::{POD_CONTAINER, Phase};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::raw::Members;
use crate::registry::Conversion;

/// Each stands for the Machine's selectable field in the same place.
pub const SELECTABLE: [&str; 2] = ["spec.nodeName", "status.phase"];

pub struct FromMachine;

impl Conversion for FromMachine {
    fn changes(&self, stored: &[u8]) -> bool {
        Members::of(stored).is_ok_and(|members| members.get::<&str>("kind") != Some("Pod"))
    }

    fn to_served(&self, stored: Value) -> Value {
        if stored["kind"] == "Pod" { stored } else { of(&stored) }
    }

    fn field<'a>(&self, index: usize, stored: &'a str) -> &'a str {
        if SELECTABLE[index] == "status.phase" { phase(stored) } else { stored }
    }
}

/// A Pod's phase for a Machine's.
fn phase(of_machine: &str) -> &'static str {
    match of_machine {
        "" | "Pending" | "Starting" => "Pending",
        "Succeeded" => "Succeeded",
        "Failed" => "Failed",
        "Lost" | "Unknown" => "Unknown",
        _ => "Running",
    }
}

fn of(object: &Value) -> Value {
    let machine = Machine::deserialize(object).unwrap_or_default();
    let spec = &object["spec"];
    let status = &object["status"];
    let mut metadata = object["metadata"].clone();
    json_patch::merge(&mut metadata, &json!({"managedFields": null, "finalizers": null}));
    let image =
        [&spec["image"], &spec["imageRef"], &spec["snapshotRef"]].into_iter().find(|image| !image.is_null());
    let resources = &spec["resources"];
    let container = json!({
        "name": POD_CONTAINER,
        "image": image,
        "command": spec["command"],
        "args": spec["args"],
        "workingDir": spec["workingDir"],
        "env": spec["env"],
        "envFrom": spec["envFrom"],
        "ports": machine.spec.port.map(|port| [json!({"containerPort": port, "protocol": "TCP"})]),
        "resources": {
            "requests": {"cpu": resources["cpu"], "memory": resources["memory"]},
            "limits": {"cpu": resources["cpuLimit"], "memory": resources["memory"]},
        },
    });
    let since = &status["conditions"][0]["lastTransitionTime"];
    let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since});
    let is_ready = machine.is_ready();
    let is_placed = !status["host"].is_null();
    let state = state(&machine, since);
    let container_status = json!({
        "name": POD_CONTAINER,
        "image": image,
        "imageID": status["image"].as_str().unwrap_or_default(),
        "ready": is_ready,
        "started": !state["running"].is_null(),
        "restartCount": status["restarts"].as_u64().unwrap_or_default(),
        "state": state,
    });
    let mut pod = Value::Null;
    // Merging leaves out what is null, but not inside lists.
    let clean = |value: Value| {
        let mut clean = Value::Null;
        json_patch::merge(&mut clean, &value);
        [clean]
    };
    let view = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "containers": clean(container),
            "nodeName": status["host"],
            "restartPolicy": spec["restart"],
            // Every real Pod has it, and `kubectl debug` crashes without.
            "securityContext": {},
        },
        "status": {
            "phase": phase(status["phase"].as_str().unwrap_or_default()),
            "message": machine.outcome().filter(|_| !is_ready).map(|outcome| outcome.message),
            "podIP": status["address"],
            "startTime": object["metadata"]["creationTimestamp"],
            "conditions": [condition("Ready", is_ready), condition("ContainersReady", is_ready), condition("PodScheduled", is_placed)],
            "containerStatuses": clean(container_status),
        },
    });
    json_patch::merge(&mut pod, &view);
    pod
}

fn state(machine: &Machine, since: &Value) -> Value {
    let (reason, message) =
        machine.outcome().map(|outcome| (outcome.reason.to_string(), outcome.message)).unzip();
    let code = machine.status.as_ref().and_then(|status| status.exit_code);
    match machine.phase() {
        Phase::Running | Phase::Terminating => json!({"running": {"startedAt": since}}),
        Phase::Succeeded => {
            json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": since}})
        }
        Phase::Failed => {
            json!({"terminated": {"exitCode": code.unwrap_or(137), "reason": reason, "message": message, "finishedAt": since}})
        }
        Phase::Pending | Phase::Starting | Phase::Lost | Phase::Suspending | Phase::Suspended => {
            json!({"waiting": {"reason": reason, "message": message}})
        }
    }
}
