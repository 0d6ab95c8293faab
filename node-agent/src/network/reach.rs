//! Whether a machine may call a host name. The edge asks, since it dials for the machine and so is not held by the firewall.
//!
//! This must agree with the chains that `policy.rs` writes, and with `rules.nft`.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use hearth_types::kubernetes::service::RANGE;
use hearth_types::machine::{Egress, Header, METADATA_RANGES, Opens, PRIVATE_RANGES, Verdict};
use ipnet::Ipv4Net;

use super::Policy;
use super::surroundings::Surroundings;

/// What no name leads to, or only by a rule for its very address.
pub struct Guarded(Surroundings);

impl Guarded {
    pub fn load(agent_folder: &Path) -> Self {
        Self(Surroundings::load(agent_folder))
    }

    /// What a rule has to open for this to be reached. `None` if none can. The caller checks for the host's own addresses.
    fn needs(&self, target: SocketAddrV4, is_sandbox: bool) -> Option<Opens> {
        let address = target.ip();
        let is_in = |ranges: &[Ipv4Net]| ranges.iter().any(|range| range.contains(address));
        let is_local = address.is_loopback() || address.octets()[0] == 0;
        if is_local || RANGE.contains(address) || is_in(&self.0.cluster) || self.0.peers.contains(address) {
            return None;
        }
        if is_in(&METADATA_RANGES) || self.0.services.contains(&target) {
            return Some(Opens::Everything);
        }
        let is_private =
            is_in(&PRIVATE_RANGES) || self.0.services.iter().any(|service| service.ip() == address);
        Some(if is_private && is_sandbox { Opens::PrivateRanges } else { Opens::Internet })
    }
}

/// How much these rules open of `target`, which `host` stands for.
fn opened(egress: &Egress, host: &str, target: SocketAddrV4) -> Option<Opens> {
    let has_port = |rule: &hearth_types::machine::Rule| {
        rule.ports.is_empty() || rule.ports.iter().any(|ports| ports.contains(&target.port()))
    };
    match egress.rules().into_iter().find(|rule| rule.range.contains(target.ip()) && has_port(rule)) {
        Some(rule) if rule.verdict == Verdict::Allow => Some(rule.opens()),
        Some(_) => None,
        None if egress.denies_by_default()
            && !egress.patterns().any(|pattern| pattern.matches(host, target.port())) =>
        {
            None
        }
        None => Some(Opens::Internet),
    }
}

impl Policy {
    fn egress_rules(&self) -> impl Iterator<Item = &Egress> {
        self.rules.iter().chain(&self.limit)
    }

    /// Whether the name server leads it to the edge for this name.
    pub fn is_relayed(&self, host: &str) -> bool {
        let has_header =
            self.headers.iter().filter_map(Header::pattern).any(|pattern| pattern.has_name(host));
        let lists_it = |egress: &Egress| {
            egress.denies_by_default() && egress.patterns().any(|pattern| pattern.has_name(host))
        };
        (has_header || self.egress_rules().any(lists_it)) && self.may_look_up(host)
    }

    /// A lookup can carry data out, so a sealed machine has one made only for a name that it is given.
    fn may_look_up(&self, host: &str) -> bool {
        let has_header =
            self.headers.iter().filter_map(Header::pattern).any(|pattern| pattern.has_name(host));
        let permits = |egress: &Egress| {
            !egress.denies_by_default() || egress.patterns().any(|pattern| pattern.has_name(host))
        };
        // Its own header rule may be for a name whose address it allows. That gives it no more than its namespace has.
        self.rules.iter().all(|rules| has_header || permits(rules)) && self.limit.iter().all(permits)
    }

    pub fn may_reach(&self, host: &str, target: SocketAddrV4, guarded: &Guarded) -> bool {
        let most = if self.may_open_guarded { Opens::Everything } else { Opens::PrivateRanges };
        let own = self.rules.as_ref().map_or(Some(Opens::Internet), |rules| opened(rules, host, target));
        let is_enough = |opens: Option<Opens>, is_sandbox| {
            opens.zip(guarded.needs(target, is_sandbox)).is_some_and(|(opens, needs)| opens >= needs)
        };
        let is_within_limit =
            self.limit.as_ref().is_none_or(|limit| is_enough(opened(limit, host, target), true));
        is_enough(own.map(|opens| opens.min(most)), self.is_sandbox)
            && is_within_limit
            && self.passes(*target.ip(), target.port())
    }

    /// Whether its NetworkPolicies let it through.
    fn passes(&self, address: Ipv4Addr, port: u16) -> bool {
        let Some(passages) = self.pod.as_ref().and_then(|pod| pod.allowed.egress.as_ref()) else {
            return true;
        };
        passages.iter().any(|passage| {
            let has_port = passage.ports.is_empty()
                || passage.ports.iter().any(|range| !range.udp && (range.first..=range.last).contains(&port));
            has_port
                && passage
                    .peers
                    .split(' ')
                    .any(|range| range.parse().is_ok_and(|range: Ipv4Net| range.contains(&address)))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reaches(rules: Value, limit: Value, address: &str) -> bool {
        let policy: Policy =
            serde_json::from_value(json!({"isSandbox": true, "rules": rules, "limit": limit})).unwrap();
        let guarded = Guarded(Surroundings {
            peers: [[203, 0, 113, 2].into()].into(),
            services: ["203.0.113.3:443".parse().unwrap()].into(),
            cluster: vec!["203.0.114.0/24".parse().unwrap()],
            ..Default::default()
        });
        policy.is_relayed("a.test")
            && policy.may_reach("a.test", SocketAddrV4::new(address.parse().unwrap(), 443), &guarded)
    }

    #[test]
    fn a_name_that_is_allowed_leads_to_nothing_that_is_closed() {
        let by_name = json!({"default": "Deny", "hosts": ["*.test"]});
        assert!(reaches(by_name.clone(), Value::Null, "203.0.113.1"));
        for closed in [
            "127.0.0.1",
            "0.0.0.0",
            "10.1.2.3",
            "169.254.0.9",
            "10.213.0.1",
            "203.0.113.2",
            "203.0.113.3",
            "203.0.114.5",
        ] {
            assert!(!reaches(by_name.clone(), Value::Null, closed), "{closed}");
        }
    }

    #[test]
    fn rules_for_addresses_and_the_namespaces_limit_still_decide() {
        let with =
            |list: &str, cidr: &str| json!({"default": "Deny", "hosts": ["a.test"], list: [{"cidr": cidr}]});
        assert!(reaches(with("allow", "10.1.0.0/16"), Value::Null, "10.1.2.3"));
        assert!(!reaches(with("allow", "10.1.0.0/16"), json!({}), "10.1.2.3"));
        assert!(!reaches(with("allow", "169.254.0.9/32"), Value::Null, "169.254.0.9"));
        assert!(!reaches(with("deny", "203.0.113.0/24"), Value::Null, "203.0.113.1"));
        let only = |host: &str| json!({"default": "Deny", "hosts": [host]});
        assert!(!reaches(only("a.test"), only("b.test"), "203.0.113.1"));
        assert!(reaches(Value::Null, only("a.test"), "203.0.113.1"));
    }
}
