//! The API server: the Kubernetes API over the store, which nothing else touches.
//!
//! A request passes `route`, then `auth`, then one of `verbs`. Reads are answered from `cache`. Writes
//! pass `admission`, `ownership` and `guards`, and reach the cache the way every server's writes do: through the store.

mod admission;
mod agents;
mod audit;
mod auth;
pub mod backup;
mod blobs;
mod cache;
mod catalog;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod guards;
mod join;
mod keys;
mod layout;
mod listen;
mod metrics;
mod overload;
mod ownership;
mod request;
mod route;
mod selector;
mod services;
mod sessions;
mod storage;
mod store_health;
mod traffic;
mod verbs;
mod watermark;
mod webhook;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hearth_proto::tls;
use hearth_store::Store;
pub use hearth_store::{EtcdAccess, EtcdTls};
use hearth_types::Site;
use hearth_types::labels::DEFAULT_NAMESPACE;
use ipnet::Ipv4Net;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower::ServiceExt;

use self::agents::Agents;
use self::audit::Audit;
pub use self::auth::{Identity, read_certificate};
use self::blobs::Blobs;
pub use self::blobs::{Location as BlobLocation, Retention};
use self::cache::Cache;
pub use self::keys::{Keys, own_key, write_private};
use self::layout::Layout;
use self::metrics::Metrics;
pub use self::metrics::{CONTENT_TYPE as METRICS_CONTENT_TYPE, Shared as SharedMetrics};
use self::overload::Lanes;
pub use self::overload::Limits;
pub use self::storage::Backend;
use self::storage::Storage;
use self::store_health::StoreHealth;

pub struct Config {
    /// The data folder, which has the keys and the audit log.
    pub folder: PathBuf,
    /// Whether a node agent has run in that folder.
    pub has_machines: bool,
    pub backend: Backend,
    pub blobs: BlobLocation,
    /// Where other computers reach this server.
    pub url: String,
    pub metrics: SharedMetrics,
    pub retention: Retention,
    /// The ranges from which Hosts get their subnets.
    pub cluster_ranges: Vec<Ipv4Net>,
    pub site: Site,
    pub limits: Limits,
    /// How far back a watch can start, at least.
    pub history: Duration,
    /// Of the certificates that the server makes for itself.
    pub certificate_lifetime: Duration,
}

/// What every request has at hand.
struct Api {
    store: Arc<dyn Store>,
    store_health: StoreHealth,
    layout: Arc<Layout>,
    cache: Cache,
    agents: Agents,
    metrics: Metrics,
    traffic: traffic::Traffic,
    runs: guards::Runs,
    keys: Keys,
    url: String,
    certificate_lifetime: Duration,
    blobs: Blobs,
    site: Site,
    cluster_ranges: Vec<Ipv4Net>,
    is_ready: AtomicBool,
    audit: Audit,
    limits: Limits,
    lanes: Lanes,
    sessions: sessions::Sessions,
}

impl Api {
    fn router(self: &Arc<Self>) -> Router {
        Router::new().fallback(route::handle).with_state(self.clone())
    }

    fn client(self: &Arc<Self>, identity: Identity) -> hearth_client::Client {
        let service = self.router().map_request(move |mut request: http::Request<hearth_client::Body>| {
            request.extensions_mut().insert(identity.clone());
            request
        });
        hearth_client::Client::from_service(service, DEFAULT_NAMESPACE)
    }
}

/// A running API server. Dropping it stops its background work.
pub struct Server {
    api: Arc<Api>,
    services: Vec<String>,
    _tasks: JoinSet<()>,
}

impl Server {
    pub async fn start(config: Config) -> Result<Self> {
        let Storage { store, layout, blobs, keys, watermark } = Storage::open(&config).await?;
        let layout = Arc::new(layout);
        let services = services::of(&config);
        let api = Arc::new(Api {
            cache: Cache::load(store.clone(), layout.clone()).await?,
            agents: Agents::new(
                keys.authority.for_client(hearth_proto::SERVER_NAME, config.certificate_lifetime)?,
            ),
            blobs: Blobs::new(blobs, &config.blobs, config.retention, keys.seal.clone()),
            store_health: StoreHealth::new(config.backend.file().map(PathBuf::from)),
            keys,
            url: config.url,
            certificate_lifetime: config.certificate_lifetime,
            site: config.site,
            metrics: Metrics::new(config.metrics),
            traffic: Default::default(),
            runs: Default::default(),
            is_ready: AtomicBool::new(false),
            audit: Audit::open(config.folder.join("audit.log"))?,
            lanes: Lanes::new(config.limits.requests),
            sessions: Default::default(),
            limits: config.limits,
            store,
            layout,
            cluster_ranges: config.cluster_ranges,
        });
        let mut tasks = JoinSet::new();
        let background = api.clone();
        tasks.spawn(async move {
            let Api { cache, blobs, .. } = &*background;
            let upkeep = async { tokio::join!(cache.compact(config.history), blobs.collect(cache)) };
            // Nothing is compacted or collected once the store has gone back.
            tokio::select! {
                () = cache.follow() => {}
                _ = async { tokio::join!(upkeep, watermark.keep(cache)) } => {}
            }
            let seen = cache.read().revision;
            watermark.insist_on_leap(seen).await;
        });
        let reviewer = api.clone();
        tasks.spawn(async move { reviewer.sessions.review(&reviewer.cache).await });
        verbs::ensure_built_ins(&api).await?;
        Ok(Self { api, services, _tasks: tasks })
    }

    /// Has every host close this server, its etcd and its bucket to machines. `id` tells it from the other servers.
    pub async fn announce_services(&self, id: &str) -> Result<()> {
        let client = self.client(Identity::Part("server")).kube();
        services::publish(client, id, &self.services)
            .await
            .context("cannot tell the hosts where the cluster's services are")
    }

    pub fn keys(&self) -> &Keys {
        &self.api.keys
    }

    /// A client for this process. It uses no socket, and is authorised like any other.
    pub fn client(&self, identity: Identity) -> hearth_client::Client {
        self.api.client(identity)
    }

    /// Serves HTTPS under the given host names and addresses, until the returned future is dropped.
    pub fn listen(
        &self,
        listener: TcpListener,
        mut names: Vec<String>,
    ) -> Result<impl Future<Output = ()> + use<>> {
        names.push(hearth_types::fleet::TLS_NAME.into());
        let credentials = self.api.keys.authority.for_server(names, self.api.certificate_lifetime)?;
        Ok(listen::serve(
            listener,
            tls::acceptor(credentials, tls::ClientCertificate::Optional)?,
            self.api.router(),
            self.api.limits.patience(),
        ))
    }

    /// Lets `/readyz` succeed, for as long as the store answers.
    pub fn mark_ready(&self) {
        self.api.is_ready.store(true, Ordering::Relaxed);
    }
}
