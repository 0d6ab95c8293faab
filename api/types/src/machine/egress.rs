//! What a Machine may connect to.
//!
//! The narrowest rule that matches decides. Some ranges are closed whatever the default is, and a rule opens only those that it
//! lies within. So `0.0.0.0/0` never opens a cloud's metadata service.

use std::cmp::Reverse;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host_names::{HostPattern, host_pattern};
use crate::validation::Problems;

/// Each is a rule in the kernel of the Machine's host.
const MAX_RULES: usize = 256;
const MAX_PORTS: usize = 32;

const fn range(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

/// What is not the internet. A sandbox reaches none of it unasked.
pub const PRIVATE_RANGES: [Ipv4Net; 9] = [
    range(0, 0, 0, 0, 8),
    range(10, 0, 0, 0, 8),
    range(100, 64, 0, 0, 10),
    range(127, 0, 0, 0, 8),
    range(172, 16, 0, 0, 12),
    range(192, 0, 0, 0, 24),
    range(192, 168, 0, 0, 16),
    range(198, 18, 0, 0, 15),
    range(224, 0, 0, 0, 3),
];

/// Where clouds hand out a host's credentials: link-local addresses, and Azure's, Alibaba's and Oracle's own.
pub const METADATA_RANGES: [Ipv4Net; 4] = [
    range(169, 254, 0, 0, 16),
    range(168, 63, 129, 16, 32),
    range(100, 100, 100, 200, 32),
    range(192, 0, 0, 192, 32),
];

/// What a Machine may connect to. Of the rules that match, the one with the smallest range decides, then one with ports, then `deny`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Egress {
    /// `Allow`, or `Deny` to refuse all but `allow`, name servers and its own namespace included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Verdict>,
    /// Host names that it may call by HTTP and TLS, such as `pypi.org` or `*.github.com`, with a port if that is not 80 or 443.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// What it may reach. A private range opens to a sandbox only by a rule within that range, and a server, etcd, bucket or
    /// metadata service only by its own address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Destination>,
    /// What it may not reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Destination>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Allow,
    Deny,
}

/// A range of addresses, or some of their ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Destination {
    /// Such as `192.0.2.0/24`, or `192.0.2.7/32` for one address.
    pub cidr: String,
    /// TCP and UDP ports, such as `443` or `"8000-8099"`. With none, the rule is for all traffic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<IntOrString>,
}

impl Eq for Destination {}

/// One entry of `allow` or `deny`, parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub verdict: Verdict,
    pub range: Ipv4Net,
    /// Empty for all traffic.
    pub ports: Vec<RangeInclusive<u16>>,
}

/// How much of what is closed by default a rule opens within its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opens {
    Internet,
    PrivateRanges,
    /// Also the cluster's own services, and metadata services.
    Everything,
}

impl Rule {
    pub fn opens(&self) -> Opens {
        let lies_within = |ranges: &[Ipv4Net]| ranges.iter().any(|closed| closed.contains(&self.range));
        if self.range.prefix_len() == 32 || lies_within(&METADATA_RANGES) {
            Opens::Everything
        } else if lies_within(&PRIVATE_RANGES) {
            Opens::PrivateRanges
        } else {
            Opens::Internet
        }
    }
}

fn port_range(port: &IntOrString) -> Option<RangeInclusive<u16>> {
    let text = match port {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text.clone(),
    };
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let ports = first.parse().ok()?..=last.parse().ok()?;
    if ports.is_empty() || *ports.start() == 0 { None } else { Some(ports) }
}

impl Destination {
    fn rule(&self, verdict: Verdict) -> Option<Rule> {
        let range: Ipv4Net = self.cidr.parse().ok()?;
        let ports = self.ports.iter().map(port_range).collect::<Option<_>>()?;
        Some(Rule { verdict, range: range.trunc(), ports })
    }

    fn validate(&self, problems: &mut Problems) {
        if self.cidr.parse::<Ipv4Net>().is_err() {
            let rule = "must be an IPv4 range such as 192.0.2.0/24, with /32 for one address";
            problems.invalid("cidr", &self.cidr, rule);
        }
        if problems.at_most("ports", self.ports.len(), MAX_PORTS) {
            problems.each("ports", &self.ports, |port, problems| {
                if port_range(port).is_none() {
                    let rule = "must be a port from 1 to 65535, or a range such as 8000-8099";
                    problems.invalid("", serde_json::json!(port).to_string().trim_matches('"'), rule);
                }
            });
        }
    }
}

impl Egress {
    /// Whether it has the effect of having no rules at all.
    pub fn is_open(&self) -> bool {
        !self.denies_by_default() && self.allow.is_empty() && self.deny.is_empty()
    }

    pub fn denies_by_default(&self) -> bool {
        self.default == Some(Verdict::Deny)
    }

    pub fn patterns(&self) -> impl Iterator<Item = HostPattern<'_>> {
        self.hosts.iter().filter_map(|host| HostPattern::parse(host).ok())
    }

    /// In the order in which they are tried.
    pub fn rules(&self) -> Vec<Rule> {
        let denied = self.deny.iter().filter_map(|destination| destination.rule(Verdict::Deny));
        let allowed = self.allow.iter().filter_map(|destination| destination.rule(Verdict::Allow));
        let mut rules: Vec<Rule> = denied.chain(allowed).collect();
        // The sort is stable, which keeps `deny` ahead.
        rules.sort_by_key(|rule| (Reverse(rule.range.prefix_len()), rule.ports.is_empty()));
        rules
    }

    pub(crate) fn validate(&self, problems: &mut Problems) {
        for (field, destinations) in [("allow", &self.allow), ("deny", &self.deny)] {
            if !problems.at_most(field, destinations.len(), MAX_RULES) {
                return;
            }
            problems.each(field, destinations, Destination::validate);
        }
        if problems.at_most("hosts", self.hosts.len(), MAX_RULES) {
            problems.each("hosts", &self.hosts, |host, problems| problems.name("", host, host_pattern));
        }
        if !self.hosts.is_empty() && !self.denies_by_default() {
            return problems.required("default", "`hosts` limits nothing unless this is Deny");
        }
        let is_closed_anyway = |rule: &Rule| {
            PRIVATE_RANGES.iter().chain(&METADATA_RANGES).any(|closed| closed.contains(&rule.range))
        };
        if self.default.is_none() && self.deny.is_empty() && !self.rules().iter().all(is_closed_anyway) {
            problems.required(
                "default",
                "`allow` limits nothing unless this is Deny; to open an address, say Allow",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn egress(rules: Value) -> Egress {
        serde_json::from_value(rules).unwrap()
    }

    #[test]
    fn the_narrowest_rule_comes_first_and_deny_wins_a_tie() {
        let rules = egress(json!({
            "allow": [{"cidr": "10.0.0.0/8"}, {"cidr": "10.1.0.0/16"}, {"cidr": "10.1.9.9/16", "ports": [443, "80-81"]}],
            "deny": [{"cidr": "10.1.0.0/16"}],
        }))
        .rules();
        let order = rules.iter().map(|rule| format!("{:?} {} {:?}", rule.verdict, rule.range, rule.ports));
        assert_eq!(
            Vec::from_iter(order),
            [
                "Allow 10.1.0.0/16 [443..=443, 80..=81]",
                "Deny 10.1.0.0/16 []",
                "Allow 10.1.0.0/16 []",
                "Allow 10.0.0.0/8 []"
            ]
        );
    }

    #[test]
    fn a_rule_opens_only_what_it_lies_within() {
        let opens = |cidr: &str| egress(json!({"allow": [{"cidr": cidr}]})).rules()[0].opens();
        assert_eq!(["0.0.0.0/0", "10.0.0.0/7", "169.0.0.0/8"].map(opens), [Opens::Internet; 3]);
        assert_eq!(["10.0.0.0/8", "100.100.0.0/16"].map(opens), [Opens::PrivateRanges; 2]);
        assert_eq!(["10.0.0.7/32", "169.254.0.0/17"].map(opens), [Opens::Everything; 2]);
    }

    #[test]
    fn a_list_that_looks_like_a_limit_and_is_none_is_refused_and_so_is_a_bad_port() {
        let fields = |rules: Value| {
            let mut problems = Problems::default();
            egress(rules).validate(&mut problems);
            Vec::from_iter(problems.into_result().err().into_iter().flatten().map(|problem| problem.field))
        };
        assert_eq!(fields(json!({"allow": [{"cidr": "192.0.2.0/24"}]})), ["default"]);
        assert_eq!(fields(json!({"allow": [{"cidr": "10.0.0.0/24"}]})), [""; 0]);
        for port in [json!(0), json!(65536), json!("9-8"), json!("http"), json!("1-2-3")] {
            assert_eq!(
                fields(json!({"deny": [{"cidr": "10.0.0.0/8", "ports": [port]}]})),
                ["deny[0].ports[0]"]
            );
        }
    }
}
