//! HorizontalPodAutoscalers, as far as they go by CPU, memory and requests in flight.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, kind};
use crate::Quantity;

/// The one metric of the type Pods: how many requests the gateways have open to a workload.
pub const REQUESTS_IN_FLIGHT: &str = "requests_in_flight";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Autoscaler {
    pub metadata: ObjectMeta,
    pub spec: AutoscalerSpec,
    pub status: AutoscalerStatus,
}
kind!(
    Autoscaler,
    "autoscaling",
    "v2",
    "HorizontalPodAutoscaler",
    "horizontalpodautoscalers",
    NamespaceResourceScope
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerSpec {
    pub scale_target_ref: Scaled,
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub metrics: Vec<Metric>,
    pub behavior: Behavior,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scaled {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metric {
    #[serde(rename = "type")]
    pub kind: MetricKind,
    pub resource: Option<Measure>,
    pub container_resource: Option<Measure>,
    pub pods: Option<PodsMeasure>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PodsMeasure {
    pub metric: PodsMetric,
    pub target: Target,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PodsMetric {
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum MetricKind {
    Resource,
    ContainerResource,
    Pods,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Measure {
    pub name: Measured,
    /// With none, all of a Pod's.
    pub container: Option<String>,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measured {
    Cpu,
    Memory,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(rename = "type")]
    pub kind: TargetKind,
    /// In percent of what is requested.
    pub average_utilization: Option<u32>,
    pub average_value: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum TargetKind {
    Utilization,
    AverageValue,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    pub scale_up: Pace,
    pub scale_down: Pace,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pace {
    pub stabilization_window_seconds: Option<u32>,
    pub select_policy: Selection,
    pub policies: Vec<Limit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Selection {
    /// The limit that allows the largest change.
    #[default]
    Max,
    Min,
    Disabled,
}

/// The most that the count may change within a period.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    #[serde(rename = "type")]
    pub unit: Unit,
    pub value: u32,
    pub period_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Unit {
    Pods,
    Percent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerStatus {
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    pub current_replicas: u32,
    pub desired_replicas: u32,
    pub current_metrics: Vec<Value>,
    pub conditions: Vec<Condition>,
}

impl Metric {
    pub fn measure(&self) -> Option<&Measure> {
        match self.kind {
            MetricKind::Resource => self.resource.as_ref(),
            MetricKind::ContainerResource => self.container_resource.as_ref(),
            MetricKind::Pods => None,
        }
    }

    /// How many requests in flight each replica is to have, if it goes by those.
    pub fn requests_per_replica(&self) -> Option<f64> {
        let measure = self.pods.as_ref().filter(|_| self.kind == MetricKind::Pods)?;
        Some(measure.target.average_value.as_ref()?.millis() as f64 / 1000.0)
    }
}

impl AutoscalerSpec {
    pub fn goes_by_requests(&self) -> bool {
        self.metrics.iter().any(|metric| metric.kind == MetricKind::Pods)
    }

    /// The App that it scales, if it is one.
    pub fn app(&self) -> Option<&str> {
        let target = &self.scale_target_ref;
        let is_app = target.kind == "App" && target.api_version.split('/').next() == Some(crate::GROUP);
        is_app.then_some(&target.name)
    }
}

impl Measured {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}
