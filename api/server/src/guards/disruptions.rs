//! Lets a Pod be evicted only while its PodDisruptionBudgets have room.
//!
//! A budget is judged on its Pods, and not on its status, which may lag. The evictions of a namespace take turns.

use hearth_store::Txn;
use hearth_types::kubernetes::disruption::UnhealthyPolicy;
use hearth_types::kubernetes::pod_status::Phase;
use hearth_types::kubernetes::{Deployment, DisruptionBudget, Pod, ReplicaSet, StatefulSet};
use http::StatusCode;
use serde_json::Value;

use super::reads::rewritten;
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};

pub fn allow_eviction(txn: Txn, state: &State, evicted: &Object) -> Result<Txn> {
    let namespace = evicted.key.namespace();
    let pod: Pod = evicted.typed()?;
    if pod.is_finished() || pod.status.phase == Phase::Pending {
        return Ok(txn);
    }
    for budget in state.table(&Names::of::<DisruptionBudget>()).within(namespace) {
        let typed: DisruptionBudget = budget.typed()?;
        if !typed.covers(&pod) {
            continue;
        }
        let real = state.table(&Names::of::<Pod>()).within(namespace).filter(|pod| !pod.is_listed_twice);
        let pods: Vec<Pod> = real.filter_map(|pod| pod.typed().ok()).collect();
        let status = typed.judge(pods.iter(), |kind, name| workload(state, namespace, kind, name));
        let has_room = if pod.is_ready() {
            status.disruptions_allowed > 0
        } else {
            typed.spec.unhealthy_pod_eviction_policy == UnhealthyPolicy::AlwaysAllow
                || status.current_healthy >= status.desired_healthy
        };
        if !has_room {
            let message = format_args!(
                "Cannot evict pod as it would violate the pod's disruption budget: {} needs {} healthy Pods, and has {}",
                budget.key.name(),
                status.desired_healthy,
                status.current_healthy
            );
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message));
        }
    }
    Ok(rewritten(txn, state, &layout::eviction_guard(namespace)))
}

/// The UID of the workload that a Pod's owner is part of, and how many replicas that wants.
fn workload(state: &State, namespace: &str, kind: &str, name: &str) -> Option<(String, u32)> {
    let kinds = [Names::of::<Deployment>(), Names::of::<ReplicaSet>(), Names::of::<StatefulSet>()];
    let owner: Value =
        state.get(kinds.iter().find(|known| known.kind == kind)?, &Key::new(namespace, name))?.value();
    let above = &owner["metadata"]["ownerReferences"][0];
    if kind == "ReplicaSet" && above["kind"] == "Deployment" {
        return workload(state, namespace, "Deployment", above["name"].as_str()?);
    }
    Some((owner["metadata"]["uid"].as_str()?.into(), owner["spec"]["replicas"].as_u64()?.try_into().ok()?))
}
