//! One client's connection, in HTTP/1 or HTTP/2, with TLS or without.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::answers::page;
use super::body::{BUFFER_BYTES, Body, MOST_HEADERS};
use super::counts::Totals;
use super::peer::Peer;
use super::proxy::Proxy;
use super::streams::Streams;

const IDLE_DEADLINE: Duration = Duration::from_secs(75);
/// How long a client may leave an answer unread.
pub const READ_PATIENCE: Duration = Duration::from_secs(60);
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

pub async fn greet(
    stream: std::net::TcpStream,
    from: SocketAddr,
    tls: Option<TlsAcceptor>,
    proxy: Arc<Proxy>,
    retiring: CancellationToken,
) {
    let Ok(stream) = TcpStream::from_std(stream) else { return };
    // Without it a connection is only slower.
    let _ = stream.set_nodelay(true);
    // A client that has vanished must not keep its request open, and a Machine awake.
    let _ =
        sockopt::set_socket_keepalive(&stream, true).and(sockopt::set_tcp_keepidle(&stream, IDLE_DEADLINE));
    let Some(stream) = proxy.clients.admit(stream, from.ip()) else { return };
    let peer = Peer::new(from.ip(), tls.is_some());
    match tls {
        None => serve(stream, peer, proxy, retiring).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(HANDSHAKE_DEADLINE, tls.accept(stream)).await {
                Box::pin(serve(stream, peer, proxy, retiring)).await;
            }
        }
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Peer,
    proxy: Arc<Proxy>,
    retiring: CancellationToken,
) {
    let client = Arc::new(ClientConnection { proxy, peer, streams: Streams::default(), retiring });
    let has_asked = AtomicBool::new(false);
    let is_http2 = AtomicBool::new(false);
    let service = service_fn(|request: Request<Incoming>| {
        has_asked.store(true, Relaxed);
        is_http2.store(request.version() >= Version::HTTP_2, Relaxed);
        client.clone().answer(request)
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_DEADLINE)
        .max_buf_size(BUFFER_BYTES)
        .max_headers(MOST_HEADERS);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(IDLE_DEADLINE)
        .adaptive_window(true)
        .max_header_list_size(BUFFER_BYTES as u32)
        .max_send_buf_size(BUFFER_BYTES);
    let is_given_up = async {
        tokio::time::sleep(IDLE_DEADLINE).await;
        // Neither protocol's own deadline runs until the first bytes have shown which it is.
        while has_asked.load(Relaxed) && !client.streams.has_stalled(READ_PATIENCE) {
            tokio::time::sleep(READ_PATIENCE / 2).await;
        }
    };
    let mut is_given_up = pin!(is_given_up);
    let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let mut has_retired = false;
    loop {
        tokio::select! {
            biased;
            ended = &mut connection => {
                return ended.unwrap_or_else(|error| tracing::debug!("a connection to the gateway broke: {error}"));
            }
            () = &mut is_given_up => return,
            () = client.retiring.cancelled(), if !has_retired => {
                has_retired = true;
                // To close an idle connection of HTTP/1 could cross with a request. Its next answer says that it is the last.
                if is_http2.load(Relaxed) {
                    connection.as_mut().graceful_shutdown();
                }
            }
        }
    }
}

struct ClientConnection {
    proxy: Arc<Proxy>,
    peer: Peer,
    streams: Streams,
    retiring: CancellationToken,
}

impl ClientConnection {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let start = Instant::now();
        let behind = self.peer.behind(&self.proxy.trusted_proxies, request.headers());
        let peer = behind.as_ref().unwrap_or(&self.peer);
        let logged =
            self.proxy.access_log.as_ref().map(|log| Box::new(log.begin(&request, peer.ip, peer.scheme())));
        let mut answer = if request.version() < Version::HTTP_2 {
            let mut answer = self.proxy.answer(request, peer).await;
            if self.retiring.is_cancelled() && answer.status() != StatusCode::SWITCHING_PROTOCOLS {
                answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            answer
        } else if let Some(share) = self.proxy.clients.take(self.peer.ip) {
            let mut answer = Box::pin(self.proxy.answer(request, peer)).await;
            answer.body_mut().unread = Some(self.streams.open(share));
            answer
        } else {
            page(StatusCode::TOO_MANY_REQUESTS, "Your address has too many requests open.")
        };
        Totals::count(answer.status(), start.elapsed());
        if let Some(mut entry) = logged {
            entry.line.status = answer.status().as_u16();
            answer.body_mut().logged = Some(entry);
        }
        Ok(answer)
    }
}
