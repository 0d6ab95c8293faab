//! A service's names, its published ports, its public host names, and who may connect to it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hearth_types::kubernetes::service::{ALL_PORTS, OTHER_NAMES};
use hearth_types::name;
use serde_json::{Value, json};

use super::container::push;
use super::service::Service;
use crate::error::Result;
use crate::marks;
use crate::project::{entries, items, texts};

/// Of one Service.
const MOST_PORTS: usize = 100;
/// A Service needs a port, also if it leads to all. This is that of the discard protocol.
const ANY_PORT: u16 = 9;
const POLICIES: &str = "networking.k8s.io/v1";

/// One that is published.
pub struct Port {
    reach: Reach,
    pub published: Option<u16>,
    target: u16,
    pub protocol: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Anyone,
    Loopback,
    /// At a port that Hearth chooses.
    AnyPort,
}

impl Port {
    fn name(&self) -> String {
        let protocol = self.protocol.to_ascii_lowercase();
        self.published.map_or(format!("any-{protocol}-{}", self.target), |port| format!("{protocol}-{port}"))
    }
}

pub fn published(service: &Service<'_>) -> Result<Vec<Port>> {
    let mut ports = Vec::<Port>::new();
    for written in items(service.get("ports")) {
        let port = read_port(written).map_err(|why| service.refuse("ports", why))?;
        match ports.iter_mut().find(|other| other.name() == port.name()) {
            // Once for IPv4 and once for IPv6.
            Some(other) if other.target == port.target && other.reach == port.reach => {}
            Some(other) => {
                return Err(service.refuse(
                    "ports",
                    format_args!("{} is published twice", other.published.unwrap_or_default()),
                ));
            }
            None => ports.push(port),
        }
        if ports.len() > MOST_PORTS {
            return Err(
                service.refuse("ports", format_args!("there are more than the limit of {MOST_PORTS}"))
            );
        }
    }
    Ok(ports)
}

fn read_port(written: &Value) -> Result<Port, String> {
    let target =
        written["target"].as_u64().and_then(|port| u16::try_from(port).ok()).filter(|port| *port > 0);
    let target = target.ok_or("a `target` must be from 1 to 65535")?;
    let protocol = match written["protocol"].as_str() {
        Some("tcp") => "TCP",
        Some("udp") => "UDP",
        _ => return Err(format!("{target} must be TCP or UDP")),
    };
    // Docker takes any one of a range.
    let first = written["published"]
        .as_str()
        .and_then(|range| range.split('-').next())
        .filter(|first| !["", "0"].contains(first));
    let published =
        first.map(str::parse::<u16>).transpose().map_err(|_| "`published` must be from 1 to 65535")?;
    let address = written["host_ip"].as_str().filter(|address| !address.is_empty()).unwrap_or("0.0.0.0");
    let reach = match (address.parse::<IpAddr>(), published) {
        (Ok(address), None) if address.is_unspecified() => Reach::AnyPort,
        (Ok(address), Some(_)) if address.is_unspecified() => Reach::Anyone,
        (Ok(address), Some(_)) if address.is_loopback() && protocol == "TCP" => Reach::Loopback,
        (Ok(address), _) if address.is_loopback() => {
            return Err(format!("on {address}, {target} must be TCP and have a port of the host"));
        }
        _ => {
            return Err(format!(
                "{address} is one address of a host; a port is published on all, or on 127.0.0.1"
            ));
        }
    };
    if published == Some(22) && protocol == "TCP" {
        return Err("22 stays the hosts' own; publish another, as in 2222:22".into());
    }
    Ok(Port { reach, published, target, protocol })
}

/// The TCP ports that the file says it listens on.
pub fn known_ports(service: &Service<'_>, ports: &[Port]) -> Vec<u16> {
    let exposed = texts(service.get("expose"))
        .filter_map(|port| port.trim_end_matches("/tcp").split('-').next()?.parse().ok());
    let targets = ports.iter().filter(|port| port.protocol == "TCP").map(|port| port.target);
    let known = BTreeSet::from_iter(exposed.chain(targets).chain(web_port(service)));
    known.into_iter().filter(|port| *port > 0).take(MOST_PORTS).collect()
}

pub fn web_port(service: &Service<'_>) -> Option<u16> {
    u16::try_from(service.get("x-hearth.port").as_u64()?).ok().filter(|port| *port > 0)
}

/// One address that lasts through rollouts, and leads to every port.
pub fn name(service: &Service<'_>, known: &[u16]) -> Result<Value> {
    let mut names = BTreeSet::from([service.name]);
    names.extend(["container_name", "hostname"].into_iter().filter_map(|key| service.text(key)));
    names.extend(entries(service.get("networks")).flat_map(|(_, attachment)| texts(&attachment["aliases"])));
    for other in service.all() {
        let links = texts(other.get("links")).filter_map(|link| link.split_once(':'));
        names.extend(links.filter(|(target, _)| *target == service.name).map(|(_, alias)| alias));
    }
    if let Some(odd) =
        names.iter().find(|name| !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)))
    {
        return Err(service.refuse("", format_args!("it is also called {odd:?}, which is no host name")));
    }
    let own = service.object_name();
    let others = Vec::from_iter(names.into_iter().map(str::to_ascii_lowercase).filter(|name| *name != own));
    let known = if known.is_empty() { &[ANY_PORT] } else { known };
    let ports = Vec::from_iter(known.iter().map(|port| json!({"name": format!("tcp-{port}"), "port": port})));
    let mut object =
        service.object("v1", "Service", &own, json!({"selector": service.selector(), "ports": ports}));
    object["metadata"]["annotations"][ALL_PORTS] = "true".into();
    if !others.is_empty() {
        object["metadata"]["annotations"][OTHER_NAMES] = others.join(" ").into();
    }
    Ok(object)
}

/// The labels by which the Pods of all projects on its external networks are known.
pub fn shared_labels(service: &Service<'_>) -> Vec<String> {
    let external = service.networks().filter(|(_, network)| network["external"] == true);
    let names = external.map(|(_, network)| marks::label(network["name"].as_str().unwrap_or_default()));
    names.map(|name| format!("network.compose.hearth.dev/{name}")).collect()
}

fn network_names<'a>(service: &Service<'a>) -> Vec<&'a str> {
    match service.text("network_mode") {
        Some("bridge" | "default") => vec!["default"],
        _ => service.networks().map(|(name, _)| name.as_str()).collect(),
    }
}

fn selected(service: &Service<'_>) -> Value {
    json!({"matchLabels": {marks::SERVICE: marks::label(service.name)}})
}

/// Only the services that share a network with it may connect. With no way out of those, it reaches only them.
pub fn policy(service: &Service<'_>) -> Value {
    let own = network_names(service);
    let neighbours =
        service.all().filter(|other| network_names(other).iter().any(|network| own.contains(network)));
    let neighbours = Vec::from_iter(neighbours.map(|other| marks::label(other.name)));
    let mut spec = json!({"podSelector": selected(service), "policyTypes": ["Ingress"]});
    let mut peers = vec![
        json!({"podSelector": {"matchExpressions": [{"key": marks::SERVICE, "operator": "In", "values": neighbours}]}}),
    ];
    let everywhere =
        json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "Exists"}]});
    for label in shared_labels(service) {
        peers.push(json!({"namespaceSelector": everywhere, "podSelector": {"matchLabels": {label: "true"}}}));
    }
    if !own.is_empty() {
        spec["ingress"] = json!([{"from": peers}]);
    }
    if own.iter().all(|network| service.project.model["networks"][*network]["internal"] == true) {
        push(&mut spec["policyTypes"], "Egress".into());
        if !own.is_empty() {
            spec["egress"] = json!([{"to": peers}]);
        }
    }
    service.object(POLICIES, "NetworkPolicy", &service.object_name(), spec)
}

/// The objects that lead to it from outside.
pub fn fronts(service: &Service<'_>, ports: &[Port], known: &[u16]) -> Result<Vec<Value>> {
    let mut fronts = Vec::new();
    let mut open = Vec::new();
    let named = |suffix: &str| format!("{}-{suffix}", service.object_name());
    for (reach, suffix) in
        [(Reach::Anyone, "published"), (Reach::Loopback, "loopback"), (Reach::AnyPort, "node-ports")]
    {
        let kind = if reach == Reach::AnyPort { "NodePort" } else { "LoadBalancer" };
        let mut spec = json!({"type": kind, "selector": service.selector()});
        for port in ports.iter().filter(|port| port.reach == reach) {
            let Port { published, target, protocol, .. } = port;
            let name = port.name();
            push(
                &mut spec["ports"],
                json!({"name": name, "port": published.unwrap_or(*target), "targetPort": target, "protocol": protocol}),
            );
            // What comes by loopback is sent on by the host itself, which no policy keeps from its own Pods.
            if reach != Reach::Loopback {
                open.push(json!({"port": target, "protocol": protocol}));
            }
        }
        if reach == Reach::Loopback {
            spec["loadBalancerSourceRanges"] = json!(["127.0.0.0/8"]);
            spec["externalTrafficPolicy"] = "Local".into();
        }
        if spec.get("ports").is_some() {
            fronts.push(service.object("v1", "Service", &named(suffix), spec));
        }
    }
    if let Some((hosts, port)) = site(service, known)? {
        open.push(json!({"port": port, "protocol": "TCP"}));
        let spec = json!({"selector": service.selector(), "ports": [{"name": "http", "port": 80, "targetPort": port}]});
        fronts.push(service.object("v1", "Service", &named("http"), spec));
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": {"service": {"name": named("http"), "port": {"number": 80}}}}]);
        let rules = Vec::from_iter(hosts.iter().map(|host| json!({"host": host, "http": {"paths": paths}})));
        let spec = json!({"tls": [{"hosts": hosts, "secretName": named("tls")}], "rules": rules});
        fronts.push(service.object(POLICIES, "Ingress", &service.object_name(), spec));
    }
    if !open.is_empty() {
        let spec = json!({"podSelector": {"matchLabels": service.selector()}, "policyTypes": ["Ingress"], "ingress": [{"ports": open}]});
        fronts.insert(0, service.object(POLICIES, "NetworkPolicy", &named("published"), spec));
    }
    Ok(fronts)
}

/// Its public host names, and the port that they lead to.
fn site(service: &Service<'_>, known: &[u16]) -> Result<Option<(Vec<String>, u16)>> {
    let hosts = Vec::from_iter(texts(service.get("x-hearth.hosts")).map(str::to_ascii_lowercase));
    for host in &hosts {
        name::dns_subdomain(host.strip_prefix("*.").unwrap_or(host))
            .map_err(|rule| service.refuse("x-hearth.hosts", format_args!("{host:?} {rule}")))?;
    }
    let has_port = service.has("x-hearth.port");
    match (web_port(service), known) {
        _ if hosts.is_empty() && has_port => Err(service.refuse("x-hearth.port", "it needs `hosts`")),
        _ if hosts.is_empty() => Ok(None),
        (Some(port), _) => Ok(Some((hosts, port))),
        (None, [only]) if !has_port => Ok(Some((hosts, *only))),
        (None, _) => Err(service
            .refuse("x-hearth.port", "give the port, from 1 to 65535, on which the service speaks HTTP")),
    }
}
