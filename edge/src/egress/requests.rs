//! Passes a machine's HTTP requests on one by one: plain ones, whose `Host` each is judged, and those that get a header.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hearth_agent::authority::Authority;
use hearth_agent::directory::Entry;
use hearth_client::Client;
use hearth_proto::tls::serving_provider;
use hearth_types::machine::Header;
use http::request::Parts;
use http::{HeaderName, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::dial::{Caller, Dialer, Failure, Leave};
use super::secrets::Secrets;
use crate::gateway::answers::{hand_back, page};
use crate::gateway::body::Body;
use crate::gateway::headers;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
const IDLE_DEADLINE: Duration = Duration::from_secs(75);

/// It trusts what the host does.
static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(serving_provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("the provider has TLS 1.2 and 1.3");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
});

pub fn headers_for<'a>(machine: &'a Entry, host: &'a str, port: u16) -> impl Iterator<Item = &'a Header> {
    let is_for_it =
        move |header: &&Header| header.pattern().is_some_and(|pattern| pattern.matches(host, port));
    machine.policy.headers.iter().filter(is_for_it)
}

pub struct Requests {
    agent_folder: PathBuf,
    dialer: Arc<Dialer>,
    secrets: Secrets,
}

/// One connection of a machine.
struct Link {
    caller: Caller,
    /// With TLS, the name that it was opened for.
    tls_host: Option<String>,
    /// The connection that its last request went by.
    onward: Mutex<Option<(SendRequest<Body>, Leave)>>,
}

impl Requests {
    pub fn new(agent_folder: &Path, cluster: Client, dialer: Arc<Dialer>) -> Self {
        Self { agent_folder: agent_folder.into(), dialer, secrets: Secrets::new(cluster) }
    }

    pub async fn serve_plain(&self, stream: impl Stream, caller: Caller) -> Option<()> {
        self.serve(stream, Link { caller, tls_host: None, onward: Mutex::default() }).await
    }

    /// Stands in for `host`, with a certificate that the machine trusts.
    pub async fn serve_tls(&self, stream: impl Stream, caller: Caller, host: String) -> Option<()> {
        let acceptor =
            self.acceptor(&host).inspect_err(|error| tracing::warn!("cannot stand in for {host}: {error:#}"));
        let stream = timeout(HANDSHAKE_DEADLINE, acceptor.ok()?.accept(stream)).await.ok()?.ok()?;
        self.serve(stream, Link { caller, tls_host: Some(host), onward: Mutex::default() }).await
    }

    fn acceptor(&self, host: &str) -> anyhow::Result<TlsAcceptor> {
        let (certificate, key) = Authority::load(&self.agent_folder)?.certify(host)?;
        let builder =
            ServerConfig::builder_with_provider(serving_provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(vec![certificate], key)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }

    async fn serve(&self, stream: impl Stream, link: Link) -> Option<()> {
        let link = &link;
        let service =
            service_fn(move |request| async move { Ok::<_, Infallible>(self.answer(link, request).await) });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE);
        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()
    }

    async fn answer(&self, link: &Link, request: Request<Incoming>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let Some(authority) = headers::authority(&head) else {
            return page(StatusCode::BAD_REQUEST, "Hearth: the request has no valid Host header.");
        };
        // The answer to a TRACE would show the headers that were added.
        if head.method == Method::CONNECT || head.method.as_str().to_ascii_uppercase().starts_with("TRAC") {
            return page(StatusCode::METHOD_NOT_ALLOWED, "Hearth does not pass this method on.");
        }
        let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
        if link.tls_host.as_ref().is_some_and(|opened_for| *opened_for != host) {
            return page(
                StatusCode::MISDIRECTED_REQUEST,
                "Hearth: this connection was opened for another name.",
            );
        }
        headers::for_next_hop(&mut head, &authority);
        let client_side = head.extensions.remove::<OnUpgrade>();
        match self.pass(link, &host, head, body).await {
            Ok(response) => hand_back(response, client_side, ()),
            Err(Failure::Refused) => page(
                StatusCode::FORBIDDEN,
                &format!("Hearth: the egress rules do not allow {host}:{}.", link.caller.port),
            ),
            Err(Failure::Unreachable(why)) => {
                page(StatusCode::BAD_GATEWAY, &format!("Hearth cannot call {host}: {why}."))
            }
        }
    }

    async fn pass(
        &self,
        link: &Link,
        host: &str,
        mut head: Parts,
        body: Incoming,
    ) -> Result<Response<Incoming>, Failure> {
        let (mut sender, leave) = self.onward(link, host).await?;
        if link.tls_host.is_some() {
            let machine = self.dialer.machine(&link.caller).ok_or(Failure::Refused)?;
            for header in Vec::from_iter(headers_for(&machine, host, link.caller.port)) {
                let value =
                    self.secrets.value(&machine.namespace, header).await.map_err(Failure::Unreachable)?;
                head.headers.insert(HeaderName::try_from(&header.name)?, value);
            }
        }
        let response = sender.send_request(Request::from_parts(head, body.into())).await?;
        *link.onward.lock() = Some((sender, leave));
        Ok(response)
    }

    async fn onward(&self, link: &Link, host: &str) -> Result<(SendRequest<Body>, Leave), Failure> {
        let earlier = link.onward.lock().take();
        if let Some((mut sender, leave)) =
            earlier.filter(|(_, leave)| leave.host == host && self.dialer.holds(leave))
            && sender.ready().await.is_ok()
        {
            return Ok((sender, leave));
        }
        let (stream, leave) = self.dialer.dial(&link.caller, host).await?;
        if link.tls_host.is_none() {
            return Ok((speak_http(stream).await?, leave));
        }
        let connecting = CONNECTOR.connect(ServerName::try_from(host.to_owned())?, stream);
        Ok((speak_http(timeout(HANDSHAKE_DEADLINE, connecting).await??).await?, leave))
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

async fn speak_http(stream: impl Stream) -> hyper::Result<SendRequest<Body>> {
    let (sender, driver) = handshake(TokioIo::new(stream)).await?;
    // It ends when its sender and its last answer have been dropped, or hands over to an upgrade.
    tokio::spawn(driver.with_upgrades());
    Ok(sender)
}
