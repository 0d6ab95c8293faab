//! Keeps as many Pods as a ReplicaSet asks for.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::clock;
use hearth_types::kubernetes::selector::has_all;
use hearth_types::kubernetes::workload::ReplicasStatus;
use hearth_types::kubernetes::{Condition, Labels, Pod, ReplicaSet, condition};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::members::{self, MOST_AT_ONCE, Pods, REFUSAL_PAUSE};
use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

pub const FAILURE: &str = "ReplicaFailure";

struct ReplicaSets {
    sets: Collection<ReplicaSet>,
    pods: Pods,
}

pub fn add(manager: &mut Manager) {
    let pods = Pods { all: manager.collection("workloads"), events: manager.events() };
    let sets = ReplicaSets { sets: manager.collection("workloads"), pods };
    manager
        .add("replica-set", sets)
        .on_each::<ReplicaSet>()
        .on::<Pod>(|this, pod| members::concerned(&this.sets, &pod.metadata, |set| &set.spec.selector));
}

impl Controller for ReplicaSets {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(set) = self.sets.get_lasting(&key) else { return Ok(Next::OnChange) };
        let owned = members::claim(&self.sets, &set, &set.spec.selector, &self.pods.all).await?;
        let (create, delete) = plan(&set, owned);
        let refusal = self.pods.create(&set.object_ref(&()), &create).await?;
        if !delete.is_empty() && members::is_current(&self.sets, &set).await? {
            self.pods.delete(&set.object_ref(&()), &delete).await?;
        }
        let (status, next) =
            status(&set, &self.pods.all.controlled_by(&set.metadata), refusal.as_deref(), clock::now());
        if status != set.status {
            write::unless_gone(self.sets.set_status(&set.metadata, &status).await)?;
        }
        Ok(if refusal.is_some() { Next::After(REFUSAL_PAUSE) } else { Next::at(next) })
    }
}

/// The Pods to create, and those to delete.
fn plan(set: &ReplicaSet, mut pods: Vec<Arc<Pod>>) -> (Vec<Value>, Vec<Arc<Pod>>) {
    pods.retain(|pod| pod.is_active());
    let wanted = set.spec.replicas as usize;
    let mut new = members::from_template(&set.spec.template, members::reference_to(set));
    new["metadata"]["generateName"] = format!("{}-", set.name_any()).into();
    let create = vec![new; wanted.saturating_sub(pods.len()).min(MOST_AT_ONCE)];
    if pods.len() > wanted {
        members::sort_for_deletion(&mut pods);
    }
    pods.truncate(pods.len().saturating_sub(wanted).min(MOST_AT_ONCE));
    (create, pods)
}

/// With the time at which it changes by itself.
fn status(
    set: &ReplicaSet,
    pods: &[Arc<Pod>],
    refusal: Option<&str>,
    now: Timestamp,
) -> (ReplicasStatus, Option<Timestamp>) {
    let active = || pods.iter().map(Arc::as_ref).filter(|pod| pod.is_active());
    let labels = Labels::deserialize(&set.spec.template["metadata"]["labels"]).unwrap_or_default();
    let (available_replicas, next) = members::availability(active(), set.spec.min_ready_seconds, now);
    let mut conditions = set.status.conditions.clone();
    match refusal {
        // The first refusal stays, since each names another Pod.
        Some(_) if condition::holds(&conditions, FAILURE) => {}
        Some(why) => {
            condition::set(&mut conditions, Condition::new(FAILURE, true).because("FailedCreate", why), now)
        }
        None => conditions.clear(),
    }
    let status = ReplicasStatus {
        observed_generation: set.metadata.generation.unwrap_or_default(),
        replicas: active().count() as u32,
        fully_labeled_replicas: active().filter(|pod| has_all(pod.labels(), &labels)).count() as u32,
        ready_replicas: active().filter(|pod| pod.is_ready()).count() as u32,
        available_replicas,
        conditions,
        ..Default::default()
    };
    (status, next)
}
