//! ResourceQuotas and LimitRanges, and what objects count for under them.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::container::Amounts;
use super::service::ServiceKind;
use super::{Claim, Pod, Service, kind};
use crate::{Machine, Quantity, Volume};

/// The cause of a refusal, where a quota is used up.
pub const OVER_QUOTA: &str = "a ResourceQuota is used up";

/// What a quota can limit, each under the name that [`resource_name`] gives.
pub const RESOURCES: [&str; 19] = [
    "pods",
    "requests.cpu",
    "requests.memory",
    "requests.ephemeral-storage",
    "limits.cpu",
    "limits.memory",
    "limits.ephemeral-storage",
    "requests.storage",
    "persistentvolumeclaims",
    "services",
    "services.loadbalancers",
    "services.nodeports",
    "configmaps",
    "secrets",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "jobs.batch",
    "cronjobs.batch",
];

/// Under a quota for one of these, each container has to say how much it wants.
pub const MUST_BE_STATED: [&str; 4] = ["requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];
const ONE: u64 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceQuota {
    pub metadata: ObjectMeta,
    pub spec: QuotaSpec,
    pub status: Value,
}
kind!(ResourceQuota, "", "ResourceQuota", "resourcequotas", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct QuotaSpec {
    pub hard: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    pub metadata: ObjectMeta,
    pub spec: LimitRangeSpec,
}
kind!(LimitRange, "", "LimitRange", "limitranges", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LimitRangeSpec {
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    #[serde(rename = "type")]
    pub subject: Subject,
    #[serde(default)]
    pub min: BTreeMap<String, Quantity>,
    #[serde(default)]
    pub max: BTreeMap<String, Quantity>,
    #[serde(default)]
    pub default: BTreeMap<String, Quantity>,
    #[serde(default)]
    pub default_request: BTreeMap<String, Quantity>,
    #[serde(default)]
    pub max_limit_request_ratio: BTreeMap<String, Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Subject {
    Container,
    Pod,
    PersistentVolumeClaim,
}

/// One name for those that mean the same in a quota.
pub fn resource_name(written: &str) -> &str {
    match written {
        "cpu" => "requests.cpu",
        "memory" => "requests.memory",
        "ephemeral-storage" => "requests.ephemeral-storage",
        other => other.strip_prefix("count/").unwrap_or(other),
    }
}

/// An amount of a resource, as people write it.
pub fn quantity(resource: &str, millis: u64) -> Quantity {
    if resource.ends_with("memory") || resource.ends_with("storage") {
        Quantity::from_bytes(millis.div_ceil(1000))
    } else {
        Quantity::from_millis(millis)
    }
}

/// In thousandths, by the name of the resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage(BTreeMap<String, u64>);

impl Usage {
    /// For an object that counts only by being there. `resource` is `PLURAL.GROUP`.
    pub fn of_one(resource: &str) -> Self {
        Self([(resource.into(), ONE)].into())
    }

    pub fn of_container(requests: &Amounts, limits: &Amounts) -> Self {
        let mut usage = Self::default();
        for (prefix, amounts) in [("requests", requests), ("limits", limits)] {
            for (name, amount) in amounts.named() {
                usage.0.extend(amount.map(|amount| (format!("{prefix}.{name}"), amount.millis())));
            }
        }
        usage
    }

    pub fn of_storage(size: &Quantity) -> Self {
        Self::of_one("persistentvolumeclaims").with("requests.storage", size.millis())
    }

    pub fn get(&self, resource: &str) -> Option<u64> {
        self.0.get(resource).copied()
    }

    pub fn add(&mut self, other: &Self) {
        for (resource, amount) in &other.0 {
            let sum = self.0.entry(resource.clone()).or_default();
            *sum = sum.saturating_add(*amount);
        }
    }

    fn raise_to(&mut self, other: &Self) {
        for (resource, amount) in &other.0 {
            let most = self.0.entry(resource.clone()).or_default();
            *most = (*most).max(*amount);
        }
    }

    fn with(mut self, resource: &str, millis: u64) -> Self {
        self.0.insert(resource.into(), millis);
        self
    }
}

/// A kind that counts for more than its number.
pub trait Counted {
    fn usage(&self) -> Usage;

    /// That of each of its containers.
    fn parts(&self) -> Vec<(String, Usage)> {
        Vec::new()
    }
}

impl Counted for Pod {
    /// The most that its containers have at any one time.
    fn usage(&self) -> Usage {
        if self.is_finished() {
            return Usage::default();
        }
        let mut lasting = Usage::of_one("pods");
        let mut peak = Usage::default();
        for (container, (_, own)) in self.spec.all_containers().zip(self.parts()) {
            if container.is_sidecar() || self.spec.containers.iter().any(|main| main.name == container.name) {
                lasting.add(&own);
            } else {
                let mut meanwhile = lasting.clone();
                meanwhile.add(&own);
                peak.raise_to(&meanwhile);
            }
        }
        peak.raise_to(&lasting);
        peak
    }

    fn parts(&self) -> Vec<(String, Usage)> {
        let parts = self.spec.all_containers().map(|container| {
            (
                container.name.clone(),
                Usage::of_container(&container.resources.requests, &container.resources.limits),
            )
        });
        parts.collect()
    }
}

/// It counts as a Pod with one container.
impl Counted for Machine {
    fn usage(&self) -> Usage {
        if self.phase().is_finished() {
            return Usage::default();
        }
        let mut resources = self.spec.resources.clone();
        resources.fill_defaults(false);
        let requests =
            Amounts { cpu: resources.cpu, memory: resources.memory, ephemeral_storage: resources.disk };
        let limits = Amounts { cpu: resources.cpu_limit, ..requests.clone() };
        Usage::of_container(&requests, &limits).with("pods", ONE)
    }

    fn parts(&self) -> Vec<(String, Usage)> {
        vec![(crate::machine::POD_CONTAINER.into(), self.usage())]
    }
}

impl Counted for Claim {
    fn usage(&self) -> Usage {
        Usage::of_storage(&self.spec.resources.requests.storage)
    }
}

/// It counts as a claim, unless it is there for one.
impl Counted for Volume {
    fn usage(&self) -> Usage {
        if self.is_of_claim() { Usage::default() } else { Usage::of_storage(&self.spec.size) }
    }
}

impl Counted for Service {
    fn usage(&self) -> Usage {
        let node_ports = self.spec.ports.iter().filter(|port| port.node_port.is_some()).count() as u64;
        Usage::of_one("services")
            .with("services.nodeports", node_ports * ONE)
            .with("services.loadbalancers", u64::from(self.spec.kind == ServiceKind::LoadBalancer) * ONE)
    }
}
