//! Keeps the status of each ResourceQuota. It is only for people: the server judges a write on the objects themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_client::write;
use hearth_types::kubernetes::quota::{Counted, ResourceQuota, Usage, quantity, resource_name};
use hearth_types::kubernetes::{Claim, CronJob, Deployment, Job, Pod, ReplicaSet, Service, StatefulSet};
use hearth_types::{Machine, Volume};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use serde_json::json;

use crate::framework::{Collection, Controller, Key, Known, Manager, Next, Pass};

/// Adds what the objects of one kind have in a namespace.
type Counter = Box<dyn Fn(&str, &mut Usage) + Send + Sync>;

struct Quotas {
    quotas: Collection<ResourceQuota>,
    counters: Vec<Counter>,
}

pub fn add(manager: &mut Manager) {
    let counters = vec![
        counter(manager, Pod::usage),
        counter(manager, Machine::usage),
        counter(manager, Claim::usage),
        counter(manager, Volume::usage),
        counter(manager, Service::usage),
        counter(manager, |_: &PartialObjectMeta<ConfigMap>| Usage::of_one("configmaps")),
        counter(manager, |_: &PartialObjectMeta<Secret>| Usage::of_one("secrets")),
        counter(manager, |_: &Deployment| Usage::of_one("deployments.apps")),
        counter(manager, |_: &ReplicaSet| Usage::of_one("replicasets.apps")),
        counter(manager, |_: &StatefulSet| Usage::of_one("statefulsets.apps")),
        counter(manager, |_: &Job| Usage::of_one("jobs.batch")),
        counter(manager, |_: &CronJob| Usage::of_one("cronjobs.batch")),
    ];
    let quotas = Quotas { quotas: manager.collection("quotas"), counters };
    manager
        .add("quota", quotas)
        .on_each::<ResourceQuota>()
        .on::<Pod>(Quotas::beside)
        .on::<Machine>(Quotas::beside)
        .on::<Claim>(Quotas::beside)
        .on::<Volume>(Quotas::beside)
        .on::<Service>(Quotas::beside)
        .on::<PartialObjectMeta<ConfigMap>>(Quotas::beside)
        .on::<PartialObjectMeta<Secret>>(Quotas::beside)
        .on::<Deployment>(Quotas::beside)
        .on::<ReplicaSet>(Quotas::beside)
        .on::<StatefulSet>(Quotas::beside)
        .on::<Job>(Quotas::beside)
        .on::<CronJob>(Quotas::beside);
}

fn counter<K: Known>(manager: &mut Manager, usage_of: fn(&K) -> Usage) -> Counter {
    let index = manager.index::<K>();
    Box::new(move |namespace, used| {
        for object in index.within(namespace) {
            used.add(&usage_of(&object));
        }
    })
}

impl Quotas {
    fn beside(&self, object: &impl ResourceExt) -> Vec<Key> {
        self.quotas.keys_where(&object.namespace().unwrap_or_default(), |_| true)
    }
}

impl Controller for Quotas {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(quota) = self.quotas.get(&key) else { return Ok(Next::OnChange) };
        let mut usage = Usage::default();
        for counter in &self.counters {
            counter(&key.namespace, &mut usage);
        }
        let mut used = BTreeMap::new();
        for written in quota.spec.hard.keys() {
            let resource = resource_name(written);
            used.insert(written, quantity(resource, usage.get(resource).unwrap_or_default()).canonical());
        }
        let status = if used.is_empty() { json!({}) } else { json!({"hard": quota.spec.hard, "used": used}) };
        if status != quota.status {
            write::unless_gone(self.quotas.set_status(&quota.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}
