//! Decides who answers a request: an App, a Machine's port, the backend of an Ingress, or the gateway itself.

use std::sync::Arc;

use hearth_client::Client;
use hearth_e2b::Failure;
use hearth_types::{acme, site};
use http::request::Parts;
use http::uri::Authority;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use ipnet::IpNet;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::access_log::AccessLog;
use super::answers::{page, to_https};
use super::attempts::{Attempts, NEWS, Target};
use super::body::Body;
use super::cookies::Cookies;
use super::e2b::{self, Call, Translator};
use super::exposed::Port;
use super::headers;
use super::peer::Peer;
use super::preview::Previews;
use super::routes::Routes;
use super::siblings;
use super::tls::Certificates;
use super::token::Visit;
use crate::relay::Relay;

pub struct Proxy {
    pub routes: Arc<RwLock<Routes>>,
    pub certificates: Arc<Certificates>,
    pub tls_port: Option<u16>,
    pub trusted_proxies: Vec<IpNet>,
    pub access_log: Option<AccessLog>,
    /// Told whenever a Machine has changed.
    pub changes: watch::Sender<()>,
    pub cluster: Client,
    pub relay: Relay,
    pub e2b: Translator,
    /// The connections, and what they have been upgraded to.
    pub open: TaskTracker,
    pub clients: hearth_listener::Connections,
}

impl Proxy {
    pub async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let Some(authority) = headers::authority(&head) else {
            return page(StatusCode::BAD_REQUEST, "The request has no valid Host header.");
        };
        if head.method == http::Method::CONNECT {
            return page(StatusCode::METHOD_NOT_ALLOWED, "The gateway makes no tunnels.");
        }
        let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
        if let Some(answer) = self.certificates.answer_challenge(&host, head.uri.path()) {
            return Response::new(answer.into());
        }
        let is_grpc = headers::is_grpc(&head);
        headers::prepare(&mut head, &authority, peer);
        let visit = Visit { cookies: Cookies::take(&mut head.headers), ..Default::default() };
        let apps = self
            .routes
            .read()
            .apps_at(&host)
            .map(|apps| (apps.find(head.uri.path()).cloned(), apps.is_divided()));
        if let Some((route, is_divided)) = apps {
            let Some(route) = route else {
                return page(StatusCode::NOT_FOUND, &format!("No App serves this path of {host}."));
            };
            if is_divided && headers::has_dot_segment(head.uri.path()) {
                return dot_segment();
            }
            if !route.app.stays_plain
                && let Some(answer) = self.redirect(&head, &authority, &host, peer)
            {
                return answer;
            }
            if let Some(gate) = &route.gate
                && let Some(answer) = Box::pin(gate.stop(&mut head, &visit, &self.cluster)).await
            {
                return answer;
            }
            return self.attempts(Target::App(&route), is_grpc).answer(&host, head, body).await;
        }
        let call = Call::of(&head, &host, &self.routes.read());
        let port = match call {
            Some(Call::Control(prefix)) => {
                return Box::pin(self.e2b.control(head, body, &authority, prefix, peer.has_tls)).await;
            }
            Some(Call::Sandbox(id, number)) => match self.port_of_sandbox(&id, number).await {
                None => return e2b::failure(Failure::sandbox_gone().about_sandbox(&id)),
                port => port,
            },
            Some(Call::Stray) => {
                return e2b::failure(Failure::new(StatusCode::UNAUTHORIZED, "invalid signature"));
            }
            None => self.routes.read().port(&host),
        };
        let backend = self.routes.read().ingress_backend(&host, head.uri.path());
        match port {
            Some(port) => Box::pin(self.preview(&port, head, body, visit)).await,
            None if backend.is_some() && headers::has_dot_segment(head.uri.path()) => dot_segment(),
            None if let Some(backend) = backend => {
                let stays_plain = self.routes.read().ingress_stays_plain(&host);
                if !stays_plain && let Some(answer) = self.redirect(&head, &authority, &host, peer) {
                    return answer;
                }
                Box::pin(self.attempts(Target::Service(&backend), is_grpc).answer(&host, head, body)).await
            }
            None if site::is_preview_name(&host) || self.routes.read().site.split_flat(&host).is_some() => {
                page(
                    StatusCode::NOT_FOUND,
                    &format!("No Machine exposes {host}. Is the port in its `expose.ports`?"),
                )
            }
            None => {
                let hint = "An App with `expose: {}` is at the URL that `hearth get apps` shows.";
                page(StatusCode::NOT_FOUND, &format!("No App is served at {host}. {hint}"))
            }
        }
    }

    /// For a plain request to a name that has a good certificate. An App may be answering a challenge of its own.
    fn redirect(
        &self,
        head: &Parts,
        authority: &Authority,
        host: &str,
        peer: &Peer,
    ) -> Option<Response<Body>> {
        let port =
            self.tls_port.filter(|_| !peer.has_tls && !head.uri.path().starts_with(acme::CHALLENGE_PATH))?;
        self.certificates.is_good_for(host).then(|| to_https(authority, &head.uri, port))
    }

    fn attempts<'a>(&'a self, target: Target<'a>, is_grpc: bool) -> Attempts<'a> {
        Attempts {
            routes: &self.routes,
            changes: &self.changes,
            cluster: &self.cluster,
            open: &self.open,
            target,
            is_grpc,
        }
    }

    /// Its creator may know of it a moment before the gateway does.
    async fn port_of_sandbox(&self, id: &str, number: u16) -> Option<Port> {
        let find = || self.routes.read().ports.machine(id).cloned();
        let _ = timeout(NEWS, self.changes.subscribe().wait_for(|()| find().is_some())).await;
        find().filter(|machine| machine.speaks_e2b() || site::looks_signed(id))?.port(number)
    }

    async fn preview(&self, port: &Port, head: Parts, body: Incoming, visit: Visit) -> Response<Body> {
        let visit = Visit {
            has_siblings: port.machine.has_any_port() || port.machine.entry.ports.len() > 1,
            is_from_sibling: siblings::is_from_sibling(&head, port, &self.routes.read()),
            ..visit
        };
        let previews =
            Previews { cluster: &self.cluster, relay: &self.relay, e2b: &self.e2b, open: &self.open };
        previews.answer(port, head, body, &visit).await
    }
}

fn dot_segment() -> Response<Body> {
    page(StatusCode::BAD_REQUEST, "The path has a step that is `.` or `..`.")
}
