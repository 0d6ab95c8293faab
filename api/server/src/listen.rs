//! Accepts TLS connections, and serves HTTP/1.1 and HTTP/2 on them.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use hearth_listener::{Connection, Connections};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::auth::{Certified, Peer};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// Serves without end. Dropping the future closes every connection. A client may read nothing for `patience`.
pub async fn serve(listener: TcpListener, tls: TlsAcceptor, router: Router, patience: Duration) {
    let clients = Connections::new(patience);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, from)) => {
                    // Without it a connection is only slower.
                    let _ = stream.set_nodelay(true);
                    if let Some(stream) = clients.admit(stream, from.ip()) {
                        connections.spawn(connection(stream, from, tls.clone(), router.clone()));
                    }
                }
                Err(error) => {
                    tracing::warn!("the API server cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn connection(
    mut stream: Connection<TcpStream>,
    address: SocketAddr,
    tls: TlsAcceptor,
    router: Router,
) {
    let handshake = async {
        let mut first = [0];
        if stream.get_ref().peek(&mut first).await? == 1 && first[0] != TLS_HANDSHAKE_BYTE {
            stream
                .write_all(
                    b"HTTP/1.0 400 Bad Request\r\n\r\nThis is Hearth's API server, which takes HTTPS only.\n",
                )
                .await?;
            stream.shutdown().await?;
            // Closing with the request unread would reset the connection, and lose the answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        tls.accept(stream).await
    };
    let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake).await else { return };
    let certificate =
        stream.get_ref().1.peer_certificates().and_then(|chain| Certified::read(chain.first()?));
    let hang_up = CancellationToken::new();
    let peer = Peer { address, certificate, hang_up: hang_up.clone() };
    let service = router.map_request(move |mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        request
    });
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    let serving =
        http.serve_connection_with_upgrades(TokioIo::new(stream), TowerToHyperService::new(service));
    if let Some(Err(error)) = hang_up.run_until_cancelled(serving).await {
        tracing::debug!("a connection to the API server broke: {error}");
    }
}
