//! Kubernetes' metrics API.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::kind;
use crate::Quantity;

pub const GROUP: &str = "metrics.k8s.io";
pub const VERSION: &str = "v1beta1";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodUsage {
    pub metadata: ObjectMeta,
    pub containers: Vec<ContainerUsage>,
}
kind!(PodUsage, "metrics.k8s.io", "v1beta1", "PodMetrics", "pods", NamespaceResourceScope);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerUsage {
    pub name: String,
    pub usage: Amounts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amounts {
    pub cpu: Quantity,
    pub memory: Quantity,
}
