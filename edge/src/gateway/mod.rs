//! The HTTP load balancer. It sends each request, by its host name, to a ready Machine of an App, to a port that a Machine
//! exposes, or to a ready Pod behind an Ingress.
//!
//! One task keeps the routes from watches, and requests only read them. So traffic goes on while the API server is away, and
//! never passes through a node agent.

mod access_log;
mod announce;
pub(crate) mod answers;
mod app_names;
mod attempts;
mod backend;
pub(crate) mod body;
mod connection;
mod cookies;
mod counts;
mod e2b;
mod exposed;
pub(crate) mod headers;
mod ingresses;
mod peer;
mod preview;
mod proxy;
mod replicas;
mod routes;
mod siblings;
mod stand_ins;
mod streams;
mod table;
mod tls;
mod token;
mod traffic;
mod upstream;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use hearth_client::Client;
use hearth_client::events::Recorder;
use hearth_client::watch::{Change, changes};
use hearth_listener::Connections;
use hearth_types::Site;
use hearth_types::app::Expose;
use ipnet::IpNet;
use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::access_log::AccessLog;
pub use self::counts::{Metrics, Totals};
use self::proxy::Proxy;
use self::routes::Routes;
use self::table::Table;
use self::tls::Certificates;
use self::workers::Workers;
use crate::relay::Relay;
use crate::saved;

/// In the data folder.
pub const TABLE: &str = "gateway-table.json";
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TOKENS_AT_ONCE: usize = 16;
/// Between two rounds of fetching tokens.
const TOKEN_PAUSE: Duration = Duration::from_millis(100);

pub struct Listeners {
    pub plain: TcpListener,
    pub tls: Option<TcpListener>,
}

impl Listeners {
    /// With whether it is to speak TLS.
    async fn accept(&self) -> (io::Result<(TcpStream, SocketAddr)>, bool) {
        tokio::select! {
            accepted = self.plain.accept() => (accepted, false),
            Some(accepted) = OptionFuture::from(self.tls.as_ref().map(TcpListener::accept)) => (accepted, true),
        }
    }
}

/// What its operator has chosen.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub trusted_proxies: Vec<IpNet>,
    pub access_log: Option<PathBuf>,
}

pub struct Settings {
    pub site: Site,
    pub options: Options,
    /// The name of its Host.
    pub host: String,
    /// It keeps here what must outlast it.
    pub data_folder: PathBuf,
    /// That of this host's node agent.
    pub agent_folder: PathBuf,
}

/// Dropping it stops its watches.
pub struct Gateway {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

struct Shared {
    proxy: Arc<Proxy>,
    certificates: Arc<Certificates>,
    has_certificates: watch::Sender<bool>,
    /// Told of each change of the table.
    changes: watch::Sender<()>,
    data_folder: PathBuf,
}

impl Gateway {
    /// Returns once it has its routes. Until then clients wait in the kernel's queue, which beats a false "no such app".
    pub async fn start(client: Client, settings: Settings, listeners: &Listeners) -> io::Result<Self> {
        let tls_address = listeners.tls.as_ref().map(TcpListener::local_addr).transpose()?;
        let addresses = Vec::from_iter(tls_address.into_iter().chain([listeners.plain.local_addr()?]));
        let has_tls = tls_address.is_some();
        let routes = Arc::new(RwLock::new(Routes::new(settings.site.clone())));
        let certificates = Certificates::new(routes.clone());
        let proxy = Arc::new(Proxy {
            routes: routes.clone(),
            certificates: certificates.clone(),
            tls_port: tls_address.map(|address| address.port()),
            trusted_proxies: settings.options.trusted_proxies,
            access_log: settings.options.access_log.map(AccessLog::open).transpose()?,
            changes: Default::default(),
            cluster: client.clone().with_patience(preview::PATIENCE),
            relay: Relay::new(&settings.agent_folder),
            e2b: e2b::Translator::new(client.clone(), settings.site, settings.data_folder.clone()),
            open: TaskTracker::new(),
            clients: Connections::new(connection::READ_PATIENCE),
        });
        let shared = Arc::new(Shared {
            proxy,
            certificates,
            has_certificates: watch::Sender::new(!has_tls),
            changes: watch::Sender::default(),
            data_folder: settings.data_folder,
        });
        let mut tasks = JoinSet::new();
        if has_tls {
            shared.certificates.restore(stand_ins::load(&shared.data_folder).await);
            tasks.spawn(stand_ins::keep_saved(shared.data_folder.clone(), shared.certificates.stand_ins()));
        }
        let (events, writing) = Recorder::new(client.kube(), "gateway");
        tasks.spawn(writing);
        tasks.spawn(announce::keep(client.clone(), settings.host, addresses));
        tasks.spawn(traffic::report(client.clone(), routes));
        tasks.spawn(shared.clone().follow(client, events, has_tls));
        tasks.spawn(shared.clone().fetch_tokens());
        shared.prepare().await;
        Ok(Self { shared, tasks })
    }

    /// Once it is `retiring`, it takes no more connections, and returns when those that it has have ended.
    pub async fn serve(mut self, listeners: Listeners, retiring: CancellationToken) {
        let shared = &self.shared;
        let acceptor = shared.certificates.acceptor();
        let mut workers = Workers::new();
        let accepting = async {
            loop {
                let (accepted, has_tls) = listeners.accept().await;
                let served = accepted.and_then(|(stream, peer)| {
                    let tls = has_tls.then(|| acceptor.clone());
                    let proxy = shared.proxy.clone();
                    // One of its own, since each request looks at it.
                    let retiring = retiring.child_token();
                    let serving = connection::greet(stream.into_std()?, peer, tls, proxy, retiring);
                    workers.spawn(shared.proxy.open.track_future(Box::pin(serving)))
                });
                if let Err(error) = served {
                    tracing::warn!("the gateway cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        };
        let mut changes = shared.changes.subscribe();
        changes.mark_changed();
        tokio::select! {
            () = accepting => {}
            () = saved::keep(shared.data_folder.join(TABLE), changes, || Some(shared.table())) => {}
            () = retiring.cancelled() => {}
            // It has panicked, and the routes would go stale.
            Some(_) = self.tasks.join_next() => return,
        }
        drop(listeners);
        shared.proxy.open.close();
        shared.proxy.open.wait().await;
        if let Some(log) = &shared.proxy.access_log {
            log.flush();
        }
    }
}

impl Shared {
    fn is_complete(&self) -> bool {
        self.proxy.routes.read().is_complete() && *self.has_certificates.borrow()
    }

    async fn prepare(&self) {
        let mut changes = self.changes.subscribe();
        let _ = timeout(saved::PATIENCE, changes.wait_for(|()| self.is_complete())).await;
        if let Some(table) = saved::load::<Table>(&self.data_folder.join(TABLE)) {
            self.proxy.routes.write().restore(&table);
            if !self.has_certificates.send_replace(true) {
                self.certificates.see(Change::Reset(table.certificates));
            }
        }
        let _ = changes.wait_for(|()| self.is_complete()).await;
    }

    fn table(&self) -> Table {
        let routes = self.proxy.routes.read().table();
        Table { certificates: self.certificates.current(), ..routes }
    }

    async fn follow(self: Arc<Self>, client: Client, events: Recorder, has_tls: bool) {
        let routes = &self.proxy.routes;
        let mut apps = changes(Api::all(client.kube()), Config::default());
        let mut machines = changes(Api::all(client.kube()), Config::default());
        let mut ingresses = changes(Api::all(client.kube()), Config::default());
        let mut services = changes(Api::all(client.kube()), Config::default());
        let mut slices = changes(Api::all(client.kube()), Config::default());
        let mut secrets = changes(
            Api::all(client.kube()),
            Config::default().fields(&format!("type={}", Expose::SECRET_TYPE)),
        );
        let mut sweeps = tokio::time::interval(backend::SWEEP_INTERVAL);
        loop {
            tokio::select! {
                biased;
                Some(change) = machines.next() => {
                    let sleepers = routes.write().see_machine(change);
                    for sleeper in sleepers {
                        sleeper.wake(&self.proxy.cluster);
                    }
                    self.proxy.changes.send_replace(());
                }
                Some(change) = apps.next() => routes.write().see_app(change),
                Some(change) = slices.next() => {
                    routes.write().ingresses.see_slice(change);
                    self.proxy.changes.send_replace(());
                }
                Some(change) = services.next() => routes.write().ingresses.see_service(change),
                Some(change) = ingresses.next() => routes.write().ingresses.see_ingress(change),
                // A certificate is judged by the names that it has to serve.
                Some(change) = secrets.next(), if has_tls && routes.read().is_complete() => {
                    for (secret, why) in self.certificates.see(change) {
                        events.warning(secret.object_ref(&()), "InvalidCertificate", why);
                    }
                    self.has_certificates.send_replace(true);
                }
                _ = sweeps.tick() => {
                    routes.read().sweep();
                    continue;
                }
            }
            self.changes.send_replace(());
        }
    }

    /// Ahead of any request, so that tokens can be checked while the API server is away.
    async fn fetch_tokens(self: Arc<Self>) {
        let mut changes = self.changes.subscribe();
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            let gates = self.proxy.routes.read().gates_without_keys();
            for some in gates.chunks(TOKENS_AT_ONCE) {
                futures::future::join_all(some.iter().map(|gate| gate.keys(&self.proxy.cluster))).await;
            }
            if !gates.is_empty() {
                // This also brings another round, for those that have failed.
                self.changes.send_replace(());
            }
            sleep(TOKEN_PAUSE).await;
        }
    }
}
