//! From a host name and a path to the ready Pods of a Service.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use hearth_client::watch::{Change, mirror};
use hearth_types::kubernetes::ingress::{Ingress, PathType, SSL_REDIRECT, ServiceBackend, wildcard_of};
use hearth_types::kubernetes::service::SERVICE_NAME;
use hearth_types::kubernetes::{EndpointSlice, Protocol, Service};
use kube::ResourceExt;

use super::counts::Tally;
use super::replicas::Replicas;
use super::table::{Host, Known, Slice};

#[derive(Default)]
pub struct Ingresses {
    known: Known,
    /// By name, with the paths of all their Ingresses in the order in which they are tried.
    hosts: HashMap<String, Host>,
    /// By [`backend_id`].
    replicas: HashMap<String, (Arc<Upstream>, Replicas)>,
}

/// The values of a port's `appProtocol` that stand for HTTP/2 without TLS.
const HTTP2_PROTOCOLS: [&str; 3] = ["kubernetes.io/h2c", "h2c", "grpc"];

/// One port of a Service that an Ingress leads to.
pub struct Upstream {
    id: String,
    pub namespace: String,
    pub service: String,
    pub is_http2: bool,
    pub tally: Arc<Tally>,
}

fn backend_id(namespace: &str, backend: &ServiceBackend) -> String {
    let port = backend.port.name.clone().or(backend.port.number.map(|number| number.to_string()));
    format!("{namespace}/{}/{}", backend.name, port.unwrap_or_default())
}

fn hosts_of(ingress: &Ingress) -> Vec<Host> {
    let spec = &ingress.spec;
    let host = |name: &str| {
        let rules = spec.rules.iter().filter(|rule| rule.host == name);
        Host {
            namespace: ingress.namespace().unwrap_or_default(),
            name: name.into(),
            paths: rules.flat_map(|rule| rule.http.paths.clone()).collect(),
            fallback: spec.default_backend.as_ref().map(|backend| backend.service.clone()),
            tls_secret: ingress.tls_of(name).map(|tls| tls.secret_name.clone()),
            stays_plain: ingress.annotations().get(SSL_REDIRECT).is_some_and(|value| value == "false"),
        }
    };
    ingress.hosts().into_iter().map(host).collect()
}

impl Ingresses {
    pub fn is_complete(&self) -> bool {
        self.known.ingresses.is_some() && self.known.services.is_some() && self.known.slices.is_some()
    }

    pub fn known(&self) -> Known {
        self.known.clone()
    }

    /// Takes from a saved table what has not been listed.
    pub fn restore(&mut self, saved: Known) {
        self.known.ingresses.get_or_insert(saved.ingresses.unwrap_or_default());
        self.known.services.get_or_insert(saved.services.unwrap_or_default());
        self.known.slices.get_or_insert(saved.slices.unwrap_or_default());
        self.merge_hosts();
    }

    pub fn see_ingress(&mut self, change: Change<Ingress>) {
        mirror(&mut self.known.ingresses, change, |ingress| {
            let created = ingress.creation_timestamp().map_or(0, |time| time.0.as_second());
            let key =
                format!("{}/{created:012}/{}", ingress.namespace().unwrap_or_default(), ingress.name_any());
            (key, hosts_of(&ingress))
        });
        self.merge_hosts();
    }

    pub fn see_service(&mut self, change: Change<Service>) {
        mirror(&mut self.known.services, change, |service| {
            let key = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any());
            let ports = service.spec.ports.into_iter().filter(|port| port.protocol == Protocol::Tcp);
            (key, ports.map(|port| (port.port, port.name)).collect())
        });
        self.find_replicas();
    }

    pub fn see_slice(&mut self, change: Change<EndpointSlice>) {
        mirror(&mut self.known.slices, change, |slice| {
            let service = slice.labels().get(SERVICE_NAME).cloned().unwrap_or_default();
            let key = format!("{}/{service}/{}", slice.namespace().unwrap_or_default(), slice.name_any());
            let ready = slice.endpoints.iter().filter(|endpoint| endpoint.conditions.ready);
            let ready = ready.filter_map(|endpoint| endpoint.addresses.first().copied()).collect();
            (key, Slice { ports: slice.ports, ready })
        });
        self.find_replicas();
    }

    /// The server has made sure that all Ingresses of one host are in one namespace. Of equal paths, the oldest wins.
    fn merge_hosts(&mut self) {
        self.hosts.clear();
        for part in self.known.ingresses.iter().flat_map(BTreeMap::values).flatten() {
            let host = self
                .hosts
                .entry(part.name.clone())
                .or_insert_with(|| Host { paths: Vec::new(), ..part.clone() });
            if host.namespace == part.namespace {
                host.paths.extend(part.paths.iter().cloned());
                host.fallback = host.fallback.take().or(part.fallback.clone());
                host.tls_secret = host.tls_secret.take().or(part.tls_secret.clone());
                host.stays_plain |= part.stays_plain;
            }
        }
        for host in self.hosts.values_mut() {
            host.paths.sort_by_key(|path| {
                (path.path_type != PathType::Exact, Reverse(path.path.trim_end_matches('/').len()))
            });
        }
        self.find_replicas();
    }

    fn find_replicas(&mut self) {
        let mut earlier = std::mem::take(&mut self.replicas);
        for host in self.hosts.values() {
            for backend in host.paths.iter().map(|path| &path.backend.service).chain(&host.fallback) {
                let id = backend_id(&host.namespace, backend);
                if self.replicas.contains_key(&id) {
                    continue;
                }
                let (tally, mut replicas) = earlier
                    .remove(&id)
                    .map(|(upstream, replicas)| (upstream.tally.clone(), replicas))
                    .unwrap_or_default();
                let (addresses, is_http2) = self.known.addresses(&host.namespace, backend);
                replicas.set_addresses(&addresses);
                let upstream = Upstream {
                    id: id.clone(),
                    namespace: host.namespace.clone(),
                    service: backend.name.clone(),
                    is_http2,
                    tally,
                };
                self.replicas.insert(id, (upstream.into(), replicas));
            }
        }
        for (_, replicas) in earlier.values_mut() {
            replicas.set_addresses(&[]);
        }
    }

    /// With `may_be_any`, a rule that names no host will do.
    fn host(&self, name: &str, may_be_any: bool) -> Option<&Host> {
        let wildcard = || self.hosts.get(&wildcard_of(name)?);
        self.hosts.get(name).or_else(wildcard).or(self.hosts.get("").filter(|_| may_be_any))
    }

    pub fn has_host(&self, name: &str) -> bool {
        self.host(name, false).is_some()
    }

    /// Whether a rule has this very name, and not by a wildcard.
    pub fn names(&self, name: &str) -> bool {
        self.hosts.contains_key(name)
    }

    pub fn stays_plain(&self, host: &str, may_be_any: bool) -> bool {
        self.host(host, may_be_any).is_none_or(|host| host.stays_plain)
    }

    pub fn backend(&self, host: &str, path: &str, may_be_any: bool) -> Option<Arc<Upstream>> {
        let host = self.host(host, may_be_any)?;
        let matched = host.paths.iter().find(|rule| rule.matches(path)).map(|rule| &rule.backend.service);
        let (upstream, _) =
            self.replicas.get(&backend_id(&host.namespace, matched.or(host.fallback.as_ref())?))?;
        Some(upstream.clone())
    }

    pub fn replicas(&self, upstream: &Upstream) -> Option<&Replicas> {
        self.replicas.get(&upstream.id).map(|(_, replicas)| replicas)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.replicas.values().map(|(upstream, _)| upstream)
    }

    /// Its namespace and name.
    pub fn tls_secret(&self, host: &str, may_be_any: bool) -> Option<(String, String)> {
        let host = self.host(host, may_be_any)?;
        Some((host.namespace.clone(), host.tls_secret.clone()?))
    }

    /// The whole names that are served with a Secret.
    pub fn names_with(&self, namespace: &str, tls_secret: &str) -> Vec<String> {
        let hosts = self
            .hosts
            .values()
            .filter(|host| host.namespace == namespace && host.tls_secret.as_deref() == Some(tls_secret));
        hosts
            .map(|host| host.name.clone())
            .filter(|name| !name.is_empty() && !name.starts_with('*'))
            .collect()
    }

    pub fn sweep(&self) {
        self.replicas.values().for_each(|(_, replicas)| replicas.sweep());
    }
}

impl Known {
    /// With whether they speak HTTP/2.
    fn addresses(&self, namespace: &str, backend: &ServiceBackend) -> (Vec<SocketAddr>, bool) {
        let service = format!("{namespace}/{}", backend.name);
        let ports = self.services.as_ref().and_then(|services| services.get(&service));
        let is_meant = |(number, name): &&(u16, String)| {
            backend.port.number == Some(*number) || backend.port.name.as_ref() == Some(name)
        };
        let Some((_, name)) = ports.into_iter().flatten().find(is_meant) else { return (Vec::new(), false) };
        let mut addresses = Vec::new();
        let mut is_http2 = false;
        // `0` is the character after `/`.
        for (_, slice) in
            self.slices.iter().flat_map(|slices| slices.range(format!("{service}/")..format!("{service}0")))
        {
            if let Some(port) = slice.ports.iter().find(|port| port.name == *name) {
                addresses.extend(slice.ready.iter().map(|address| SocketAddr::from((*address, port.port))));
                is_http2 |=
                    port.app_protocol.as_deref().is_some_and(|protocol| HTTP2_PROTOCOLS.contains(&protocol));
            }
        }
        (addresses, is_http2)
    }
}
