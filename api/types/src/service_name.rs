//! The ServiceName kind. It is internal to Hearth, and may change between releases.

use std::net::Ipv4Addr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An App is `NAME.NAMESPACE` under this.
pub const ZONE: &str = "svc";
/// Before an App's name, this asks for the address of each ready replica.
pub const REPLICAS: &str = "replicas";

/// Every host watches these, and so learns no more of other hosts' Machines than their addresses.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "ServiceName",
    doc = "What the name of an App resolves to. Hearth writes it.",
    namespaced,
    derive = "Default",
    derive = "PartialEq",
    selectable = ".spec.clusterIP",
    printcolumn = r#"{"name":"Cluster-IP","type":"string","jsonPath":".spec.clusterIP"}"#,
    printcolumn = r#"{"name":"Addresses","type":"string","jsonPath":".spec.addresses"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct ServiceNameSpec {
    /// Those of its ready Machines, or of some if they are many.
    #[serde(default)]
    pub addresses: Vec<Ipv4Addr>,
    /// The App's lasting address, which leads to one of those. The server sets it once there is one.
    #[serde(default, rename = "clusterIP", skip_serializing_if = "Option::is_none")]
    pub cluster_ip: Option<Ipv4Addr>,
}
