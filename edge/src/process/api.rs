//! The API on a Unix socket, with the rights of whoever serves it there.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use hearth_agent::sockets;
use hearth_client::{Body, Client};
use hearth_types::labels::DEFAULT_NAMESPACE;
use http::{HeaderValue, Request, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tower::BoxError;

pub const NODE: &str = "node.sock";
pub const GATEWAY: &str = "gateway.sock";

/// Runs without end.
pub async fn serve(listener: UnixListener, client: Client) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, _)) = accepted else {
            // Descriptors have run out, and would have again at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let client = client.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.headers_mut().remove(header::HOST);
            client.call(request.map(|body| body.map_err(io::Error::other).boxed_unsync()))
        });
        connections.spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
        );
    }
}

/// Each request has a connection of its own, so a parent that has come back is found at once.
pub fn client(folder: PathBuf, socket: &'static str) -> Client {
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let folder = folder.clone();
        async move {
            let stream = sockets::connect(&folder, socket).await?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            // It ends when the answer has been read or dropped.
            tokio::spawn(connection);
            request.headers_mut().insert(header::HOST, HeaderValue::from_static("hearth"));
            Ok::<_, BoxError>(sender.send_request(request).await?)
        }
    });
    Client::from_service(service, DEFAULT_NAMESPACE).known_to_exist()
}
