//! The kinds that keep Pods running. Their templates stay JSON, since they are only compared and copied.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Condition, IntOrText, Selector, kind};
use crate::is_default;

/// On a Deployment's ReplicaSets and Pods: a hash of their template.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// On the Pods and the ControllerRevisions of a StatefulSet or a DaemonSet.
pub const REVISION_HASH: &str = "controller-revision-hash";
/// An annotation of a Deployment and its ReplicaSets, which `kubectl rollout` reads.
pub const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub metadata: ObjectMeta,
    pub spec: DeploymentSpec,
    pub status: ReplicasStatus,
}
kind!(Deployment, "apps", "Deployment", "deployments", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentSpec {
    pub replicas: u32,
    pub selector: Selector,
    pub template: Value,
    pub strategy: Strategy,
    pub min_ready_seconds: u32,
    pub revision_history_limit: u32,
    pub progress_deadline_seconds: u32,
    pub paused: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    #[serde(rename = "type")]
    pub kind: StrategyKind,
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum StrategyKind {
    #[default]
    RollingUpdate,
    Recreate,
    OnDelete,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub max_surge: IntOrText,
    pub max_unavailable: IntOrText,
    /// A StatefulSet leaves the Pods below this ordinal as they are.
    pub partition: u32,
}

/// That of a Deployment or a ReplicaSet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicasStatus {
    pub observed_generation: i64,
    pub replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub fully_labeled_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub updated_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub ready_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub available_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub unavailable_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ReplicaSet {
    pub metadata: ObjectMeta,
    pub spec: ReplicaSetSpec,
    pub status: ReplicasStatus,
}
kind!(ReplicaSet, "apps", "ReplicaSet", "replicasets", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSetSpec {
    pub replicas: u32,
    pub selector: Selector,
    pub template: Value,
    pub min_ready_seconds: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StatefulSet {
    pub metadata: ObjectMeta,
    pub spec: StatefulSetSpec,
    pub status: StatefulSetStatus,
}
kind!(StatefulSet, "apps", "StatefulSet", "statefulsets", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetSpec {
    pub replicas: u32,
    pub selector: Selector,
    pub template: Value,
    pub volume_claim_templates: Vec<Value>,
    pub service_name: Option<String>,
    pub pod_management_policy: Management,
    pub update_strategy: Strategy,
    pub revision_history_limit: u32,
    pub min_ready_seconds: u32,
    pub persistent_volume_claim_retention_policy: Retention,
    pub ordinals: Ordinals,
}

impl StatefulSetSpec {
    /// The volumes of its Pod of this name: one for each claim, and those of the template that no claim replaces.
    pub fn volumes_of(&self, pod: &str) -> Value {
        let mut volumes = Vec::new();
        for claim in &self.volume_claim_templates {
            let claim_name = claim_name(claim, pod);
            volumes.push(json!({"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": claim_name}}));
        }
        for volume in self.template["spec"]["volumes"].as_array().into_iter().flatten() {
            if self.volume_claim_templates.iter().all(|claim| claim["metadata"]["name"] != volume["name"]) {
                volumes.push(volume.clone());
            }
        }
        volumes.into()
    }
}

/// That of the claim which a Pod gets from one of its StatefulSet's templates.
pub fn claim_name(template: &Value, pod: &str) -> String {
    format!("{}-{pod}", template["metadata"]["name"].as_str().unwrap_or_default())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Management {
    #[default]
    OrderedReady,
    Parallel,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    pub when_deleted: Fate,
    pub when_scaled: Fate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Fate {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ordinals {
    pub start: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetStatus {
    pub observed_generation: i64,
    pub replicas: u32,
    pub available_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub ready_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub current_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub updated_replicas: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub current_revision: String,
    #[serde(skip_serializing_if = "is_default")]
    pub update_revision: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub metadata: ObjectMeta,
    pub spec: DaemonSetSpec,
    pub status: DaemonSetStatus,
}
kind!(DaemonSet, "apps", "DaemonSet", "daemonsets", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetSpec {
    pub selector: Selector,
    pub template: Value,
    pub update_strategy: Strategy,
    pub min_ready_seconds: u32,
    pub revision_history_limit: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetStatus {
    pub observed_generation: i64,
    pub desired_number_scheduled: u32,
    pub current_number_scheduled: u32,
    pub number_misscheduled: u32,
    pub number_ready: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub updated_number_scheduled: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub number_available: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub number_unavailable: u32,
}

/// One template that a StatefulSet or a DaemonSet has had.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ControllerRevision {
    pub metadata: ObjectMeta,
    /// The patch that brings its owner back to that template.
    pub data: Value,
    pub revision: i64,
}
kind!(ControllerRevision, "apps", "ControllerRevision", "controllerrevisions", NamespaceResourceScope);
