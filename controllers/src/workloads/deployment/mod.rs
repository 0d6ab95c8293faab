//! Rolls a Deployment out, by making a ReplicaSet for each template and scaling those.

mod plan;
mod status;

use std::sync::Arc;

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::clock;
use hearth_types::kubernetes::workload::REVISION;
use hearth_types::kubernetes::{Deployment, Pod, ReplicaSet};
use kube::{Resource, ResourceExt};
use serde_json::json;

use self::plan::{Sets, Step};
use super::members;
use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct Deployments {
    deployments: Collection<Deployment>,
    sets: Collection<ReplicaSet>,
    pods: Arc<Index<Pod>>,
    events: Recorder,
}

pub fn add(manager: &mut Manager) {
    let deployments = Deployments {
        deployments: manager.collection("workloads"),
        sets: manager.collection("workloads"),
        pods: manager.index(),
        events: manager.events(),
    };
    manager
        .add("deployment", deployments)
        .on_each::<Deployment>()
        .on::<ReplicaSet>(|this, set| {
            members::concerned(&this.deployments, &set.metadata, |each| &each.spec.selector)
        })
        .on::<Pod>(Deployments::waiting_for);
}

impl Deployments {
    /// One that is recreated waits until its old Pods are gone.
    fn waiting_for(&self, pod: &Pod) -> Vec<Key> {
        let set = members::owner_key::<ReplicaSet>(&pod.metadata).filter(|_| !pod.is_active());
        let set = set.and_then(|key| self.sets.get(&key));
        Vec::from_iter(set.and_then(|set| members::owner_key::<Deployment>(&set.metadata)))
    }

    async fn take(&self, deployment: &Deployment, step: Step) -> kube::Result<()> {
        let note = |set: &ReplicaSet, from: u32| {
            let to = set.spec.replicas;
            if from != to {
                let direction = if to > from { "up" } else { "down" };
                let message =
                    format!("Scaled {direction} replica set {} from {from} to {to}", set.name_any());
                self.events.normal(deployment.object_ref(&()), "ScalingReplicaSet", message);
            }
        };
        match step {
            Step::Create(set) => {
                note(&self.sets.create_from(&deployment.namespace().unwrap_or_default(), &set).await?, 0)
            }
            // Its status changes all the time, and the plan does not depend on being the latest.
            Step::Change(set, change) => {
                let any_version = kube::core::ObjectMeta { resource_version: None, ..set.metadata.clone() };
                note(&self.sets.merge(&any_version, change).await?, set.spec.replicas);
            }
            Step::Delete(set) => self.sets.delete(&set.metadata).await?,
        }
        Ok(())
    }
}

impl Controller for Deployments {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(mut deployment) = self.deployments.get_lasting(&key) else { return Ok(Next::OnChange) };
        let owned =
            members::claim(&self.deployments, &deployment, &deployment.spec.selector, &self.sets).await?;
        let has_pods =
            |set: &ReplicaSet| self.pods.controlled_by(&set.metadata).iter().any(|pod| !pod.is_finished());
        let steps = plan::plan(&deployment, &Sets::of(&deployment, owned), has_pods);
        if !steps.is_empty() && !members::is_current(&self.deployments, &deployment).await? {
            return Ok(Next::OnChange);
        }
        for step in steps {
            self.take(&deployment, step).await?;
        }

        let sets = Sets::of(&deployment, self.sets.controlled_by(&deployment.metadata));
        let revision = sets.current.as_ref().and_then(|set| set.annotations().get(REVISION));
        if revision.is_some() && revision != deployment.annotations().get(REVISION) {
            let change = json!({"metadata": {"annotations": {REVISION: revision}}});
            deployment = self.deployments.merge(&deployment.metadata, change).await?.into();
        }
        let (status, deadline) = status::of(&deployment, &sets, clock::now());
        if status != deployment.status {
            write::unless_gone(self.deployments.set_status(&deployment.metadata, &status).await)?;
        }
        Ok(Next::at(deadline))
    }
}
