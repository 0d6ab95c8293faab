//! The API server: the Kubernetes API over the store, which nothing else touches.
//!
//! A request passes `route`, then `auth`, then one of `verbs`. Reads are answered from `cache`. Writes
//! pass `admission`, `ownership` and `guards`, and reach the cache the way every server's writes do: through the store.

mod admission;
mod agents;
mod audit;
mod auth;
mod blobs;
mod cache;
mod catalog;
mod error;
mod guards;
mod keys;
mod layout;
mod listen;
mod metrics;
mod overload;
mod ownership;
mod request;
mod route;
mod selector;
mod verbs;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hearth_proto::tls;
use hearth_store::{Embedded, Etcd, Store};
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
pub use self::blobs::Retention;
use self::cache::Cache;
pub use self::keys::Keys;
use self::keys::Seal;
use self::layout::Layout;
use self::metrics::Metrics;
use self::overload::Lanes;
pub use self::overload::Limits;

/// Where the objects are kept.
pub enum Backend {
    Embedded(PathBuf),
    Etcd(Vec<String>),
}

pub struct Config {
    pub backend: Backend,
    /// The folder of the blob store.
    pub blobs: PathBuf,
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
    admin_token: String,
    blobs: Blobs,
    seal: Seal,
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
    certificate_lifetime: Duration,
    _tasks: JoinSet<()>,
}

impl Server {
    pub async fn start(
        Config {
            backend,
            blobs,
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
        let store: Arc<dyn Store> = match &backend {
            Backend::Embedded(path) => Arc::new(Embedded::open(path)?),
            Backend::Etcd(urls) => Arc::new(Etcd::connect(urls).await?),
        };
        let layout = Arc::new(Layout::open(&*store, keys.seal.clone()).await?);
        let api = Arc::new(Api {
            cache: Cache::load(store.clone(), layout.clone()).await?,
            agents: Agents::new(keys.authority.for_client(hearth_proto::SERVER_NAME, certificate_lifetime)?),
            blobs: Blobs::in_folder(&blobs, retention)?,
            seal: keys.seal.clone(),
            site,
            metrics: Metrics::default(),
            admin_token: keys.admin_token.clone(),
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
        Ok(Self { api, certificate_lifetime, _tasks: tasks })
    }

    /// A client for this process. It uses no socket, and is authorised like any other.
    pub fn client(&self, identity: Identity) -> hearth_client::Client {
        self.api.client(identity)
    }

    /// Serves HTTPS under the given host names and addresses, until the returned future is dropped.
    pub fn listen(
        &self,
        listener: TcpListener,
        keys: &Keys,
        names: Vec<String>,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let credentials = keys.authority.for_server(names, self.certificate_lifetime)?;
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
