//! PersistentVolumeClaims. Each owns a Volume, which the Pods of one host can share.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{Harmless, kind};
use crate::validation::Problems;
use crate::{Digest, Quantity, name};

/// Keeps a claim while a Pod uses it.
pub const PROTECTION_FINALIZER: &str = "kubernetes.io/pvc-protection";
/// The StorageClass of a claim that names none.
pub const DEFAULT_CLASS: &str = "local-path";
pub const PROVISIONER: &str = "hearth.dev/volume";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: ObjectMeta,
    pub spec: ClaimSpec,
    pub status: Value,
}
kind!(Claim, "", "PersistentVolumeClaim", "persistentvolumeclaims", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    /// Pods that share it run on one host, which keeps the promise of each.
    pub access_modes: Vec<AccessMode>,
    pub resources: ClaimResources,
    /// Every class gives a Volume.
    pub storage_class_name: String,
    pub volume_mode: Option<VolumeMode>,
    pub volume_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadWriteMany,
    ReadOnlyMany,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum VolumeMode {
    Filesystem,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimResources {
    pub requests: Storage,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: Quantity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub metadata: ObjectMeta,
    /// Hearth takes its place, whatever it is. So these settings for it mean nothing.
    pub provisioner: String,
    pub parameters: Harmless,
    pub reclaim_policy: Reclaim,
    pub volume_binding_mode: Harmless,
    pub allow_volume_expansion: Harmless,
}
kind!(StorageClass, "storage.k8s.io", "StorageClass", "storageclasses", ClusterResourceScope);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Reclaim {
    #[default]
    Delete,
    Retain,
}

impl ClaimSpec {
    pub fn validate(&self, problems: &mut Problems) {
        if self.access_modes.is_empty() {
            problems.required("accessModes", "such as [ReadWriteOnce]");
        }
        if self.resources.requests.storage.bytes() == 0 {
            problems.required("resources.requests.storage", "such as 1Gi");
        }
    }
}

/// The name of a claim's Volume. A later claim of the same name takes over a Volume that has been restored.
pub fn volume_name(claim: &str) -> String {
    let plain = format!("pvc-{claim}");
    if name::dns_label(&plain).is_ok() {
        return plain;
    }
    let digest = Digest::of(claim.as_bytes()).to_string();
    name::derive(&plain.replace('.', "-"), &digest[digest.len() - 10..])
}
