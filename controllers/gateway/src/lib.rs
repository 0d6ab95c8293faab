//! The HTTP load balancer. It sends each request, by its host name, to a ready Machine of an App, or to
//! a port that a Machine exposes.
//!
//! One task keeps the routes from watches, and requests only read them. So an App's traffic goes on while
//! the API server is away, and never passes through a node agent.

mod backend;
mod body;
mod headers;
mod preview;
mod proxy;
mod replicas;
mod routes;
mod stand_ins;
mod streams;
mod tls;
mod token;
mod traffic;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::StreamExt;
use hearth_client::Client;
use hearth_client::events::Recorder;
use hearth_client::watch::{Change, changes};
use hearth_listener::Connections;
use hearth_types::Site;
use hearth_types::app::Expose;
use http::HeaderValue;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use kube::runtime::watcher::Config;
use kube::{Api, Resource};
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::headers::Peer;
use self::proxy::Proxy;
use self::routes::Routes;
use self::tls::Certificates;

const IDLE_DEADLINE: Duration = Duration::from_secs(75);
/// How long a client may leave an answer unread.
const READ_PATIENCE: Duration = Duration::from_secs(60);
/// Of what waits to be written to one client or read from one Machine, and of the head of a request or an answer.
const BUFFER_BYTES: usize = 128 << 10;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listeners {
    pub plain: TcpListener,
    pub tls: Option<TcpListener>,
}

impl Listeners {
    /// With whether it is to speak TLS.
    async fn accept(&self) -> (std::io::Result<(TcpStream, SocketAddr)>, bool) {
        tokio::select! {
            accepted = self.plain.accept() => (accepted, false),
            Some(accepted) = futures::future::OptionFuture::from(self.tls.as_ref().map(TcpListener::accept)) => (accepted, true),
        }
    }
}

static LATENCY: LazyLock<Histogram> = LazyLock::new(|| Histogram::new(exponential_buckets(0.001, 2.0, 15)));
static FAILURES: LazyLock<Counter> = LazyLock::new(Counter::default);

pub fn register_metrics(registry: &mut Registry) {
    registry.register("gateway_request_seconds", "Time until an answer starts", LATENCY.clone());
    registry.register("gateway_failures", "Answers with a status of 500 or more", FAILURES.clone());
}

/// Serves without end. It keeps what must outlast it in the folder `data`. `is_ready` is set once it has its routes.
pub async fn run(client: Client, listeners: Listeners, site: Site, data: PathBuf, is_ready: Arc<AtomicBool>) {
    let routes = Arc::new(RwLock::new(Routes::new(site)));
    let cluster = client.clone().with_patience(preview::PATIENCE);
    let proxy = Arc::new(Proxy {
        routes: routes.clone(),
        changes: Default::default(),
        cluster,
        clients: Connections::new(READ_PATIENCE),
    });
    let certificates = Certificates::new(routes.clone());
    let (acceptor, (events, writing)) = (certificates.acceptor(), Recorder::new(client.kube(), "gateway"));
    let mut apps = changes(Api::all(client.kube()), Config::default());
    let mut machines = changes(Api::all(client.kube()), Config::default());
    let mut secrets =
        changes(Api::all(client.kube()), Config::default().fields(&format!("type={}", Expose::SECRET_TYPE)));
    let (mut tasks, mut sweeps, mut has_certificates) =
        (JoinSet::new(), tokio::time::interval(backend::SWEEP_INTERVAL), listeners.tls.is_none());
    tasks.spawn(writing);
    if listeners.tls.is_some() {
        certificates.restore(stand_ins::load(&data).await);
        tasks.spawn(stand_ins::keep_saved(data, certificates.stand_ins()));
    }
    tasks.spawn(traffic::report(client.clone(), routes.clone()));
    loop {
        // Until all lists are in, clients wait in the kernel's queue. That beats a false "no such app".
        let is_complete = routes.read().is_complete() && has_certificates;
        is_ready.store(is_complete, Relaxed);
        tokio::select! {
            biased;
            Some(change) = machines.next() => {
                let sleepers = routes.write().see_machine(change);
                sleepers.into_iter().for_each(|sleeper| sleeper.wake(&proxy.cluster));
                proxy.changes.send_replace(());
            }
            Some(change) = apps.next() => routes.write().see_app(change),
            // A certificate is judged by the names that it has to serve.
            Some(change) = secrets.next(), if listeners.tls.is_some() && routes.read().is_complete() => {
                has_certificates |= matches!(change, Change::Reset(_));
                for (secret, why) in certificates.see(change) {
                    events.warning(secret.object_ref(&()), "InvalidCertificate", why);
                }
            }
            _ = sweeps.tick() => routes.read().sweep(),
            Some(_) = tasks.join_next() => {}
            (accepted, has_tls) = listeners.accept(), if is_complete => match accepted {
                Ok((stream, peer)) => drop(tasks.spawn(greet(stream, peer, has_tls.then(|| acceptor.clone()), proxy.clone()))),
                Err(error) => {
                    tracing::warn!("the gateway cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

async fn greet(stream: TcpStream, from: SocketAddr, tls: Option<TlsAcceptor>, proxy: Arc<Proxy>) {
    // Without it a connection is only slower.
    let _ = stream.set_nodelay(true);
    // A client that has vanished must not keep its request open, and a Machine awake.
    let _ =
        sockopt::set_socket_keepalive(&stream, true).and(sockopt::set_tcp_keepidle(&stream, IDLE_DEADLINE));
    let Ok(address) = HeaderValue::try_from(from.ip().to_canonical().to_string()) else { return };
    let Some(stream) = proxy.clients.admit(stream, from.ip()) else { return };
    let peer = Peer { ip: from.ip(), address, has_tls: tls.is_some() };
    match tls {
        None => serve(stream, peer, proxy).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await {
                Box::pin(serve(stream, peer, proxy)).await;
            }
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, peer: Peer, proxy: Arc<Proxy>) {
    let shared = Arc::new((proxy, peer, streams::Streams::default()));
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|request: http::Request<_>| {
        let shared = shared.clone();
        has_asked.store(true, Relaxed);
        async move {
            let (proxy, peer, streams) = &*shared;
            let start = std::time::Instant::now();
            let answer = if request.version() < http::Version::HTTP_2 {
                proxy.answer(request, peer).await
            } else if let Some(share) = proxy.clients.take(peer.ip) {
                let mut answer = Box::pin(proxy.answer(request, peer)).await;
                answer.body_mut().unread = Some(streams.open(share));
                answer
            } else {
                proxy::page(http::StatusCode::TOO_MANY_REQUESTS, "Your address has too many requests open.")
            };
            LATENCY.observe(start.elapsed().as_secs_f64());
            FAILURES.inc_by(answer.status().is_server_error().into());
            Ok::<_, Infallible>(answer)
        }
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE).max_buf_size(BUFFER_BYTES);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_DEADLINE)
        .adaptive_window(true)
        .max_send_buf_size(BUFFER_BYTES);
    let is_given_up = async {
        tokio::time::sleep(IDLE_DEADLINE).await;
        // Neither protocol's own deadline runs until the first bytes have shown which it is.
        while has_asked.load(Relaxed) && !shared.2.has_stalled(READ_PATIENCE) {
            tokio::time::sleep(READ_PATIENCE / 2).await;
        }
    };
    tokio::select! {
        biased;
        ended = http.serve_connection_with_upgrades(TokioIo::new(stream), service) => {
            ended.unwrap_or_else(|error| tracing::debug!("a connection to the gateway broke: {error}"));
        }
        () = is_given_up => {}
    }
}
