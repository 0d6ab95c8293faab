//! The API server: the Kubernetes API over the store, which nothing else touches.
//!
//! A request passes `route`, then `auth` and `authorise`, then one of `verbs` or `subresources`. Reads are answered from `cache`.
//! Writes pass `admission`, `ownership` and their kind's guard, and reach the cache the way every server's writes do: through the
//! store. Each kind has a module in `kinds`, and all else knows it only by its entry in the `registry`.

mod admission;
mod agents;
mod api;
mod audit;
mod auth;
mod authorise;
pub mod backup;
mod blobs;
mod built_ins;
mod cache;
mod config;
mod conversions;
mod discovery;
mod error;
#[doc(hidden)]
pub mod fuzz;
mod guards;
mod health_metrics;
mod join;
mod keys;
mod kinds;
mod layout;
mod listen;
mod metrics;
mod names;
mod overload;
mod ownership;
mod query;
mod raw;
mod registry;
mod repository;
mod request;
mod restored;
mod reviews;
mod route;
mod sandbox_options;
mod schema;
mod selector;
mod services;
mod sessions;
mod storage;
mod store_health;
mod subresources;
mod traffic;
mod verb;
mod verbs;
mod watermark;
mod webhook;
mod webhooks;
mod wire;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use hearth_proto::tls;
pub use hearth_store::{EtcdAccess, EtcdTls};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::agents::Agents;
use self::api::Api;
use self::audit::Audit;
pub use self::auth::{Identity, read_certificate};
use self::blobs::Blobs;
pub use self::blobs::{Location as BlobLocation, Retention};
use self::cache::Cache;
pub use self::config::{Backend, Config};
pub use self::keys::{Keys, own_key, write_private};
use self::metrics::Metrics;
pub use self::metrics::{CONTENT_TYPE as METRICS_CONTENT_TYPE, Shared as SharedMetrics};
use self::overload::Lanes;
pub use self::overload::Limits;
use self::registry::Settings;
use self::storage::Storage;
use self::store_health::StoreHealth;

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
        let registry = kinds::registry();
        let parts = Api {
            this: Weak::new(),
            cache: Cache::load(store.clone(), layout.clone(), registry.indexes()).await?,
            registry,
            connect: route::client,
            agents: Agents::new(
                keys.authority.for_client(hearth_proto::SERVER_NAME, config.certificate_lifetime)?,
            ),
            blobs: Blobs::new(blobs, &config.blobs, config.retention, keys.seal.clone()),
            store_health: StoreHealth::new(config.backend.file().map(PathBuf::from)),
            url: config.url,
            certificate_lifetime: config.certificate_lifetime,
            settings: Settings {
                site: config.site,
                seal: keys.seal.clone(),
                cluster_ranges: config.cluster_ranges,
            },
            keys,
            metrics: Metrics::new(config.metrics),
            turns: Default::default(),
            traffic: Default::default(),
            documents: Default::default(),
            is_ready: AtomicBool::new(false),
            audit: Audit::open(config.folder.join("audit.log"))?,
            lanes: Lanes::new(config.limits.requests),
            sessions: Default::default(),
            limits: config.limits,
            store,
            layout,
        };
        let api = Arc::new_cyclic(|this| Api { this: this.clone(), ..parts });
        let mut tasks = JoinSet::new();
        let background = api.clone();
        tasks.spawn(async move {
            let Api { cache, blobs, .. } = &*background;
            let upkeep = async {
                tokio::join!(
                    cache.compact(config.history),
                    blobs.collect(cache),
                    backup::copies::keep_current(&background)
                )
            };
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
        built_ins::ensure_all(&api).await?;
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
        // Those under which Pods call it.
        names.push(hearth_types::kubernetes::service::API_ADDRESS.to_string());
        names.extend(
            ["", ".default", ".default.svc", ".default.svc.cluster.local"]
                .map(|domain| format!("kubernetes{domain}")),
        );
        let credentials = self.api.keys.authority.for_server(names, self.api.certificate_lifetime)?;
        Ok(listen::serve(
            listener,
            tls::acceptor(credentials, tls::ClientCertificate::Optional)?,
            route::router(&self.api),
            self.api.limits.patience(),
        ))
    }

    /// Lets `/readyz` succeed, for as long as the store answers.
    pub fn mark_ready(&self) {
        self.api.is_ready.store(true, Ordering::Relaxed);
    }
}
