//! The HTTP load balancer. It sends each request, by its host name, to a ready Machine of an App, or to
//! a port that a Machine exposes.
//!
//! One task keeps the routes from watches, and requests only read them. So an App's traffic goes on while
//! the API server is away, and never passes through a node agent.

mod preview;
mod proxy;
mod routes;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hearth_client::Client;
use hearth_client::watch::changes;
use hearth_types::Site;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use self::proxy::Proxy;
use self::routes::Routes;

const IDLE_DEADLINE: Duration = Duration::from_secs(75);
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves without end.
pub async fn run(client: Client, listener: TcpListener, site: Site) {
    let routes = Arc::new(RwLock::new(Routes::new(site)));
    let proxy = Arc::new(Proxy::new(routes.clone(), client.clone().with_patience(preview::PATIENCE)));
    let mut apps = changes(Api::all(client.kube()), Config::default());
    let mut machines = changes(Api::all(client.kube()), Config::default());
    let mut connections = JoinSet::new();
    loop {
        // Until both lists are in, clients wait in the kernel's queue. That beats a false "no such app".
        let is_complete = routes.read().is_complete();
        tokio::select! {
            biased;
            Some(change) = machines.next() => routes.write().see_machine(change),
            Some(change) = apps.next() => routes.write().see_app(change),
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if is_complete => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(serve(stream, peer, proxy.clone()))),
                Err(error) => {
                    tracing::warn!("the gateway cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, proxy: Arc<Proxy>) {
    // Without it a connection is only slower.
    let _ = stream.set_nodelay(true);
    let proxy = &proxy;
    let service =
        service_fn(|request| async move { Ok::<_, Infallible>(proxy.answer(request, peer.ip()).await) });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await {
        tracing::debug!("a connection to the gateway broke: {error}");
    }
}
