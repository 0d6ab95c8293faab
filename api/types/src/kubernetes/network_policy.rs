//! NetworkPolicies, which say who may connect to a Pod and what that may connect to.

use ipnet::IpNet;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{IntOrText, Protocol, Selector, kind};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NetworkPolicy {
    pub metadata: ObjectMeta,
    pub spec: PolicySpec,
}
kind!(NetworkPolicy, "networking.k8s.io", "NetworkPolicy", "networkpolicies", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicySpec {
    pub pod_selector: Selector,
    pub policy_types: Vec<Direction>,
    pub ingress: Vec<Rule>,
    pub egress: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Direction {
    Ingress,
    Egress,
}

/// An empty list allows all.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    #[serde(alias = "from", alias = "to")]
    pub peers: Vec<Peer>,
    pub ports: Vec<PolicyPort>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Peer {
    pub pod_selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub ip_block: Option<Block>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Block {
    pub cidr: IpNet,
    #[serde(default)]
    pub except: Vec<IpNet>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyPort {
    pub protocol: Protocol,
    pub port: Option<IntOrText>,
    pub end_port: Option<u16>,
}
