//! `hearth server`, and the control plane that `hearth up` shares with it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hearth_server::{Identity, Keys, Limits, Retention, SharedMetrics};
use hearth_types::Site;
use hearth_types::host::SUBNET_PREFIX;
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::data::{DataFolder, Lock, agent_folder};
use super::front_door::Acme;
use super::roster;
use super::storage::Storage;
use crate::flags::{dns_name, length};
use crate::listen::{address_towards, bind};
use crate::output::{event, say};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Server {
    #[command(flatten)]
    pub data: DataFolder,
    /// Where the API server listens
    #[arg(long, env = "HEARTH_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7443")]
    listen: SocketAddr,
    /// Where the gateway listens. Apps' URLs have its port
    #[arg(long, env = "HEARTH_GATEWAY", value_name = "ADDRESS", default_value = "127.0.0.1:7080")]
    pub gateway: SocketAddr,
    /// Where the gateway listens for TLS, which serves the names that have a certificate. HTTPS previews have its port [default: nowhere]
    #[arg(long, env = "HEARTH_GATEWAY_TLS", value_name = "ADDRESS")]
    pub gateway_tls: Option<SocketAddr>,
    #[command(flatten)]
    acme: Acme,
    /// Exposed Apps are served at APP.NAMESPACE.DOMAIN
    #[arg(long, env = "HEARTH_DOMAIN", default_value = "localhost", value_parser = dns_name)]
    domain: String,
    /// The address at which other computers reach this one [default: that of --listen or, if that is every address, the one of the default route]
    #[arg(long, env = "HEARTH_ADVERTISE", value_name = "IP")]
    advertise: Option<IpAddr>,
    #[command(flatten)]
    pub storage: Storage,
    /// First bring a lost cluster back from --blobs, with its Volumes' latest backups. FILE is a copy of its pki/secrets.key
    #[arg(long, value_name = "FILE")]
    recover: Option<PathBuf>,
    /// The ranges from which machines get their addresses; each host takes a /21
    #[arg(long, env = "HEARTH_CLUSTER_CIDR", value_name = "CIDR,..", value_delimiter = ',', default_value = "10.214.0.0/15", value_parser = range)]
    pub cluster_cidr: Vec<Ipv4Net>,
    /// How long an uploaded blob is kept once nothing refers to it
    #[arg(long, env = "HEARTH_KEEP_BLOBS", value_name = "DURATION", default_value = "1h", value_parser = length)]
    keep_blobs: Duration,
    /// How long what Machines print is kept in the blob store
    #[arg(long, env = "HEARTH_KEEP_LOGS", value_name = "DURATION", default_value = "168h", value_parser = length)]
    keep_logs: Duration,
    /// How far back a watch or a paged list can go. The store is compacted this often
    #[arg(long, env = "HEARTH_KEEP_HISTORY", value_name = "DURATION", default_value = "5m", value_parser = length)]
    keep_history: Duration,
    /// More host names and addresses for the API server's certificate
    #[arg(long, env = "HEARTH_TLS_NAME", value_name = "NAME,..", value_delimiter = ',')]
    tls_name: Vec<String>,
    /// How long the certificates last that Hearth makes for itself. They are renewed in time
    #[arg(long, env = "HEARTH_CERTIFICATE_LIFETIME", value_name = "DURATION", default_value = "720h", value_parser = length)]
    pub certificate_lifetime: Duration,
    /// How many requests users may have in flight. Administrators, hosts and Leases each have as many again
    #[arg(long, env = "HEARTH_MAX_REQUESTS", value_name = "COUNT", default_value = "400", value_parser = clap::value_parser!(u16).range(1..))]
    max_requests: u16,
    /// How long a client may take to send a request's body, or to read the next part of a list or a watch
    #[arg(long, env = "HEARTH_CLIENT_DEADLINE", value_name = "DURATION", default_value = "20s", value_parser = length)]
    client_deadline: Duration,
    /// Serve only the API, and leave the controllers to other servers
    #[arg(long, env = "HEARTH_NO_CONTROLLERS", value_parser = clap::builder::BoolishValueParser::new())]
    no_controllers: bool,
    /// Let GitSyncs read repositories on this computer, by path or on loopback [default: true for `up`, false for `server`]
    #[arg(long, env = "HEARTH_LOCAL_GIT", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    pub local_git: Option<bool>,
}

fn range(text: &str) -> Result<Ipv4Net, String> {
    let range = text.parse().ok().filter(|range: &Ipv4Net| range.prefix_len() <= SUBNET_PREFIX);
    range
        .map(|range| range.trunc())
        .ok_or_else(|| format!("must be an IPv4 range of /{SUBNET_PREFIX} or larger, such as 10.214.0.0/15"))
}

/// The data folder and the API server's port. With these in hand, little else can keep Hearth from starting.
pub struct Claim {
    pub folder: PathBuf,
    listener: TcpListener,
}

/// A running API server with its controllers.
pub struct ControlPlane {
    pub server: Arc<hearth_server::Server>,
    pub keys: Keys,
    pub site: Site,
    pub url: String,
    pub kubeconfig: PathBuf,
    pub metrics: SharedMetrics,
    /// The parts that must never end.
    pub parts: JoinSet<()>,
}

impl Server {
    pub async fn run(self) -> Result<Value> {
        let mut stop = StopSignals::listen()?;
        let tls_port = self.gateway_tls.map(|address| address.port());
        let mut plane = self.start(self.claim().await?, self.gateway.port(), tls_port).await?;
        plane.server.mark_ready();
        say(format_args!(
            "Hearth's API server is at {}, and its kubeconfig at {}",
            plane.url,
            plane.kubeconfig.display()
        ))?;
        event("ready", json!({"api": plane.url, "kubeconfig": plane.kubeconfig}))?;
        tokio::select! {
            () = stop.next() => Ok(json!({})),
            failure = plane.failure() => Err(failure),
        }
    }

    pub async fn claim(&self) -> Result<Claim> {
        let folder = self.data.ensure()?;
        Lock::hold_until_exit(&folder)?;
        hearth_disk::reserve::keep(&folder)?;
        Ok(Claim { folder, listener: bind(self.listen, "the API server", "--listen").await? })
    }

    pub async fn start(
        &self,
        Claim { folder, listener }: Claim,
        gateway_port: u16,
        tls_port: Option<u16>,
    ) -> Result<ControlPlane> {
        if let Some(key) = &self.recover {
            super::recover::run(key, &folder, &self.storage).await?;
        }
        let bound = listener.local_addr()?;
        let metrics = new_metrics();
        let advertised = SocketAddr::new(self.advertise(), bound.port());
        hearth_controllers::register_metrics(&mut metrics.lock());
        let acme = self.acme.settings()?;
        let site =
            Site { domain: self.domain.clone(), port: gateway_port, tls_port, has_acme: acme.is_some() };
        let config = hearth_server::Config {
            folder: folder.clone(),
            has_machines: hearth_agent::has_joined(&agent_folder(&folder)),
            backend: self.storage.backend(&folder)?,
            blobs: self.storage.blobs(&folder),
            url: format!("https://{advertised}"),
            metrics: metrics.clone(),
            retention: Retention { content: self.keep_blobs, logs: self.keep_logs },
            cluster_ranges: self.cluster_cidr.clone(),
            site: site.clone(),
            history: self.keep_history,
            limits: Limits { requests: self.max_requests.into(), client_deadline: self.client_deadline },
            certificate_lifetime: self.certificate_lifetime,
        };
        let opening = crate::output::notice(format_args!("Opening {} and the blobs", self.storage.name()));
        let server = Arc::new(hearth_server::Server::start(config).await?);
        drop(opening);
        let keys = server.keys().clone();

        let address = reachable(bound);
        let names = ["localhost", "127.0.0.1", "::1"]
            .map(String::from)
            .into_iter()
            .chain([address, advertised].map(|address| address.ip().to_string()));
        let url = format!("https://{address}");
        let mut parts = JoinSet::new();
        parts.spawn(server.listen(listener, names.chain(self.tls_name.clone()).collect())?);
        let kubeconfig = keys.write_kubeconfig(&url, &[])?;
        let controllers = {
            let server = server.clone();
            let site = site.clone();
            let git = hearth_controllers::GitSettings {
                allows_local: self.local_git.unwrap_or_default(),
                cluster_ranges: self.cluster_cidr.clone(),
                scratch: folder.join("git"),
                memory: folder.join("git-syncs"),
            };
            move || {
                let server = server.clone();
                hearth_controllers::run(
                    move |name| server.client(Identity::Part(name)),
                    site.clone(),
                    git.clone(),
                    acme.clone(),
                )
            }
        };
        // The embedded store has one server, which has nobody to tell and no election to win.
        let id = self.storage.is_shared().then(|| roster::own_id(&folder)).transpose()?;
        server.announce_services(id.as_deref().unwrap_or("server")).await?;
        if let Some(id) = &id {
            let roster = roster::Roster {
                client: server.client(Identity::Part("server")).kube(),
                keys: keys.clone(),
                local_url: url.clone(),
            };
            roster.enter(id, &format!("https://{advertised}")).await?;
            parts.spawn(roster.keep_kubeconfig());
        }
        match id {
            _ if self.no_controllers => {}
            Some(id) => drop(parts.spawn(hearth_controllers::leader::lead(
                server.client(Identity::Part("leader")).kube(),
                id,
                controllers,
            ))),
            None => drop(parts.spawn(controllers())),
        }
        Ok(ControlPlane { kubeconfig, server, keys, site, url, parts, metrics })
    }

    pub fn advertise(&self) -> IpAddr {
        let listened = Some(self.listen.ip()).filter(|address| !address.is_unspecified());
        self.advertise
            .or(listened)
            .or_else(|| address_towards((ANYWHERE, 1).into()))
            .unwrap_or(Ipv4Addr::LOCALHOST.into())
    }
}

/// Reserved for examples, so only the default route leads there.
const ANYWHERE: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

pub fn new_metrics() -> SharedMetrics {
    Arc::new(prometheus_client::registry::Registry::with_prefix("hearth").into())
}

impl ControlPlane {
    /// Waits until a part ends, which only a bug can make it do.
    pub async fn failure(&mut self) -> anyhow::Error {
        anyhow!("a part of Hearth ended: {:?}", self.parts.join_next().await)
    }
}

/// Where this computer itself reaches a listener.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        (IpAddr::V4(Ipv4Addr::LOCALHOST), address.port()).into()
    } else {
        address
    }
}
