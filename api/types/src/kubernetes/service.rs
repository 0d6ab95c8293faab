//! Services, and the EndpointSlices that say where each leads.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Harmless, IntOrText, Labels, Protocol, kind};
use crate::is_default;

/// Cluster IPs come from here. No packet with such an address leaves its host.
pub const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 16);
/// The halves of that, for Services and for Apps.
pub const SERVICE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 17);
pub const APP_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 128, 0), 17);
/// That of the Service `kubernetes`.
pub const API_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 1);
/// Where machines call the host names that have rules. No Service can have the last address of its range.
pub const EGRESS_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 127, 255);
pub const NAME_SERVER_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 10);
pub const API_SERVICE: &str = "kubernetes";
pub const DOMAIN: &str = "cluster.local";
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
/// On an EndpointSlice: its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// An annotation of a Service: its cluster IP leads Pods and Machines to every port of its endpoints.
pub const ALL_PORTS: &str = "hearth.dev/all-ports";
/// An annotation of a Service: more names for it in its namespace, with spaces between. They may have `_` and `.` in them.
pub const OTHER_NAMES: &str = "hearth.dev/other-names";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: ObjectMeta,
    pub spec: ServiceSpec,
    pub status: Value,
}
kind!(Service, "", "Service", "services", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "type")]
    pub kind: ServiceKind,
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    /// An address, or `None` for a headless Service.
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    pub external_name: String,
    pub publish_not_ready_addresses: bool,
    pub session_affinity: Affinity,
    pub internal_traffic_policy: TrafficPolicy,
    pub external_traffic_policy: TrafficPolicy,
    pub load_balancer_source_ranges: Vec<Ipv4Net>,
    pub allocate_load_balancer_node_ports: Option<bool>,
    pub ip_families: Vec<Family>,
    pub ip_family_policy: Option<FamilyPolicy>,
    /// It is only a preference.
    pub traffic_distribution: Harmless,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum ServiceKind {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Affinity {
    #[default]
    None,
    ClientIP,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum TrafficPolicy {
    #[default]
    Cluster,
    Local,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Family {
    #[default]
    IPv4,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum FamilyPolicy {
    SingleStack,
    PreferDualStack,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: String,
    pub protocol: Protocol,
    pub app_protocol: Option<String>,
    pub port: u16,
    pub target_port: IntOrText,
    pub node_port: Option<u16>,
}

/// The Service through which Pods reach the API.
pub fn api_service() -> Value {
    serde_json::json!({
        "metadata": {"name": API_SERVICE, "namespace": crate::labels::DEFAULT_NAMESPACE},
        "spec": {"clusterIP": API_ADDRESS, "ports": [{"name": "https", "port": 443}]},
    })
}

impl ServiceSpec {
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.cluster_ip.parse().ok()
    }

    pub fn is_headless(&self) -> bool {
        self.cluster_ip == "None"
    }

    pub fn has_node_ports(&self) -> bool {
        matches!(self.kind, ServiceKind::NodePort | ServiceKind::LoadBalancer)
    }
}

impl Service {
    /// Whether it has been given its ports on the hosts. Of the load balancers that want one port, only the oldest is.
    pub fn is_balanced(&self) -> bool {
        self.spec.kind == ServiceKind::LoadBalancer && !self.status["loadBalancer"]["ingress"][0].is_null()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSlice {
    pub metadata: ObjectMeta,
    pub address_type: Family,
    pub endpoints: Vec<Endpoint>,
    pub ports: Vec<EndpointPort>,
}
kind!(EndpointSlice, "discovery.k8s.io", "EndpointSlice", "endpointslices", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub addresses: Vec<Ipv4Addr>,
    pub conditions: EndpointConditions,
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub target_ref: Option<ObjectReference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndpointConditions {
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
}

impl Default for EndpointConditions {
    fn default() -> Self {
        Self { ready: true, serving: true, terminating: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointPort {
    /// That of the Service's port.
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    #[serde(skip_serializing_if = "is_default")]
    pub app_protocol: Option<String>,
}
