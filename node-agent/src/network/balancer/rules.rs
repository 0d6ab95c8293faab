//! Turns Services and Apps into the chains and the maps of `rules.nft` that balance them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};

use hearth_types::kubernetes::service::{
    ALL_PORTS, Affinity, Endpoint, SERVICE_NAME, ServicePort, TrafficPolicy,
};
use hearth_types::kubernetes::{EndpointSlice, Protocol, Service};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::Objects;

pub type HostPort = (Protocol, u16);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frontend {
    Cluster(Ipv4Addr, Protocol, u16),
    Host(HostPort),
}

/// One way into a Service, and where that leads from this host.
pub struct Route {
    pub service: ObjectReference,
    pub frontend: Frontend,
    pub backends: Vec<SocketAddrV4>,
    /// A client keeps its backend for as long as those stay the same.
    pub is_sticky: bool,
    /// With none, anyone may connect.
    pub clients: Vec<Ipv4Net>,
}

fn by_service(slices: &Objects<EndpointSlice>) -> HashMap<(&String, &String), Vec<&EndpointSlice>> {
    let mut of_service: HashMap<(&String, &String), Vec<&EndpointSlice>> = HashMap::new();
    for ((namespace, _), slice) in slices {
        if let Some(service) = slice.labels().get(SERVICE_NAME) {
            of_service.entry((namespace, service)).or_default().push(slice);
        }
    }
    of_service
}

/// Each cluster IP that leads to every port, with its endpoints. While none is ready, those that are starting will do,
/// since one may have to reach itself or its peers to get ready.
pub fn whole_addresses(
    services: &Objects<Service>,
    slices: &Objects<EndpointSlice>,
) -> Vec<(Ipv4Addr, Vec<Ipv4Addr>)> {
    let of_service = by_service(slices);
    let mut whole = Vec::new();
    for ((namespace, name), service) in
        services.iter().filter(|(_, each)| each.annotations().contains_key(ALL_PORTS))
    {
        let slices = of_service.get(&(namespace, name)).into_iter().flatten();
        let endpoints = Vec::from_iter(slices.flat_map(|slice| &slice.endpoints));
        let rank = |each: &Endpoint| (each.conditions.ready, each.conditions.serving);
        let best = endpoints.iter().map(|each| rank(each)).max();
        let chosen = endpoints.iter().filter(|each| Some(rank(each)) == best);
        let addresses = BTreeSet::from_iter(chosen.filter_map(|each| each.addresses.first().copied()));
        if let Some(address) = service.spec.address() {
            whole.push((address, Vec::from_iter(addresses)));
        }
    }
    whole
}

pub fn routes(services: &Objects<Service>, slices: &Objects<EndpointSlice>, host: &str) -> Vec<Route> {
    let of_service = by_service(slices);
    let mut routes = Vec::new();
    for ((namespace, name), service) in services {
        let spec = &service.spec;
        let Some(address) = spec.address() else { continue };
        let slices = of_service.get(&(namespace, name)).map_or(&[][..], Vec::as_slice);
        for port in &spec.ports {
            let mut add = |frontend: Frontend, policy: TrafficPolicy, clients: &[Ipv4Net]| {
                routes.push(Route {
                    service: ObjectReference { resource_version: None, ..service.object_ref(&()) },
                    frontend,
                    backends: backends(slices, port, (policy == TrafficPolicy::Local).then_some(host)),
                    is_sticky: spec.session_affinity == Affinity::ClientIP,
                    clients: Ipv4Net::aggregate(&clients.to_vec()),
                });
            };
            add(Frontend::Cluster(address, port.protocol, port.port), spec.internal_traffic_policy, &[]);
            // A node port would otherwise be a way around the list of clients.
            let on_hosts = port.node_port.into_iter().chain(service.is_balanced().then_some(port.port));
            for number in on_hosts {
                add(
                    Frontend::Host((port.protocol, number)),
                    spec.external_traffic_policy,
                    &spec.load_balancer_source_ranges,
                );
            }
        }
    }
    routes
}

/// Those that are ready. With none, those that are being deleted and still serve.
fn backends(slices: &[&EndpointSlice], port: &ServicePort, only_on: Option<&str>) -> Vec<SocketAddrV4> {
    let those = |is_fit: fn(&Endpoint) -> bool| {
        let mut found = BTreeSet::new();
        for slice in slices {
            let Some(target) = slice
                .ports
                .iter()
                .find(|target| target.name == port.name && target.protocol == port.protocol)
            else {
                continue;
            };
            let endpoints = slice.endpoints.iter().filter(|each| {
                is_fit(each) && only_on.is_none_or(|host| each.node_name.as_deref() == Some(host))
            });
            found.extend(
                endpoints.filter_map(|each| Some(SocketAddrV4::new(*each.addresses.first()?, target.port))),
            );
        }
        Vec::from_iter(found)
    };
    let ready = those(|each| each.conditions.ready);
    if ready.is_empty() {
        those(|each| each.conditions.serving && each.conditions.terminating)
    } else {
        ready
    }
}

/// What the kernel holds. It is saved, so that it is back at once when the firewall is loaded again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    chains: BTreeMap<String, Vec<String>>,
    /// By set or map: its elements.
    elements: BTreeMap<String, BTreeSet<String>>,
}

impl Rules {
    /// A port of the host is used only if we have it to ourselves.
    pub fn of(routes: &[Route], is_ours: impl Fn(HostPort) -> bool) -> Self {
        let mut rules = Self::default();
        for route in routes.iter().filter(|route| !route.backends.is_empty()) {
            let (protocol, chain) = match route.frontend {
                Frontend::Cluster(address, protocol, port) => {
                    let chain = format!("service_{:08x}_{}_{port}", address.to_bits(), protocol.name());
                    rules.add(
                        "cluster_ports",
                        format!("{address} . {} . {port} : goto {chain}", protocol.name()),
                    );
                    (protocol, chain)
                }
                Frontend::Host((protocol, port)) if is_ours((protocol, port)) => {
                    let chain = format!("port_{}_{port}", protocol.name());
                    rules.add("host_ports", format!("{} . {port} : goto {chain}", protocol.name()));
                    rules.add("published", format!("{} . {port}", protocol.name()));
                    (protocol, chain)
                }
                Frontend::Host(_) => continue,
            };
            for backend in &route.backends {
                rules.add("hairpins", format!("{0} . {0}", backend.ip()));
            }
            rules.chains.entry(chain).or_insert_with(|| statements(route, protocol));
        }
        rules
    }

    /// For every port and protocol.
    pub fn add_app(&mut self, address: Ipv4Addr, replicas: &[Ipv4Addr]) {
        let destination = match replicas {
            [] => return self.add("apps_without_replicas", address.to_string()),
            [only] => only.to_string(),
            _ => {
                let choices =
                    replicas.iter().enumerate().map(|(index, replica)| format!("{index} : {replica}"));
                format!(
                    "numgen random mod {} map {{ {} }}",
                    replicas.len(),
                    Vec::from_iter(choices).join(", ")
                )
            }
        };
        let chain = format!("app_{:08x}", address.to_bits());
        self.add("apps", format!("{address} : goto {chain}"));
        self.chains.insert(chain, vec![format!("dnat ip to {destination}")]);
        for replica in replicas {
            self.add("hairpins", format!("{replica} . {replica}"));
        }
    }

    pub fn endpoints(&self) -> BTreeSet<Ipv4Addr> {
        let pairs = self.elements.get("hairpins").into_iter().flatten();
        pairs.filter_map(|pair| pair.split(' ').next()?.parse().ok()).collect()
    }

    fn add(&mut self, set: &str, element: String) {
        self.elements.entry(set.into()).or_default().insert(element);
    }

    /// The `nft` commands that turn `earlier` into these.
    pub fn commands_after(&self, earlier: &Self) -> String {
        let mut script = String::new();
        for (chain, lines) in
            self.chains.iter().filter(|(chain, lines)| earlier.chains.get(*chain) != Some(lines))
        {
            script += &format!("add chain inet hearth {chain}\nflush chain inet hearth {chain}\n");
            for line in lines {
                script += &format!("add rule inet hearth {chain} {line}\n");
            }
        }
        for (verb, these, others) in [("delete", earlier, self), ("add", self, earlier)] {
            for (set, elements) in &these.elements {
                for element in elements.iter().filter(|element| {
                    others.elements.get(set).is_none_or(|theirs| !theirs.contains(*element))
                }) {
                    script += &format!("{verb} element inet hearth {set} {{ {element} }}\n");
                }
            }
        }
        for chain in earlier.chains.keys().filter(|chain| !self.chains.contains_key(*chain)) {
            script += &format!("flush chain inet hearth {chain}\ndelete chain inet hearth {chain}\n");
        }
        script
    }
}

fn statements(route: &Route, protocol: Protocol) -> Vec<String> {
    let mut lines = Vec::new();
    if !route.clients.is_empty() {
        lines.push(format!(
            "ip saddr != {{ {} }} drop",
            Vec::from_iter(route.clients.iter().map(Ipv4Net::to_string)).join(", ")
        ));
    }
    let count = route.backends.len();
    let choice = if route.is_sticky {
        format!("jhash ip saddr mod {count} seed 1")
    } else {
        format!("numgen random mod {count}")
    };
    let backends = route
        .backends
        .iter()
        .enumerate()
        .map(|(index, backend)| format!("{index} : {} . {}", backend.ip(), backend.port()));
    lines.push(format!(
        "meta l4proto {} dnat ip addr . port to {choice} map {{ {} }}",
        protocol.name(),
        Vec::from_iter(backends).join(", ")
    ));
    lines
}
