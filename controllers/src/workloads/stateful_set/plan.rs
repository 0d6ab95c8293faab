//! Decides which of a StatefulSet's Pods to create and delete, and sums them up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hearth_types::kubernetes::workload::{Management, StatefulSetStatus, StrategyKind};
use hearth_types::kubernetes::{Pod, StatefulSet};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::workloads::members::{self, MOST_AT_ONCE};
use crate::workloads::revisions::revision_of;

/// By name: the last one that was rolled out in full, and the latest.
#[derive(Clone, Copy)]
pub struct Revisions<'a> {
    pub current: &'a str,
    pub update: &'a str,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// Each ordinal, with its revision.
    pub create: Vec<(u32, &'a str)>,
    pub delete: Vec<Arc<Pod>>,
}

/// The number in a name such as `PREFIX-3`.
pub fn ordinal_in(name: &str, prefix: &str) -> Option<u32> {
    let digits = name.strip_prefix(prefix)?.strip_prefix('-')?;
    digits.parse().ok().filter(|ordinal: &u32| ordinal.to_string() == digits)
}

pub fn ordinals(set: &StatefulSet) -> Range<u32> {
    set.spec.ordinals.start..set.spec.ordinals.start.saturating_add(set.spec.replicas)
}

pub fn plan<'a>(set: &StatefulSet, pods: &[Arc<Pod>], revisions: Revisions<'a>, now: Timestamp) -> Plan<'a> {
    let spec = &set.spec;
    let name = set.name_any();
    let pods: BTreeMap<u32, &Arc<Pod>> =
        pods.iter().filter_map(|pod| Some((ordinal_in(&pod.name_any(), &name)?, pod))).collect();
    let is_ordered = spec.pod_management_policy == Management::OrderedReady;
    let is_rolling = spec.update_strategy.kind == StrategyKind::RollingUpdate;
    let first_updated = spec.ordinals.start.saturating_add(if is_rolling {
        spec.update_strategy.rolling_update.partition
    } else {
        0
    });
    let is_available = |pod: &Pod| members::is_available(pod, spec.min_ready_seconds, now);

    let mut plan = Plan::default();
    let mut unavailable = 0;
    for ordinal in ordinals(set) {
        let revision = if ordinal < first_updated { revisions.current } else { revisions.update };
        match pods.get(&ordinal) {
            Some(pod) if is_available(pod) => continue,
            Some(pod) if pod.is_deleting() => {}
            Some(&pod) => {
                // A version that never got ready must not hold up the one that replaces it.
                let is_abandoned = is_rolling
                    && !pod.is_ready()
                    && ![revisions.current, revisions.update].contains(&revision_of(pod));
                if pod.is_finished() || is_abandoned {
                    plan.delete.push(pod.clone());
                }
            }
            None if plan.create.len() < MOST_AT_ONCE && (!is_ordered || unavailable == 0) => {
                plan.create.push((ordinal, revision))
            }
            None => {}
        }
        unavailable += 1;
    }
    if is_ordered && unavailable > 0 {
        return plan;
    }

    let surplus = Vec::from_iter(
        pods.iter().rev().filter(|(ordinal, _)| !ordinals(set).contains(ordinal)).map(|(_, pod)| *pod),
    );
    let going = surplus.iter().take(if is_ordered { 1 } else { MOST_AT_ONCE });
    plan.delete.extend(going.filter(|pod| !pod.is_deleting()).map(|pod| Arc::clone(pod)));
    if !is_rolling || (is_ordered && !surplus.is_empty()) {
        return plan;
    }

    let most_unavailable =
        spec.update_strategy.rolling_update.max_unavailable.share_rounded_down(spec.replicas as usize).max(1);
    let mut room = most_unavailable.saturating_sub(unavailable);
    for (_, &pod) in pods.range(first_updated..).rev().filter(|(ordinal, _)| ordinals(set).contains(ordinal))
    {
        if revision_of(pod) == revisions.update {
            if !is_available(pod) && room == 0 {
                break;
            }
        } else if !pod.is_active() || plan.delete.iter().any(|going| Arc::ptr_eq(going, pod)) {
            continue;
        } else if !pod.is_ready() {
            // It serves nobody, and the update may be what mends it.
            plan.delete.push(pod.clone());
        } else if room > 0 {
            room -= 1;
            plan.delete.push(pod.clone());
        }
    }
    plan
}

/// With the time at which it changes by itself.
pub fn status(
    set: &StatefulSet,
    pods: &[Arc<Pod>],
    revisions: Revisions<'_>,
    now: Timestamp,
) -> (StatefulSetStatus, Option<Timestamp>) {
    let active = || pods.iter().map(Arc::as_ref).filter(|pod| pod.is_active());
    let count_of = |revision: &str| active().filter(|pod| revision_of(pod) == revision).count() as u32;
    let ready_replicas = active().filter(|pod| pod.is_ready()).count() as u32;
    let (available_replicas, next) = members::availability(active(), set.spec.min_ready_seconds, now);
    let replicas = pods.len() as u32;
    let updated_replicas = count_of(revisions.update);
    let is_rolled_out = [replicas, updated_replicas, ready_replicas] == [set.spec.replicas; 3];
    let current = if is_rolled_out { revisions.update } else { revisions.current };
    let status = StatefulSetStatus {
        observed_generation: set.metadata.generation.unwrap_or_default(),
        replicas,
        available_replicas,
        ready_replicas,
        current_replicas: count_of(current),
        updated_replicas,
        current_revision: current.into(),
        update_revision: revisions.update.into(),
    };
    (status, next)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each Pod is its revision, with `!` after it if it is not ready, or `-` if there is none. `a` is current, and `b` the latest.
    fn steps(spec: Value, pods: &str) -> String {
        let set: StatefulSet =
            serde_json::from_value(json!({"metadata": {"name": "db"}, "spec": spec})).unwrap();
        let pod = |(ordinal, word): (usize, &str)| {
            let metadata =
                json!({"name": format!("db-{ordinal}"), "labels": {"controller-revision-hash": &word[..1]}});
            let ready =
                json!({"type": "Ready", "status": if word.ends_with('!') { "False" } else { "True" }});
            Arc::new(
                serde_json::from_value(json!({"metadata": metadata, "status": {"conditions": [ready]}}))
                    .unwrap(),
            )
        };
        let pods =
            Vec::from_iter(pods.split_whitespace().enumerate().filter(|(_, word)| *word != "-").map(pod));
        let plan = plan(&set, &pods, Revisions { current: "a", update: "b" }, Timestamp::now());
        let created = plan.create.iter().map(|(ordinal, revision)| format!("+{ordinal}{revision}"));
        Vec::from_iter(created.chain(plan.delete.iter().map(|pod| pod.name_any().replace("db", ""))))
            .join(" ")
    }

    #[test]
    fn pods_come_in_order_and_go_in_reverse_one_at_a_time() {
        let cases = [
            ("", "+0b"),
            ("b!", ""),
            ("b - b", "+1b"),
            ("b b b b b", "-4"),
            ("a a a", "-2"),
            ("a a b!", ""),
            ("a a b", "-1"),
            ("a a broken!", ""),
            ("a a c!", "-2"),
        ];
        for (pods, expected) in cases {
            assert_eq!(steps(json!({"replicas": 3}), pods), expected, "{pods}");
        }
    }

    #[test]
    fn parallel_starts_all_and_a_partition_keeps_the_old_version() {
        assert_eq!(steps(json!({"replicas": 3, "podManagementPolicy": "Parallel"}), "b!"), "+1b +2b");
        assert_eq!(steps(json!({"replicas": 3, "podManagementPolicy": "Parallel"}), "a a b!"), "");
        let partitioned = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        assert_eq!(steps(partitioned.clone(), "a a b"), "");
        assert_eq!(steps(partitioned, "a - b"), "+1a");
    }
}
