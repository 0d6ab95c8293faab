//! A machine's own limits on its traffic, and those of its namespace, as chains of the firewall.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use hearth_types::Placement;
use hearth_types::labels::{APP, DEFAULT_NAMESPACE};
use hearth_types::machine::{Destination, Egress, Header, Ingress, Opens, Rule, Verdict};
use hearth_types::placement::{Allowed, Passage};
use ipnet::Ipv4Net;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::Slot;

const REFUSE: &str = "reject with icmpx type admin-prohibited";
/// The same, and the machine gets an Event.
const REFUSE_ALOUD: &str = "goto refuse";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Recorded", rename_all = "camelCase")]
pub struct Policy {
    /// No machine may connect to it.
    pub is_closed: bool,
    pub is_sandbox: bool,
    pub rules: Option<Egress>,
    /// Its namespace's.
    pub limit: Option<Egress>,
    /// Its rules can open the cluster's own services, and metadata services.
    pub may_open_guarded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodRules>,
    /// The App that it is a replica of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRules {
    /// It and the open Pods of other namespaces reach each other.
    pub is_open: bool,
    /// By its NetworkPolicies.
    pub allowed: Allowed,
}

/// A [`Policy`] as any release has recorded it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Recorded {
    is_closed: bool,
    is_sandbox: bool,
    rules: Option<Egress>,
    limit: Option<Egress>,
    may_open_guarded: bool,
    pod: Option<PodRules>,
    app: Option<String>,
    headers: Vec<Header>,
    /// The first release had this for its rules: the only ranges that it may reach.
    allowed: Option<Vec<Ipv4Net>>,
}

impl From<Recorded> for Policy {
    fn from(
        Recorded { is_closed, is_sandbox, rules, limit, may_open_guarded, pod, app, headers, allowed }: Recorded,
    ) -> Self {
        let rules = rules.or(allowed.map(|ranges| only(&ranges)));
        Self { is_closed, is_sandbox, rules, limit, may_open_guarded, pod, app, headers }
    }
}

/// The rules that allow these ranges and no more.
pub fn only(ranges: &[Ipv4Net]) -> Egress {
    let allow =
        ranges.iter().map(|range| Destination { cidr: range.to_string(), ..Default::default() }).collect();
    Egress { default: Some(Verdict::Deny), allow, ..Default::default() }
}

fn names(egress: &Option<Egress>, address: Ipv4Addr) -> bool {
    let allows_it = |rule: &Rule| rule.verdict == Verdict::Allow && rule.range.contains(&address);
    egress.as_ref().is_none_or(|egress| !egress.denies_by_default() || egress.rules().iter().any(allows_it))
}

impl Policy {
    pub fn of(placement: &Placement) -> Self {
        let spec = &placement.spec.machine;
        let limit = placement.spec.policy.egress.clone();
        Self {
            is_closed: spec.ingress() == Ingress::None,
            is_sandbox: spec.sandbox,
            rules: spec.network.egress.clone().filter(|egress| !egress.is_open()),
            // A limit says itself how far that goes.
            may_open_guarded: limit.is_some()
                || placement.metadata.namespace.as_deref() == Some(DEFAULT_NAMESPACE),
            pod: placement.spec.pod.then(|| PodRules {
                is_open: !placement.spec.policy.closed && limit.is_none(),
                allowed: placement.spec.allowed.clone(),
            }),
            app: placement.labels().get(APP).cloned(),
            headers: spec.network.headers().into(),
            limit,
        }
    }

    pub fn is_open_pod(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.is_open)
    }

    /// Whether its NetworkPolicies let it connect to this port anywhere.
    pub fn may_call(&self, port: u16) -> bool {
        let has_it = |passage: &Passage| {
            passage.ports.is_empty()
                || passage.ports.iter().any(|range| (range.first..=range.last).contains(&port))
        };
        self.pod
            .as_ref()
            .and_then(|pod| pod.allowed.egress.as_ref())
            .is_none_or(|passages| passages.iter().any(has_it))
    }

    /// Each map of the firewall in which it has a chain for those, with the end of a packet that is the other's.
    fn passages(&self) -> Vec<(&'static str, &'static str, &[Passage])> {
        let Some(PodRules { allowed, .. }) = &self.pod else { return Vec::new() };
        let both = [("into_pods", "saddr", &allowed.ingress), ("out_of_pods", "daddr", &allowed.egress)];
        both.into_iter().filter_map(|(map, end, passages)| Some((map, end, passages.as_deref()?))).collect()
    }

    /// Whether it reaches only what a list names.
    pub fn is_sealed(&self) -> bool {
        self.rules.iter().chain(&self.limit).any(Egress::denies_by_default)
    }

    /// Whether the name server may tell it this address.
    pub fn may_learn(&self, address: Ipv4Addr) -> bool {
        names(&self.rules, address)
    }

    /// Whether its questions may be passed on to this name server.
    pub fn may_ask(&self, server: Ipv4Addr) -> bool {
        names(&self.rules, server) && names(&self.limit, server)
    }

    /// The `nft` commands that make its chains.
    pub(super) fn add_commands(&self, slot: Slot) -> String {
        let mut script = String::new();
        if let Some(rules) = &self.rules {
            let most = if self.may_open_guarded { Opens::Everything } else { Opens::PrivateRanges };
            script += &add_chain("rules", slot.address, &statements(rules, self.is_sandbox, most));
        }
        if let Some(limit) = &self.limit {
            let mut lines = vec!["ct original ip daddr @cluster return".to_owned()];
            lines.extend(statements(limit, true, Opens::Everything));
            script += &add_chain("limits", slot.address, &lines);
        }
        for (map, end, passages) in self.passages() {
            script += &add_chain(map, slot.address, &only_through(passages, end));
        }
        script
    }

    pub(super) fn delete_commands(&self, Slot { address, .. }: Slot) -> String {
        let mut script = String::new();
        let own = [("rules", &self.rules), ("limits", &self.limit)]
            .into_iter()
            .filter(|(_, egress)| egress.is_some());
        for map in own.map(|(map, _)| map).chain(self.passages().into_iter().map(|(map, ..)| map)) {
            let chain = chain_name(map, address);
            script += &format!("delete element inet hearth {map} {{ {address} }}\n");
            script += &format!("flush chain inet hearth {chain}\ndelete chain inet hearth {chain}\n");
        }
        script
    }
}

fn chain_name(map: &str, address: Ipv4Addr) -> String {
    format!("{map}_{:08x}", address.to_bits())
}

fn add_chain(map: &str, address: Ipv4Addr, lines: &[String]) -> String {
    let chain = chain_name(map, address);
    let mut script = format!("add chain inet hearth {chain}\nflush chain inet hearth {chain}\n");
    for line in lines {
        script += &format!("add rule inet hearth {chain} {line}\n");
    }
    script + &format!("add element inet hearth {map} {{ {address} : goto {chain} }}\n")
}

fn statements(egress: &Egress, is_sandbox: bool, most: Opens) -> Vec<String> {
    let allow = |opens: Opens| match opens.min(most) {
        Opens::Internet if is_sandbox => "goto refuse_private",
        Opens::Internet | Opens::PrivateRanges => "goto refuse_guarded",
        Opens::Everything => "return",
    };
    let mut lines = Vec::new();
    for rule in egress.rules() {
        let verdict = if rule.verdict == Verdict::Allow { allow(rule.opens()) } else { REFUSE_ALOUD };
        // A rule holds for the address that was called, and for the endpoint which that led to.
        for (address, port) in [
            ("ct original ip daddr", "ct original proto-dst"),
            ("ct status dnat ct reply ip saddr", "ct reply proto-src"),
        ] {
            let range = rule.range;
            if rule.ports.is_empty() {
                lines.push(format!("{address} {range} {verdict}"));
            } else {
                let ports = port_list(rule.ports.clone());
                lines.push(format!(
                    "{address} {range} meta l4proto {{ tcp, udp }} {port} {{ {ports} }} {verdict}"
                ));
            }
        }
    }
    lines.push(if egress.denies_by_default() { REFUSE_ALOUD } else { allow(Opens::Internet) }.into());
    lines
}

fn only_through(passages: &[Passage], end: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for passage in passages {
        let peers: Vec<Ipv4Net> = passage.peers.split(' ').filter_map(|range| range.parse().ok()).collect();
        if peers.is_empty() {
            continue;
        }
        let peers = format!(
            "ip {end} {{ {} }}",
            Vec::from_iter(Ipv4Net::aggregate(&peers).iter().map(Ipv4Net::to_string)).join(", ")
        );
        if passage.ports.is_empty() {
            lines.push(format!("{peers} return"));
        }
        for (protocol, is_udp) in [("tcp", false), ("udp", true)] {
            let ranges = Vec::from_iter(
                passage
                    .ports
                    .iter()
                    .filter(|range| range.udp == is_udp)
                    .map(|range| range.first..=range.last),
            );
            if !ranges.is_empty() {
                lines.push(format!("{peers} {protocol} dport {{ {} }} return", port_list(ranges)));
            }
        }
    }
    // A new Pod may call before the rules have its address. A call that is dropped is repeated, and one that is refused fails.
    lines.push(format!("ip {end} @cluster ct state new drop"));
    lines.push(REFUSE.into());
    lines
}

/// nft refuses ranges that overlap.
fn port_list(mut ports: Vec<RangeInclusive<u16>>) -> String {
    ports.sort_by_key(|range| *range.start());
    let mut merged: Vec<RangeInclusive<u16>> = Vec::new();
    for range in ports {
        match merged.last_mut() {
            Some(last) if range.start() <= last.end() => *last = *last.start()..=*last.end().max(range.end()),
            _ => merged.push(range),
        }
    }
    let written = |range: &RangeInclusive<u16>| {
        if range.start() == range.end() {
            range.start().to_string()
        } else {
            format!("{}-{}", range.start(), range.end())
        }
    };
    Vec::from_iter(merged.iter().map(written)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_record_keeps_a_machine_sealed() {
        let policy: Policy = serde_json::from_str(r#"{"isClosed":true,"allowed":["192.0.2.0/24"]}"#).unwrap();
        assert!(policy.is_closed && policy.is_sealed());
        assert!(policy.may_ask([192, 0, 2, 53].into()) && !policy.may_ask([192, 0, 3, 53].into()));
        assert_eq!(serde_json::from_value::<Policy>(serde_json::json!(policy)).unwrap(), policy);
    }

    #[test]
    fn ports_that_overlap_are_merged() {
        assert_eq!(port_list(vec![443..=443, 85..=99, 80..=90, 86..=87, 443..=443]), "80-99, 443");
    }
}
