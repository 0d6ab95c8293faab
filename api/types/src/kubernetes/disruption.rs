//! PodDisruptionBudgets, which limit how many Pods may be evicted at once.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{IntOrText, Pod, Selector, controller_of, kind};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DisruptionBudget {
    pub metadata: ObjectMeta,
    pub spec: BudgetSpec,
    pub status: BudgetStatus,
}
kind!(DisruptionBudget, "policy", "PodDisruptionBudget", "poddisruptionbudgets", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    /// With none, it covers no Pod.
    pub selector: Option<Selector>,
    pub min_available: Option<IntOrText>,
    pub max_unavailable: Option<IntOrText>,
    pub unhealthy_pod_eviction_policy: UnhealthyPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum UnhealthyPolicy {
    #[default]
    IfHealthyBudget,
    AlwaysAllow,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub observed_generation: i64,
    pub expected_pods: usize,
    pub current_healthy: usize,
    pub desired_healthy: usize,
    pub disruptions_allowed: usize,
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
    }

    /// `replicas_of` is given the kind and the name of a Pod's owner. It answers with the UID of the workload that
    /// this is part of, and how many replicas that wants.
    pub fn judge<'a>(
        &self,
        pods: impl Iterator<Item = &'a Pod>,
        replicas_of: impl Fn(&str, &str) -> Option<(String, u32)>,
    ) -> BudgetStatus {
        let mut workloads = BTreeSet::new();
        let mut others = 0;
        let mut current_healthy = 0;
        for pod in pods.filter(|pod| self.covers(pod) && !pod.is_finished()) {
            current_healthy += usize::from(pod.is_ready() && !pod.is_deleting());
            match controller_of(&pod.metadata).and_then(|owner| replicas_of(&owner.kind, &owner.name)) {
                Some(workload) => drop(workloads.insert(workload)),
                None => others += 1,
            }
        }
        let expected_pods = others + workloads.iter().map(|(_, replicas)| *replicas as usize).sum::<usize>();
        let desired_healthy = match (&self.spec.min_available, &self.spec.max_unavailable) {
            (Some(least), _) => least.share_rounded_up(expected_pods),
            (None, Some(most)) => expected_pods.saturating_sub(most.share_rounded_up(expected_pods)),
            (None, None) => 0,
        };
        BudgetStatus {
            observed_generation: self.metadata.generation.unwrap_or_default(),
            expected_pods,
            current_healthy,
            desired_healthy,
            disruptions_allowed: current_healthy.saturating_sub(desired_healthy),
        }
    }
}
