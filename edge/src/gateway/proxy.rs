//! Passes one request to a Machine, and its answer back.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::Client;
use hearth_e2b::Failure;
use hearth_types::app::Expose;
use hearth_types::site;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::answers::{abandoned, hand_back, page};
use super::backend::{Backend, Lease};
use super::body::Body;
use super::cookies::Cookies;
use super::e2b::{self, Call, Translator};
use super::exposed::Port;
use super::headers::{self, Peer};
use super::preview::Previews;
use super::replicas::{Replicas, SLOW_WAKE};
use super::routes::{Route, Routes};
use super::siblings;
use super::token::Visit;
use crate::relay::Relay;

/// On how many Machines one request may fail.
const ATTEMPTS: usize = 3;
/// How long a request is held for a Machine to resume.
const HOLD: Duration = Duration::from_secs(30);
/// A Machine that does not answer may have just been suspended or replaced, and word of that takes a moment.
const WORD: Duration = Duration::from_secs(2);
/// How long word of a new Machine may take.
const NEWS: Duration = Duration::from_millis(500);

pub struct Proxy {
    pub routes: Arc<RwLock<Routes>>,
    /// Told whenever a Machine has changed.
    pub changes: watch::Sender<()>,
    pub cluster: Client,
    pub relay: Relay,
    pub e2b: Translator,
    /// The connections, and what they have been upgraded to.
    pub open: TaskTracker,
    pub clients: hearth_listener::Connections,
}

/// Where a request is to go.
#[derive(Clone, Copy)]
enum Target<'a> {
    App(&'a Route),
    /// The backend of an Ingress.
    Service(&'a str),
}

impl Target<'_> {
    fn timeout(self) -> Duration {
        match self {
            Self::App(route) => route.app.timeout,
            Self::Service(_) => Expose::default().timeout(),
        }
    }

    fn kind(self) -> &'static str {
        match self {
            Self::App(_) => "App",
            Self::Service(_) => "Service",
        }
    }

    fn replicas(self, routes: &Routes) -> Option<&Replicas> {
        match self {
            Self::App(route) => routes.replicas(&route.id),
            Self::Service(backend) => routes.ingresses.replicas(backend),
        }
    }

    fn unavailable(self, host: &str, is_waking: bool) -> Response<Body> {
        match self {
            Self::App(route) => unavailable(host, is_waking || route.app.is_starting),
            Self::Service(_) => {
                page(StatusCode::SERVICE_UNAVAILABLE, &format!("The Service at {host} has no ready Pod."))
            }
        }
    }
}

/// Why an attempt gave no answer.
enum Miss {
    /// The Machine never saw the request, so it may go to another, whatever it is.
    Unsent(Option<Incoming>),
    /// The Machine may have acted on it.
    Broken {
        was_reused: bool,
    },
    Late,
    /// The client has stopped in the middle of its body.
    Abandoned,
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
        headers::prepare(&mut head, &authority, peer);
        let visit = Visit { cookies: Cookies::take(&mut head.headers), ..Default::default() };
        let route = self.routes.read().app(&host).cloned();
        if let Some(route) = route {
            if let Some(gate) = &route.gate
                && let Some(answer) = Box::pin(gate.stop(&mut head, &visit, &self.cluster)).await
            {
                return answer;
            }
            let answer = self.pass(Target::App(&route), &host, head, body).await;
            route.tally.count(answer.status());
            return answer;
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
            None if backend.is_some() && headers::has_dot_segment(head.uri.path()) => {
                page(StatusCode::BAD_REQUEST, "The path has a step that is `.` or `..`.")
            }
            None if let Some(backend) = backend => {
                Box::pin(self.pass(Target::Service(&backend), &host, head, body)).await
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

    async fn pass(&self, target: Target<'_>, host: &str, mut head: Parts, body: Incoming) -> Response<Body> {
        let client_side = head.extensions.remove::<OnUpgrade>();
        let mut body = (!body.is_end_stream()).then_some(body);
        let mut failed = Vec::new();
        let mut stale_connections = 0;
        // A body can be read only once.
        let is_repeatable = body.is_none() && head.method.is_safe();
        while failed.len() < ATTEMPTS {
            let mut lease = match self.choose(target, &failed).await {
                Ok(lease) => lease,
                Err(_) if !failed.is_empty() => break,
                Err(is_waking) => return target.unavailable(host, is_waking),
            };
            match attempt(&mut lease, &head, body.take(), target.timeout()).await {
                Ok(response) => return hand_back(response, client_side, (lease, self.open.token())),
                Err(Miss::Late) => {
                    let seconds = target.timeout().as_secs();
                    return page(
                        StatusCode::GATEWAY_TIMEOUT,
                        &format!("The {} at {host} did not answer within {seconds} s.", target.kind()),
                    );
                }
                Err(Miss::Abandoned) => return abandoned(),
                Err(Miss::Unsent(unread)) => body = unread,
                Err(Miss::Broken { .. }) if !is_repeatable => break,
                // It may only have closed an idle connection as we used it.
                Err(Miss::Broken { was_reused: true }) if stale_connections < ATTEMPTS => {
                    stale_connections += 1;
                    continue;
                }
                Err(Miss::Broken { .. }) => {}
            }
            failed.push(lease.backend.clone());
        }
        page(StatusCode::BAD_GATEWAY, &format!("The {} at {host} did not answer.", target.kind()))
    }

    /// Waits for a Machine if there is reason to expect one. The error says whether one is being woken.
    async fn choose(&self, target: Target<'_>, failed: &[Arc<Backend>]) -> Result<Lease, bool> {
        let mut waiting: Option<(Instant, watch::Receiver<()>)> = None;
        loop {
            let (lease, sleeper) = target
                .replicas(&self.routes.read())
                .map(|replicas| replicas.pick(failed))
                .unwrap_or_default();
            let is_waking = sleeper.map(|sleeper| sleeper.wake(&self.cluster)).is_some();
            let patience = match lease {
                Some(lease) => return Ok(lease),
                None if is_waking => HOLD,
                None if failed.is_empty() => return Err(false),
                None => WORD,
            };
            // Once more after subscribing, so that no change in between is missed.
            match &mut waiting {
                None => waiting = Some((Instant::now(), self.changes.subscribe())),
                Some((since, _)) if since.elapsed() >= patience => return Err(is_waking),
                Some((since, changes)) => drop(
                    timeout_at((*since + patience).min(Instant::now() + SLOW_WAKE / 2), changes.changed())
                        .await,
                ),
            }
        }
    }
}

async fn attempt(
    lease: &mut Lease,
    head: &Parts,
    mut body: Option<Incoming>,
    limit: Duration,
) -> Result<Response<Incoming>, Miss> {
    let backend = lease.backend.clone();
    // A connection that is found closed before it has taken the request costs only the making of another.
    loop {
        let Some((connection, was_reused)) = lease.connection().await else { return Err(Miss::Unsent(body)) };
        let (upload, mut given_up) = body.map(|body| Body::of_client(body, limit)).unzip();
        let request = Request::from_parts(head.clone(), upload.unwrap_or_default());
        let late = async {
            if let Some(given_up) = &mut given_up
                && given_up.await.is_ok()
            {
                return Miss::Abandoned;
            }
            sleep(limit).await;
            Miss::Late
        };
        let mut error = tokio::select! {
            biased;
            answer = connection.try_send_request(request) => match answer {
                Ok(response) => return Ok(response),
                Err(error) => error,
            },
            miss = late => return Err(miss),
            () = backend.vanishes() => return Err(Miss::Broken { was_reused: false }),
        };
        if given_up.is_some_and(|mut given_up| given_up.try_recv().is_ok()) {
            return Err(Miss::Abandoned);
        }
        body = error.take_message().ok_or(Miss::Broken { was_reused })?.into_body().into_stream();
        if !was_reused {
            return Err(Miss::Unsent(body));
        }
    }
}

fn unavailable(host: &str, is_starting: bool) -> Response<Body> {
    let state = if is_starting { "is starting" } else { "is down" };
    let mut response = page(
        StatusCode::SERVICE_UNAVAILABLE,
        &format!("The App at {host} {state}, and has no ready Machine."),
    );
    response
        .headers_mut()
        .extend(is_starting.then_some((header::RETRY_AFTER, HeaderValue::from_static("1"))));
    response
}
