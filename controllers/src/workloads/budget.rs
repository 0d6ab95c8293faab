//! Keeps the status of each PodDisruptionBudget. It is only for people: the server judges an eviction on the Pods themselves.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::kubernetes::{Deployment, DisruptionBudget, Pod, ReplicaSet, StatefulSet};
use kube::ResourceExt;

use super::members;
use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct Budgets {
    budgets: Collection<DisruptionBudget>,
    pods: Arc<Index<Pod>>,
    deployments: Arc<Index<Deployment>>,
    replica_sets: Arc<Index<ReplicaSet>>,
    stateful_sets: Arc<Index<StatefulSet>>,
}

pub fn add(manager: &mut Manager) {
    let budgets = Budgets {
        budgets: manager.collection("budgets"),
        pods: manager.index(),
        deployments: manager.index(),
        replica_sets: manager.index(),
        stateful_sets: manager.index(),
    };
    manager
        .add("disruption-budget", budgets)
        .on_each::<DisruptionBudget>()
        .on::<Pod>(|this, pod| {
            this.budgets.keys_where(&pod.namespace().unwrap_or_default(), |budget| budget.covers(pod))
        })
        .on::<ReplicaSet>(|this, set| {
            this.budgets.keys_where(&set.namespace().unwrap_or_default(), |_| true)
        });
}

impl Budgets {
    fn workload(&self, kind: &str, key: &Key) -> Option<(String, u32)> {
        match kind {
            "StatefulSet" => {
                self.stateful_sets.get(key).and_then(|set| Some((set.uid()?, set.spec.replicas)))
            }
            "ReplicaSet" => {
                let set = self.replica_sets.get(key)?;
                match members::owner_key::<Deployment>(&set.metadata) {
                    Some(key) => {
                        self.deployments.get(&key).and_then(|above| Some((above.uid()?, above.spec.replicas)))
                    }
                    None => Some((set.uid()?, set.spec.replicas)),
                }
            }
            _ => None,
        }
    }
}

impl Controller for Budgets {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(budget) = self.budgets.get(&key) else { return Ok(Next::OnChange) };
        let pods = self.pods.within(&key.namespace);
        let status = budget.judge(pods.iter().map(Arc::as_ref), |kind, name| {
            self.workload(kind, &Key::new(&key.namespace, name))
        });
        if status != budget.status {
            write::unless_gone(self.budgets.set_status(&budget.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}
