//! Works out what NetworkPolicies allow each Pod, as addresses and ports, and keeps that in its Placement.
//!
//! A new Placement gets it from the scheduler, so a Pod never starts without its rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_client::write;
use hearth_types::Placement;
use hearth_types::kubernetes::network_policy::{Block, Direction, Peer, PolicyPort, Rule};
use hearth_types::kubernetes::{IntOrText, NetworkPolicy, Pod, Protocol};
use hearth_types::placement::{Allowed, Passage, PortRange};
use ipnet::{IpNet, Ipv4Net, Ipv4Subnets};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use serde_json::json;

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

/// All that policies go by.
pub struct Policies {
    policies: Arc<Index<NetworkPolicy>>,
    pods: Arc<Index<Pod>>,
    namespaces: Arc<Index<PartialObjectMeta<Namespace>>>,
}

struct Enforcer {
    known: Policies,
    placements: Collection<Placement>,
}

pub fn add(manager: &mut Manager) {
    let enforcer =
        Enforcer { known: Policies::new(manager), placements: manager.collection("network-policy") };
    manager
        .add("network-policy", enforcer)
        .on::<NetworkPolicy>(|_, policy| Vec::from_iter(policy.namespace()))
        .on::<Pod>(|this, _| this.known.namespaces_with_policies())
        .on::<PartialObjectMeta<Namespace>>(|this, _| this.known.namespaces_with_policies())
        .on::<Placement>(|this, placement| {
            let namespace = placement.namespace().filter(|_| placement.spec.pod);
            let is_limited = placement.spec.allowed != Allowed::default();
            Vec::from_iter(
                namespace.filter(|namespace| is_limited || !this.known.policies.within(namespace).is_empty()),
            )
        });
}

impl Controller for Enforcer {
    /// A namespace.
    type Key = String;

    async fn reconcile(self: Arc<Self>, namespace: String) -> Pass {
        for placement in self.placements.within(&namespace).into_iter().filter(|placement| placement.spec.pod)
        {
            let Some(pod) = self.known.pods.get(&Key::of(&placement.metadata)) else { continue };
            let allowed = self.known.allowed(&pod);
            if pod.metadata.uid.as_ref() == Some(&placement.spec.machine_uid)
                && allowed != placement.spec.allowed
            {
                let change =
                    json!({"spec": {"allowed": {"ingress": allowed.ingress, "egress": allowed.egress}}});
                write::unless_gone(self.placements.merge(&placement.metadata, change).await)?;
            }
        }
        Ok(Next::OnChange)
    }
}

impl Policies {
    pub fn new(manager: &mut Manager) -> Self {
        Self { policies: manager.index(), pods: manager.index(), namespaces: manager.index() }
    }

    fn namespaces_with_policies(&self) -> Vec<String> {
        let mut namespaces =
            Vec::from_iter(self.policies.all().iter().filter_map(|policy| policy.namespace()));
        namespaces.dedup();
        namespaces
    }

    pub fn allowed(&self, pod: &Pod) -> Allowed {
        let mut allowed = Allowed::default();
        for policy in self.policies.within(&pod.namespace().unwrap_or_default()) {
            let spec = &policy.spec;
            if !spec.pod_selector.matches(pod.labels()) {
                continue;
            }
            if spec.policy_types.contains(&Direction::Ingress) {
                let passages =
                    spec.ingress.iter().flat_map(|rule| self.passages(pod, rule, Direction::Ingress));
                allowed.ingress.get_or_insert_default().extend(passages);
            }
            if spec.policy_types.contains(&Direction::Egress) {
                let passages =
                    spec.egress.iter().flat_map(|rule| self.passages(pod, rule, Direction::Egress));
                allowed.egress.get_or_insert_default().extend(passages);
            }
        }
        allowed
    }

    fn passages(&self, pod: &Pod, rule: &Rule, direction: Direction) -> Vec<Passage> {
        // A port's name means what the Pod that is connected to has under it.
        let ports_to = |other: Option<&Pod>| {
            port_ranges(&rule.ports, if direction == Direction::Ingress { Some(pod) } else { other })
        };
        let mut groups: BTreeMap<Vec<PortRange>, Vec<Ipv4Net>> = BTreeMap::new();
        if rule.peers.is_empty() {
            groups.entry(ports_to(None)).or_default().push(Ipv4Net::default());
        }
        for peer in &rule.peers {
            // Also with no address so far, since the rule may be what lets it ask the name server.
            groups.entry(ports_to(None)).or_default().extend(peer.ip_block.iter().flat_map(ranges_of));
            for other in self.pods_of(peer, &pod.namespace().unwrap_or_default()) {
                groups.entry(ports_to(Some(&other))).or_default().extend(other.address().map(Ipv4Net::from));
            }
        }
        groups.retain(|ports, _| !ports.is_empty() || rule.ports.is_empty());
        let passage = |(ports, peers): (Vec<PortRange>, Vec<Ipv4Net>)| Passage {
            peers: Vec::from_iter(Ipv4Net::aggregate(&peers).iter().map(Ipv4Net::to_string)).join(" "),
            ports,
        };
        groups.into_iter().map(passage).collect()
    }

    fn pods_of(&self, peer: &Peer, own_namespace: &str) -> Vec<Arc<Pod>> {
        let mut pods = match &peer.namespace_selector {
            _ if peer.ip_block.is_some() => Vec::new(),
            None => self.pods.within(own_namespace),
            Some(selector) => {
                let namespaces = self
                    .namespaces
                    .all()
                    .into_iter()
                    .filter(|namespace| selector.matches(namespace.labels()));
                namespaces.flat_map(|namespace| self.pods.within(&namespace.name_any())).collect()
            }
        };
        pods.retain(|pod| {
            !pod.is_finished()
                && peer.pod_selector.as_ref().is_none_or(|selector| selector.matches(pod.labels()))
        });
        pods
    }
}

fn port_ranges(ports: &[PolicyPort], target: Option<&Pod>) -> Vec<PortRange> {
    let range = |port: &PolicyPort| {
        let udp = port.protocol == Protocol::Udp;
        let first = match &port.port {
            None => return Some(PortRange { udp, first: 1, last: u16::MAX }),
            Some(IntOrText::Int(number)) => u16::try_from(*number).ok()?,
            Some(name) => target?.spec.port_number(name, port.protocol)?,
        };
        Some(PortRange { udp, first, last: port.end_port.unwrap_or(first) })
    };
    ports.iter().filter_map(range).collect()
}

/// What is left of its range without its exceptions. No Pod has an IPv6 address.
fn ranges_of(block: &Block) -> Vec<Ipv4Net> {
    let ipv4 = |range: &IpNet| if let IpNet::V4(range) = range { Some(range.trunc()) } else { None };
    let Some(whole) = ipv4(&block.cidr) else { return Vec::new() };
    let mut ranges = Vec::new();
    let mut next = Some(whole.network().to_bits());
    let mut add_through = |first: u32, last: u32| {
        ranges.extend(Ipv4Subnets::new(first.into(), last.min(whole.broadcast().to_bits()).into(), 0));
    };
    for hole in Ipv4Net::aggregate(&block.except.iter().filter_map(ipv4).collect()) {
        if let Some((first, last)) = next.zip(hole.network().to_bits().checked_sub(1)) {
            add_through(first, last);
        }
        next = next.zip(hole.broadcast().to_bits().checked_add(1)).map(|(next, past)| next.max(past));
    }
    if let Some(first) = next {
        add_through(first, u32::MAX);
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_loses_just_its_exceptions() {
        let left = |cidr: &str, except: &[&str]| {
            let block: Block = serde_json::from_value(json!({"cidr": cidr, "except": except})).unwrap();
            Vec::from_iter(ranges_of(&block).iter().map(Ipv4Net::to_string)).join(" ")
        };
        assert_eq!(left("0.0.0.0/0", &[]), "0.0.0.0/0");
        assert_eq!(left("0.0.0.0/0", &["0.0.0.0/2", "192.0.0.0/2"]), "64.0.0.0/2 128.0.0.0/2");
        assert_eq!(
            left("10.0.0.0/24", &["10.0.0.64/26", "9.0.0.0/8", "11.0.0.0/8"]),
            "10.0.0.0/26 10.0.0.128/25"
        );
        assert_eq!(left("::/0", &[]), "");
    }
}
