//! A NetworkPolicy.

use hearth_types::kubernetes::network_policy::{Peer, Rule};
use hearth_types::kubernetes::{IntOrText, NetworkPolicy};
use hearth_types::validation::Problems;
use serde::Deserialize;
use serde_json::Value;

use crate::admission::native::Native;
use crate::auth::roles::{READ, WRITE};
use crate::registry::{Column, Resource, Rights};

const MOST_ENTRIES: usize = 100;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["netpol".into()],
        columns: vec![
            Column::name(),
            Column::computed("Pod-Selector", "string", |policy| {
                let selector =
                    hearth_types::kubernetes::Selector::deserialize(&policy["spec"]["podSelector"])
                        .unwrap_or_default();
                if selector.is_empty() { "<none>".into() } else { selector.to_string().into() }
            }),
            Column::age(),
        ],
        has_generation: true,
        rights: Rights {
            view: &[(READ, "networkpolicies")],
            edit: &[(WRITE, "networkpolicies")],
            admin: &[],
        },
        ..Resource::native::<NetworkPolicy>(
            "Says who may connect to some Pods, and what those may connect to.",
        )
    }
}

impl Native for NetworkPolicy {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        problems.within("spec.podSelector", |problems| self.spec.pod_selector.validate(problems));
        for (field, peers, rules) in
            [("spec.ingress", "from", &self.spec.ingress), ("spec.egress", "to", &self.spec.egress)]
        {
            if problems.at_most(field, rules.len(), MOST_ENTRIES) {
                problems.each(field, rules, |rule, problems| check_rule(rule, peers, problems));
            }
        }
    }
}

fn check_rule(rule: &Rule, peers: &str, problems: &mut Problems) {
    problems.at_most(peers, rule.peers.len(), MOST_ENTRIES);
    problems.at_most("ports", rule.ports.len(), MOST_ENTRIES);
    problems.each(peers, &rule.peers, check_peer);
    problems.each("ports", &rule.ports, |port, problems| match (&port.port, port.end_port) {
        (Some(number @ IntOrText::Int(..=0 | 65536..)), _) => {
            problems.invalid("port", number, "must be from 1 to 65535")
        }
        (Some(IntOrText::Int(first)), Some(last)) if i32::from(last) >= *first => {}
        (_, Some(last)) => {
            problems.invalid("endPort", last, "needs a `port` that is a number, and no higher")
        }
        (_, None) => {}
    });
}

fn check_peer(peer: &Peer, problems: &mut Problems) {
    let has_selector = peer.pod_selector.is_some() || peer.namespace_selector.is_some();
    if has_selector == peer.ip_block.is_some() {
        problems.required("", "set either ipBlock, or one or both of podSelector and namespaceSelector");
    }
    for (field, selector) in
        [("podSelector", &peer.pod_selector), ("namespaceSelector", &peer.namespace_selector)]
    {
        if let Some(selector) = selector {
            problems.within(field, |problems| selector.validate(problems));
        }
    }
}
