//! The names of Services and of their endpoints, as Kubernetes' specification of DNS has them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use hearth_client::watch::{Change, mirror};
use hearth_types::kubernetes::service::{DOMAIN, EndpointPort, OTHER_NAMES, SERVICE_NAME, ServiceKind};
use hearth_types::kubernetes::{EndpointSlice, Service};
use hickory_proto::rr::rdata::{PTR, SRV};
use hickory_proto::rr::{Name, RData, RecordType};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Services {
    /// By `NAMESPACE/NAME`. `None` until they have been listed.
    services: Option<BTreeMap<String, Entry>>,
    /// By `NAMESPACE/SERVICE/NAME`.
    slices: Option<BTreeMap<String, Slice>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    /// A headless one has none.
    address: Option<Ipv4Addr>,
    alias: Option<String>,
    ports: Vec<EndpointPort>,
    #[serde(default)]
    other_names: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Slice {
    ports: Vec<EndpointPort>,
    /// Each that is ready, with the first label of its name.
    endpoints: Vec<(Ipv4Addr, String)>,
}

/// What there is under a name.
pub enum Found {
    /// There may be none of the type that was asked for.
    Records(Vec<RData>),
    Alias(String),
}

fn dashed(address: Ipv4Addr) -> String {
    address.to_string().replace('.', "-")
}

impl Services {
    pub fn is_complete(&self) -> bool {
        self.services.is_some() && self.slices.is_some()
    }

    pub fn see_service(&mut self, change: Change<Service>) {
        mirror(&mut self.services, change, |service| {
            let spec = &service.spec;
            let port = |port: &hearth_types::kubernetes::service::ServicePort| EndpointPort {
                name: port.name.clone(),
                protocol: port.protocol,
                port: port.port,
                app_protocol: None,
            };
            let other_names = service.annotations().get(OTHER_NAMES).into_iter();
            let entry = Entry {
                address: spec.address(),
                alias: (spec.kind == ServiceKind::ExternalName)
                    .then(|| spec.external_name.trim_end_matches('.').into()),
                ports: spec.ports.iter().map(port).collect(),
                other_names: other_names.flat_map(|names| names.split(' ')).map(String::from).collect(),
            };
            (format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any()), entry)
        });
    }

    pub fn see_slice(&mut self, change: Change<EndpointSlice>) {
        mirror(&mut self.slices, change, |slice| {
            let service = slice.labels().get(SERVICE_NAME).cloned().unwrap_or_default();
            let key = format!("{}/{service}/{}", slice.namespace().unwrap_or_default(), slice.name_any());
            let ready = slice.endpoints.into_iter().filter(|endpoint| endpoint.conditions.ready);
            let endpoints = ready.filter_map(|endpoint| {
                let address = *endpoint.addresses.first()?;
                Some((address, endpoint.hostname.unwrap_or_else(|| dashed(address))))
            });
            (key, Slice { ports: slice.ports, endpoints: endpoints.collect() })
        });
    }

    fn slices_of(&self, namespace: &str, service: &str) -> impl Iterator<Item = &Slice> {
        let prefix = format!("{namespace}/{service}/");
        let from_first =
            self.slices.as_ref().map(|slices| slices.range(prefix.clone()..)).into_iter().flatten();
        from_first.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, slice)| slice)
    }

    /// The cluster IPs of the Services that have this among their other names.
    fn also_called(&self, namespace: &str, name: &str) -> Vec<Ipv4Addr> {
        let prefix = format!("{namespace}/");
        let from_first = self.services.iter().flat_map(|services| services.range(prefix.clone()..));
        let entries = from_first.take_while(|(key, _)| key.starts_with(&prefix)).map(|(_, entry)| entry);
        let named = entries.filter(|entry| entry.other_names.iter().any(|other| other == name));
        named.filter_map(|entry| entry.address).collect()
    }

    /// `labels` are those of a name without `cluster.local`. `None` if there is no such name for the asker.
    pub fn find(&self, labels: &[&str], kind: RecordType, may_see: &dyn Fn(&str) -> bool) -> Option<Found> {
        let addresses = |all: Vec<Ipv4Addr>| {
            let wanted = all.iter().filter(|_| matches!(kind, RecordType::A | RecordType::ANY));
            (!all.is_empty())
                .then(|| Found::Records(wanted.map(|address| RData::A((*address).into())).collect()))
        };
        let (part, service, namespace) = match labels {
            [part @ .., service, namespace, "svc"] if may_see(namespace) => (part, *service, *namespace),
            [address, _, "pod"] => return addresses(vec![address.replace('-', ".").parse().ok()?]),
            _ => return None,
        };
        let entry = self.services.as_ref()?.get(&format!("{namespace}/{service}"));
        if entry.is_none() || !part.is_empty() {
            let named = self.also_called(namespace, &[part, &[service]].concat().join("."));
            if !named.is_empty() {
                return addresses(named);
            }
        }
        let entry = entry?;
        let endpoints = || self.slices_of(namespace, service).flat_map(|slice| &slice.endpoints);
        match (part, &entry.alias) {
            ([], Some(alias)) => Some(Found::Alias(alias.clone())),
            ([], None) if kind == RecordType::SRV => Some(self.locate(entry, namespace, service, &|_| true)),
            ([], None) => addresses(
                entry
                    .address
                    .map_or_else(|| endpoints().map(|each| each.0).collect(), |address| vec![address]),
            ),
            ([host], None) => addresses(
                endpoints()
                    .filter(|each| each.1 == *host || dashed(each.0) == *host)
                    .map(|each| each.0)
                    .collect(),
            ),
            ([name, protocol], None) => {
                let is_it = |port: &EndpointPort| {
                    name.strip_prefix('_') == Some(&port.name)
                        && protocol.strip_prefix('_') == Some(port.protocol.name())
                };
                entry.ports.iter().find(|port| is_it(port))?;
                Some(if kind == RecordType::SRV {
                    self.locate(entry, namespace, service, &is_it)
                } else {
                    Found::Records(Vec::new())
                })
            }
            _ => None,
        }
    }

    fn locate(
        &self,
        entry: &Entry,
        namespace: &str,
        service: &str,
        is_wanted: &dyn Fn(&EndpointPort) -> bool,
    ) -> Found {
        let name = format!("{service}.{namespace}.svc.{DOMAIN}.");
        let mut targets = Vec::new();
        if entry.address.is_some() {
            targets.extend(
                entry.ports.iter().filter(|port| is_wanted(port)).map(|port| (port.port, name.clone())),
            );
        } else {
            for slice in self.slices_of(namespace, service) {
                for port in slice.ports.iter().filter(|port| is_wanted(port)) {
                    targets.extend(
                        slice.endpoints.iter().map(|(_, host)| (port.port, format!("{host}.{name}"))),
                    );
                }
            }
        }
        let record = |(port, target): (u16, String)| {
            Some(RData::SRV(SRV::new(0, 100, port, Name::from_ascii(target).ok()?)))
        };
        Found::Records(targets.into_iter().filter_map(record).collect())
    }

    /// The names of an address.
    pub fn reverse(&self, address: Ipv4Addr, may_see: &dyn Fn(&str) -> bool) -> Option<Found> {
        let mut names = Vec::new();
        for (key, _) in self.services.iter().flatten().filter(|(_, entry)| entry.address == Some(address)) {
            names.extend(key.split_once('/').map(|(namespace, service)| (namespace, service.to_owned())));
        }
        for (key, slice) in self.slices.iter().flatten() {
            let mut parts = key.split('/');
            let Some((namespace, service)) = parts.next().zip(parts.next()) else { continue };
            let hosts = slice.endpoints.iter().filter(|each| each.0 == address);
            names.extend(hosts.map(|(_, host)| (namespace, format!("{host}.{service}"))));
        }
        names.retain(|(namespace, _)| may_see(namespace));
        // A Pod's own name comes before those that are made from its address.
        names.sort_by_key(|(_, name)| name.starts_with(&dashed(address)));
        let record = |(namespace, name): &(&str, String)| {
            Some(RData::PTR(PTR(Name::from_ascii(format!("{name}.{namespace}.svc.{DOMAIN}.")).ok()?)))
        };
        Some(Found::Records(vec![record(names.first()?)?]))
    }
}
