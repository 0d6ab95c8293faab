//! Decides which of a Deployment's ReplicaSets to create, scale and delete.

use std::sync::Arc;

use hearth_types::kubernetes::workload::{REVISION, StrategyKind, TEMPLATE_HASH};
use hearth_types::kubernetes::{Deployment, Labels, ReplicaSet};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::rollout::Rollout;
use crate::workloads::members;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Sets {
    /// The one that has the Deployment's template.
    pub current: Option<Arc<ReplicaSet>>,
    /// The others, from the newest to the oldest.
    pub old: Vec<Arc<ReplicaSet>>,
}

#[derive(Debug)]
pub enum Step {
    Create(Value),
    Change(Arc<ReplicaSet>, Value),
    Delete(Arc<ReplicaSet>),
}

fn revision(set: &ReplicaSet) -> u64 {
    set.annotations().get(REVISION).and_then(|number| number.parse().ok()).unwrap_or(0)
}

fn without_hash(template: &Value) -> Value {
    let mut template = template.clone();
    if let Some(labels) = template["metadata"]["labels"].as_object_mut() {
        labels.remove(TEMPLATE_HASH);
    }
    template
}

/// Its status may not show yet that it has been scaled down.
fn available(set: &ReplicaSet) -> usize {
    set.status.available_replicas.min(set.spec.replicas) as usize
}

impl Sets {
    pub fn of(deployment: &Deployment, mut old: Vec<Arc<ReplicaSet>>) -> Self {
        old.retain(|set| set.metadata.deletion_timestamp.is_none());
        old.sort_by_key(|set| std::cmp::Reverse(revision(set)));
        let template = without_hash(&deployment.spec.template);
        let place = old.iter().position(|set| without_hash(&set.spec.template) == template);
        Self { current: place.map(|place| old.remove(place)), old }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ReplicaSet>> {
        self.current.iter().chain(&self.old)
    }
}

/// How many more replicas than wanted may exist, and how many fewer may be available.
pub fn leeway(deployment: &Deployment) -> (usize, usize) {
    let spec = &deployment.spec;
    if spec.strategy.kind != StrategyKind::RollingUpdate {
        return (0, 0);
    }
    let wanted = spec.replicas as usize;
    let surge = spec.strategy.rolling_update.max_surge.share_rounded_up(wanted);
    let unavailable = spec.strategy.rolling_update.max_unavailable.share_rounded_down(wanted);
    // With neither, nothing could ever change.
    (surge, if surge == 0 { unavailable.max(1) } else { unavailable }.min(wanted))
}

pub fn plan(deployment: &Deployment, sets: &Sets, has_pods: impl Fn(&ReplicaSet) -> bool) -> Vec<Step> {
    if deployment.spec.paused {
        return Vec::from_iter(scale_paused(deployment, sets));
    }
    let wanted = deployment.spec.replicas as usize;
    let (current, old) = match deployment.spec.strategy.kind {
        StrategyKind::Recreate => {
            let is_cleared = sets.old.iter().all(|set| is_idle(set) && !has_pods(set));
            (is_cleared.then_some(wanted), vec![0; sets.old.len()])
        }
        StrategyKind::RollingUpdate | StrategyKind::OnDelete => {
            let (current, old) = roll(deployment, sets);
            (Some(current), old)
        }
    };
    // The old ones first, so that the surge is never passed.
    let mut steps =
        Vec::from_iter(sets.old.iter().zip(old).filter_map(|(set, replicas)| scale(set, replicas)));
    steps.extend(current.and_then(|replicas| keep_current(deployment, sets, replicas)));
    let idle = sets.old.iter().filter(|set| is_idle(set));
    steps.extend(
        idle.skip(deployment.spec.revision_history_limit as usize)
            .filter(|set| !has_pods(set))
            .cloned()
            .map(Step::Delete),
    );
    steps
}

fn is_idle(set: &ReplicaSet) -> bool {
    set.spec.replicas == 0
        && set.status.replicas == 0
        && Some(set.status.observed_generation) >= set.metadata.generation
}

fn scale(set: &Arc<ReplicaSet>, replicas: usize) -> Option<Step> {
    (set.spec.replicas as usize != replicas)
        .then(|| Step::Change(set.clone(), json!({"spec": {"replicas": replicas}})))
}

/// The replicas that the current set is to have, and each old one.
fn roll(deployment: &Deployment, sets: &Sets) -> (usize, Vec<usize>) {
    let wanted = deployment.spec.replicas as usize;
    let (surge, unavailable) = leeway(deployment);
    let current = sets.current.as_ref().map_or(0, |set| set.spec.replicas as usize).min(wanted);
    let proven = sets.current.as_deref().map_or(0, available).min(current);
    let rollout = Rollout { wanted, surge, unavailable, current, proven };

    // The available ones are kept first.
    let mut left = rollout.old_to_keep();
    let mut take = |most: usize| {
        let taken = most.min(left);
        left -= taken;
        taken
    };
    let mut old = Vec::from_iter(sets.old.iter().map(|set| take(available(set))));
    let old_and_ready = old.iter().sum();
    for (kept, set) in old.iter_mut().zip(&sets.old) {
        *kept += take(set.spec.replicas as usize - *kept);
    }
    (current + rollout.room(old_and_ready), old)
}

/// No rollout goes on, but a new count is followed, by the newest set that has replicas.
fn scale_paused(deployment: &Deployment, sets: &Sets) -> Option<Step> {
    let wanted = deployment.spec.replicas as usize;
    let in_use = Vec::from_iter(sets.all().filter(|set| set.spec.replicas > 0));
    let newest = in_use.first().copied().or(sets.all().next())?;
    let total: usize = in_use.iter().map(|set| set.spec.replicas as usize).sum();
    let surge = if in_use.len() > 1 && wanted > 0 { leeway(deployment).0 } else { 0 };
    let others = total - newest.spec.replicas as usize;
    scale(newest, total.clamp(wanted, wanted + surge).saturating_sub(others))
}

fn keep_current(deployment: &Deployment, sets: &Sets, replicas: usize) -> Option<Step> {
    let next_revision = sets.old.first().map_or(0, |set| revision(set)) + 1;
    let mut annotations: Labels = deployment.annotations().clone();
    annotations.remove(LAST_APPLIED);
    let revision = sets.current.as_deref().map_or(0, revision).max(next_revision);
    annotations.insert(REVISION.into(), revision.to_string());
    let min_ready_seconds = deployment.spec.min_ready_seconds;

    let Some(set) = &sets.current else {
        let mut template = without_hash(&deployment.spec.template);
        let hash = members::short_hash(&template.to_string(), 10);
        template["metadata"]["labels"][TEMPLATE_HASH] = hash.clone().into();
        let mut selector = json!(deployment.spec.selector);
        selector["matchLabels"][TEMPLATE_HASH] = hash.clone().into();
        return Some(Step::Create(json!({
            "metadata": {
                "name": format!("{:.242}-{hash}", deployment.name_any()),
                "labels": template["metadata"]["labels"],
                "annotations": annotations,
                "ownerReferences": [members::reference_to(deployment)],
            },
            "spec": {"replicas": replicas, "minReadySeconds": min_ready_seconds, "selector": selector, "template": template},
        })));
    };
    let is_up_to_date = set.spec.replicas as usize == replicas
        && set.spec.min_ready_seconds == min_ready_seconds
        && annotations.iter().all(|(key, value)| set.annotations().get(key) == Some(value));
    let change = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas, "minReadySeconds": min_ready_seconds}});
    (!is_up_to_date).then(|| Step::Change(set.clone(), change))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deployment(replicas: u32, surge: Value, unavailable: Value) -> Deployment {
        let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        serde_json::from_value(json!({"spec": {"replicas": replicas, "strategy": strategy}})).unwrap()
    }

    fn set(replicas: usize, available: usize) -> Arc<ReplicaSet> {
        let set = json!({"spec": {"replicas": replicas}, "status": {"availableReplicas": available}});
        Arc::new(serde_json::from_value(set).unwrap())
    }

    #[test]
    fn a_rollout_ends_and_keeps_within_its_leeway() {
        let mut random = fastrand::Rng::with_seed(7);
        let settings = [(json!("25%"), json!("25%")), (json!(0), json!(0)), (json!(3), json!(0))];
        for (wanted, (surge, unavailable)) in
            (1..20).flat_map(|wanted| settings.clone().map(|each| (wanted, each)))
        {
            let deployment = deployment(wanted as u32, surge, unavailable);
            let (surge, unavailable) = leeway(&deployment);
            let mut sets = Sets { current: None, old: vec![set(wanted, wanted)] };
            let mut ready = 0;
            for _ in 0..200 {
                let (current, old) = roll(&deployment, &sets);
                assert!(current + old[0] <= wanted + surge && ready + old[0] + unavailable >= wanted);
                ready = random.usize(ready..=current);
                sets = Sets { current: Some(set(current, ready)), old: vec![set(old[0], old[0])] };
            }
            assert_eq!(roll(&deployment, &sets), (wanted, vec![0]));
        }
    }

    #[test]
    fn a_broken_version_makes_way_for_its_mend_and_the_good_one_stays() {
        let sets = Sets { current: None, old: vec![set(1, 0), set(3, 3)] };
        assert_eq!(roll(&deployment(3, json!(1), json!(0)), &sets), (1, vec![0, 3]));
    }
}
