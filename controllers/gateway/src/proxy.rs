//! Passes one request to a Machine, and its answer back.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hearth_types::site;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery};
use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::RwLock;

use crate::preview;
use crate::routes::Routes;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// Under the 5 s after which Node.js and Apache close an idle connection, so that they do not close one as we use it.
const POOL_IDLE: Duration = Duration::from_secs(4);
/// The headers that describe one connection, and must not be passed to the next.
const HOP_HEADERS: [&str; 6] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "upgrade"];

pub type Body = Either<Incoming, Full<Bytes>>;

pub struct Proxy {
    routes: Arc<RwLock<Routes>>,
    client: Client<HttpConnector, Body>,
    cluster: hearth_client::Client,
}

impl Proxy {
    pub fn new(routes: Arc<RwLock<Routes>>, cluster: hearth_client::Client) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_DEADLINE));
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_IDLE);
        Self { routes, client: client.build(connector), cluster }
    }

    pub async fn answer(&self, request: Request<Incoming>, peer: IpAddr) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let Some(authority) = authority(&head) else {
            return page(StatusCode::BAD_REQUEST, "The request has no valid Host header.");
        };
        let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
        if site::is_preview_name(host.split('.').next().unwrap_or_default()) {
            let Some(port) = self.routes.read().preview(&host) else {
                return page(
                    StatusCode::NOT_FOUND,
                    &format!("No Machine exposes {host}. Is the port in its `expose.ports`?"),
                );
            };
            let upgrade = head.headers.get(header::UPGRADE).cloned();
            prepare(&mut head, &authority, peer);
            return preview::answer(
                &self.cluster.guest(&port.namespace, &port.name),
                &port,
                head,
                body,
                upgrade,
            )
            .await;
        }
        let Some(backends) = self.routes.read().pick(&host) else {
            let hint = "An App with `expose: {}` is at the URL that `hearth get apps` shows.";
            return page(StatusCode::NOT_FOUND, &format!("No App is served at {host}. {hint}"));
        };
        if backends.is_empty() {
            return page(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("The App at {host} has no ready Machine."),
            );
        }
        prepare(&mut head, &authority, peer);

        // A body can be read only once, so a request that has one gets one attempt.
        let mut body = (!body.is_end_stream()).then_some(body);
        let attempts = if body.is_some() { 1 } else { backends.len() };
        for backend in backends.into_iter().take(attempts) {
            let Ok(uri) = uri_at(backend, &head.uri) else {
                return page(StatusCode::BAD_REQUEST, "The request's path is not valid.");
            };
            let mut request = Request::from_parts(
                head.clone(),
                body.take().map_or(Either::Right(Full::default()), Either::Left),
            );
            *request.uri_mut() = uri;
            match self.client.request(request).await {
                Ok(mut response) => {
                    remove_hop_headers(response.headers_mut());
                    // An HTTP/1.0 app must not cost the client its own connection.
                    *response.version_mut() = Version::HTTP_11;
                    return response.map(Either::Left);
                }
                Err(error) if error.is_connect() || head.method.is_safe() => {
                    tracing::debug!("{host} at {backend}: {error:?}")
                }
                Err(_) => break,
            }
        }
        page(StatusCode::BAD_GATEWAY, &format!("The App at {host} did not answer."))
    }
}

fn authority(head: &Parts) -> Option<Authority> {
    head.uri.authority().cloned().or_else(|| head.headers.get(header::HOST)?.as_bytes().try_into().ok())
}

fn uri_at(backend: SocketAddr, uri: &Uri) -> http::Result<Uri> {
    let path = uri.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
    Uri::builder().scheme("http").authority(backend.to_string()).path_and_query(path).build()
}

/// Replaces whatever the client claimed about where the request came from.
fn prepare(head: &mut Parts, authority: &Authority, peer: IpAddr) {
    head.version = Version::HTTP_11;
    remove_hop_headers(&mut head.headers);
    head.headers.remove(header::FORWARDED);
    let peer = peer.to_canonical().to_string();
    let facts = [
        ("host", authority.as_str()),
        ("x-forwarded-host", authority.as_str()),
        ("x-forwarded-for", &peer),
        ("x-forwarded-proto", "http"),
    ];
    for (name, value) in facts {
        if let Ok(value) = HeaderValue::from_str(value) {
            head.headers.insert(HeaderName::from_static(name), value);
        }
    }
}

pub fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    listed.iter().for_each(|name| drop(headers.remove(name)));
    HOP_HEADERS.iter().for_each(|name| drop(headers.remove(*name)));
}

/// Plain text, because it quotes the request.
pub fn page(status: StatusCode, text: &str) -> Response<Body> {
    let mut response = Response::new(Either::Right(format!("{text}\n").into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
