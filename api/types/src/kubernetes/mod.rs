//! Kubernetes' kinds, as far as Hearth acts on them. This is internal to Hearth, and may change between releases.
//!
//! These objects are stored as they were sent, with Kubernetes' defaults. The types here only read them, and a spec's type has
//! just the fields whose promise Hearth keeps. The server refuses any other field that is set, so none is ever ignored.

pub mod autoscaler;
pub mod claim;
pub mod condition;
pub mod container;
pub mod disruption;
pub mod ingress;
pub mod job;
pub mod network_policy;
pub mod pod;
pub mod pod_status;
pub mod pod_volume;
pub mod quota;
pub mod scheduling;
pub mod selector;
pub mod service;
pub mod usage;
pub mod webhook;
pub mod workload;

use serde::{Deserialize, Deserializer, Serialize};

pub use self::claim::{Claim, StorageClass};
pub use self::condition::Condition;
pub use self::disruption::DisruptionBudget;
pub use self::job::{CronJob, Job};
pub use self::network_policy::NetworkPolicy;
pub use self::pod::{Pod, PodSpec};
pub use self::selector::{Labels, Selector};
pub use self::service::{EndpointSlice, Service};
pub use self::workload::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};

/// Makes a struct that has `metadata` a kind. Its version is `v1` unless one is given.
macro_rules! kind {
    ($type:ty, $group:literal, $kind:literal, $plural:literal, $scope:ident) => {
        kind!($type, $group, "v1", $kind, $plural, $scope);
    };
    ($type:ty, $group:literal, $version:literal, $kind:literal, $plural:literal, $scope:ident) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = kube::core::$scope;

            fn kind((): &()) -> std::borrow::Cow<'_, str> {
                $kind.into()
            }

            fn group((): &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version((): &()) -> std::borrow::Cow<'_, str> {
                $version.into()
            }

            fn plural((): &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
use kind;

/// A field that asks nothing of Hearth, whatever its value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Harmless;

impl<'de> Deserialize<'de> for Harmless {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::Value::deserialize(deserializer).map(|_| Self)
    }
}

/// A port by its number or its name, or an amount as a number or a percentage.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrText {
    Int(i32),
    Text(String),
}

impl Default for IntOrText {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl std::fmt::Display for IntOrText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl IntOrText {
    pub fn share_rounded_up(&self, whole: usize) -> usize {
        self.hundredths_of(whole).unwrap_or_default().div_ceil(100)
    }

    pub fn share_rounded_down(&self, whole: usize) -> usize {
        self.hundredths_of(whole).unwrap_or_default() / 100
    }

    /// Whether it is a count or a percentage.
    pub fn is_amount(&self) -> bool {
        self.hundredths_of(1).is_some()
    }

    fn hundredths_of(&self, whole: usize) -> Option<usize> {
        match self {
            Self::Int(count) => usize::try_from(*count).ok()?.checked_mul(100),
            Self::Text(text) => text.strip_suffix('%')?.parse::<usize>().ok()?.checked_mul(whole),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

impl Protocol {
    /// As nftables and DNS spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }
}

/// Another object of the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

/// The owner of an object that controls it.
pub fn controller_of(
    meta: &kube::core::ObjectMeta,
) -> Option<&k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference> {
    meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}
