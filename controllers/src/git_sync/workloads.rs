//! How Kubernetes' workloads stand, in Hearth's terms.

use hearth_compose::marks;
use hearth_types::kubernetes::condition::{self, Condition};
use hearth_types::{Outcome, Reason};
use serde::Deserialize;
use serde_json::Value;

/// `None` for any other kind.
pub fn outcome(object: &Value, status: &Value) -> Option<Outcome> {
    let spec = &object["spec"];
    let count = |field: &str| status[field].as_u64().unwrap_or_default();
    let wanted = spec["replicas"].as_u64().unwrap_or_default();
    let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
    let failure = |name: &str, holds: bool| {
        let found = condition::find(&conditions, name)
            .filter(|found| found.status == if holds { "True" } else { "False" });
        found.map(|found| Outcome::stalled(Reason::Failed, found.message.clone()))
    };
    let is_updated_by_hand = spec["updateStrategy"]["type"] == "OnDelete";
    let is_observed = status["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64();
    let (failed, is_done) = match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
        ("apps/v1", "Deployment") => {
            let is_rolled_out =
                ["replicas", "updatedReplicas", "availableReplicas"].map(count) == [wanted; 3];
            let failed = failure("Progressing", false).filter(|_| is_observed);
            (failed, is_observed && (is_rolled_out || spec["paused"] == true))
        }
        ("apps/v1", "ReplicaSet") => (None, is_observed && count("availableReplicas") == wanted),
        ("apps/v1", "StatefulSet") => {
            let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or_default();
            let is_updated = is_updated_by_hand || count("updatedReplicas") + partition >= wanted;
            (None, is_observed && is_updated && count("availableReplicas") == wanted)
        }
        ("apps/v1", "DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            let is_updated = is_updated_by_hand || count("updatedNumberScheduled") == wanted;
            (None, is_observed && is_updated && count("numberAvailable") == wanted)
        }
        ("batch/v1", "Job") => {
            let runs_on = object["metadata"]["annotations"][marks::UNAWAITED] == "true" && count("ready") > 0;
            (
                failure("Failed", true),
                condition::holds(&conditions, "Complete") || spec["suspend"] == true || runs_on,
            )
        }
        ("v1", "Pod") => {
            let failed =
                (status["phase"] == "Failed").then(|| Outcome::stalled(Reason::Failed, "it has failed"));
            (failed, status["phase"] == "Succeeded" || condition::holds(&conditions, "Ready"))
        }
        _ => return None,
    };
    let working = if is_done {
        Outcome::ready(Reason::Ready, "")
    } else {
        Outcome::reconciling(Reason::Progressing, "")
    };
    Some(failed.unwrap_or(working))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_ready_once_only_its_new_pods_are_left() {
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"generation": 2}, "spec": {"replicas": 1}});
        let late = json!([{"type": "Progressing", "status": "False"}]);
        let cases = [
            (2, 1, json!([]), Reason::Ready),
            (1, 1, json!([]), Reason::Progressing),
            (2, 2, json!([]), Reason::Progressing),
            (2, 2, late.clone(), Reason::Failed),
            (1, 2, late, Reason::Progressing),
        ];
        for (observed, replicas, conditions, expected) in cases {
            let status = json!({
                "observedGeneration": observed, "replicas": replicas, "updatedReplicas": 1, "availableReplicas": 1, "conditions": conditions,
            });
            assert_eq!(outcome(&deployment, &status).unwrap().reason, expected, "{status}");
        }
    }
}
