//! All that the gateway knows of Apps, Machines and Ingresses, in the form in which it is saved.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use hearth_types::app::HttpVersion;
use hearth_types::kubernetes::ingress::{Path, ServiceBackend};
use hearth_types::kubernetes::service::EndpointPort;
use hearth_types::machine::{Auth, Exposure, Preview, State};
use hearth_types::{App, Machine, Site, labels, preview, site};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    pub apps: Vec<AppEntry>,
    pub machines: Vec<MachineEntry>,
    pub tokens: Vec<Preview>,
    pub certificates: Vec<Secret>,
    #[serde(default)]
    pub ingresses: Known,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// What tells its token from its earlier ones.
    pub rotation: String,
}

impl Identity {
    fn of(metadata: &ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
            uid: metadata.uid.clone().unwrap_or_default(),
            rotation: preview::rotation(metadata).into(),
        }
    }
}

/// An App that is exposed.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppEntry {
    pub id: Identity,
    pub hosts: Vec<String>,
    pub needs_token: bool,
    pub timeout: Duration,
    pub tls_secret: Option<String>,
    /// With no ready Machine, whether one is on its way for the first time.
    pub is_starting: bool,
    /// The prefixes that it has of its own names, with no slash at the end. With none it has the whole.
    #[serde(default)]
    pub paths: Vec<String>,
    #[serde(default)]
    pub is_http2: bool,
    #[serde(default)]
    pub stays_plain: bool,
    #[serde(default)]
    pub starts_on_request: bool,
    #[serde(default)]
    pub split: Option<Split>,
}

/// How the requests of an App with `rollout.canary` are shared out.
#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    pub percent: u8,
    /// The templates that are not on trial. A new one's Machine may be ready before the App's status names it.
    cleared: Vec<String>,
}

impl Split {
    pub fn is_canary(&self, template: &str) -> bool {
        !self.cleared.iter().any(|cleared| cleared == template)
    }
}

impl AppEntry {
    pub fn of(app: &App, site: &Site) -> Option<Self> {
        let expose = app.spec.expose.as_ref()?;
        let is_stalled = app.status.as_ref().is_some_and(|status| {
            hearth_types::condition::is_true(&status.conditions, hearth_types::condition::STALLED)
        });
        // `--domain` may have changed since a name was claimed.
        let own_names = expose.hosts.iter().filter(|name| !site.owns(name)).cloned();
        let cleared = app.history().iter().filter(|revision| revision.is_cleared());
        let cleared = cleared.map(|revision| revision.hash.clone());
        Some(Self {
            paths: expose.prefixes().into_iter().map(String::from).collect(),
            is_http2: expose.protocol == Some(HttpVersion::Http2),
            stays_plain: expose.redirect == Some(false),
            starts_on_request: app.status.as_ref().is_some_and(|status| status.starts_on_request),
            split: app
                .spec
                .rollout
                .canary
                .as_ref()
                .map(|canary| Split { percent: canary.percent(), cleared: cleared.collect() }),
            id: Identity::of(&app.metadata),
            hosts: own_names.chain([site.host_name(app)]).collect(),
            needs_token: expose.auth == Some(Auth::Token),
            timeout: expose.timeout(),
            tls_secret: expose.tls_secret.clone(),
            is_starting: !is_stalled
                && app.spec.replicas() > 0
                && app.history().last().is_none_or(|current| !current.completed),
        })
    }
}

/// A Machine that exposes a port, or that can take its App's requests.
#[derive(Clone, Serialize, Deserialize)]
pub struct MachineEntry {
    pub id: Identity,
    /// Each exposed port, with its host name.
    pub ports: Vec<(u16, String)>,
    #[serde(default)]
    pub exposure: Option<Exposure>,
    /// What stands for it in the names `PORT-ID.DOMAIN`.
    #[serde(default)]
    pub flat_id: String,
    /// What follows `PORT--` in the names of its other ports.
    #[serde(default)]
    pub suffix: String,
    pub needs_token: bool,
    /// While a request can reach it, or would wake it.
    pub address: Option<Ipv4Addr>,
    /// The UID of its owner, while it is ready or asleep.
    pub app: Option<String>,
    /// While it is ready.
    pub backend: Option<SocketAddr>,
    pub is_asleep: bool,
    /// The hash of its App's template.
    #[serde(default)]
    pub template: String,
}

impl MachineEntry {
    pub fn of(machine: &Machine, site: &Site) -> Option<Self> {
        let owner = machine.owner_references().iter().find(|owner| owner.controller == Some(true));
        let app = owner.filter(|_| machine.is_ready() || machine.is_asleep()).map(|owner| owner.uid.clone());
        let ports = site.previews(machine);
        let is_stopped = machine.metadata.deletion_timestamp.is_some()
            || matches!(machine.spec.state, Some(State::Suspended | State::Stopped));
        (app.is_some() || machine.spec.expose.is_some()).then(|| Self {
            id: Identity::of(&machine.metadata),
            ports,
            exposure: machine.spec.expose.clone(),
            flat_id: site::flat_id(machine),
            suffix: site.preview_suffix(machine),
            needs_token: machine
                .spec
                .expose
                .as_ref()
                .is_none_or(|exposure| exposure.auth != Some(Auth::None)),
            address: machine.address().filter(|_| !is_stopped && !machine.is_lost()),
            app,
            backend: machine
                .address()
                .filter(|_| machine.is_ready())
                .zip(machine.spec.port)
                .map(SocketAddr::from),
            is_asleep: machine.is_asleep(),
            template: machine.labels().get(labels::TEMPLATE).cloned().unwrap_or_default(),
        })
    }
}

/// What Ingresses lead to. Each part is `None` until it has been listed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Known {
    /// By namespace, age and name.
    pub ingresses: Option<BTreeMap<String, Vec<Host>>>,
    /// The name of each TCP port, by `NAMESPACE/SERVICE`.
    pub services: Option<BTreeMap<String, Vec<(u16, String)>>>,
    /// By `NAMESPACE/SERVICE/NAME`.
    pub slices: Option<BTreeMap<String, Slice>>,
}

/// What one Ingress says of one host name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub namespace: String,
    pub name: String,
    pub paths: Vec<Path>,
    pub fallback: Option<ServiceBackend>,
    pub tls_secret: Option<String>,
    #[serde(default)]
    pub stays_plain: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slice {
    pub ports: Vec<EndpointPort>,
    pub ready: Vec<Ipv4Addr>,
}
