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
mod traffic;
mod verbs;
mod webhook;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hearth_proto::tls;
pub use hearth_store::EtcdTls;
use hearth_store::{Embedded, Etcd, Rebased, Store};
use hearth_types::Site;
use hearth_types::labels::DEFAULT_NAMESPACE;
use ipnet::Ipv4Net;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower::ServiceExt;

use self::agents::Agents;
use self::audit::Audit;
pub use self::auth::Identity;
use self::blobs::Blobs;
pub use self::blobs::{Location as BlobLocation, Retention};
use self::cache::Cache;
pub use self::keys::{Keys, own_key, write_private};
use self::layout::Layout;
use self::metrics::Metrics;
pub use self::metrics::{CONTENT_TYPE as METRICS_CONTENT_TYPE, Shared as SharedMetrics};
use self::overload::Lanes;
pub use self::overload::Limits;

/// Where the objects are kept.
pub enum Backend {
    Embedded(PathBuf),
    Etcd(Vec<String>, Option<EtcdTls>),
}

impl Backend {
    async fn open(&self) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::Embedded(path) => Box::new(Embedded::open(path)?),
            Self::Etcd(urls, tls) => Box::new(Etcd::connect(urls, tls.as_ref()).await?),
        })
    }
}

pub struct Config {
    pub backend: Backend,
    pub blobs: BlobLocation,
    /// Where other computers reach this server.
    pub url: String,
    pub metrics: SharedMetrics,
    pub retention: Retention,
    /// The ranges from which Hosts get their subnets.
    pub cluster_ranges: Vec<Ipv4Net>,
    pub site: Site,
    pub audit_log: PathBuf,
    pub limits: Limits,
    /// How far back a watch can start, at least.
    pub history: Duration,
    /// Of the certificates that the server makes for itself.
    pub certificate_lifetime: Duration,
}

/// What every request has at hand.
struct Api {
    store: Arc<dyn Store>,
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
    _tasks: JoinSet<()>,
}

impl Server {
    pub async fn start(
        Config {
            backend,
            blobs,
            url,
            metrics,
            retention,
            cluster_ranges,
            site,
            audit_log,
            limits,
            history,
            certificate_lifetime,
        }: Config,
        keys: &Keys,
    ) -> Result<Self> {
        let store = backend.open().await?;
        hearth_store::ensure_format(&*store).await?;
        let store: Arc<dyn Store> = Arc::new(Rebased::open(store).await?);
        let layout = Arc::new(Layout::open(&*store, keys.seal.clone()).await?);
        let api = Arc::new(Api {
            cache: Cache::load(store.clone(), layout.clone()).await?,
            agents: Agents::new(keys.authority.for_client(hearth_proto::SERVER_NAME, certificate_lifetime)?),
            blobs: Blobs::open(&blobs, retention, &*store).await?,
            keys: keys.clone(),
            url,
            certificate_lifetime,
            site,
            metrics: Metrics::new(metrics),
            traffic: Default::default(),
            runs: Default::default(),
            is_ready: AtomicBool::new(false),
            audit: Audit::open(audit_log)?,
            lanes: Lanes::new(limits.requests),
            limits,
            store,
            layout,
            cluster_ranges,
        });
        let mut tasks = JoinSet::new();
        let background = api.clone();
        tasks.spawn(async move {
            let Api { cache, blobs, .. } = &*background;
            futures::future::join3(cache.follow(), cache.compact(history), blobs.collect(cache)).await.0
        });
        verbs::ensure_built_ins(&api).await?;
        Ok(Self { api, _tasks: tasks })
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
        ))
    }

    /// Lets `/readyz` succeed, for as long as the store answers.
    pub fn mark_ready(&self) {
        self.api.is_ready.store(true, Ordering::Relaxed);
    }
}
