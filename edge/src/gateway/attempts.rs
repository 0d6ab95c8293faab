//! Passes one request to a replica of an App or a Service, and to others if that is safe and needed.

use std::sync::Arc;
use std::time::Duration;

use hearth_types::app::Expose;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::TaskTracker;

use super::answers::{abandoned, hand_back, page};
use super::app_names::Route;
use super::backend::{Backend, Lease};
use super::body::Body;
use super::counts::{Tally, URGENT};
use super::ingresses::Upstream;
use super::replicas::{Replicas, SLOW_WAKE};
use super::routes::Routes;
use super::table::Split;

/// On how many Machines one request may fail.
const ATTEMPTS: usize = 3;
/// How long a request is held for a Machine to resume.
const HOLD: Duration = Duration::from_secs(30);
/// A Machine that does not answer may have just been suspended or replaced, and word of that takes a moment.
const WORD: Duration = Duration::from_secs(2);
/// Whoever has started a Machine may know that it is ready this much sooner than the gateway.
pub const NEWS: Duration = Duration::from_millis(500);

pub struct Attempts<'a> {
    pub routes: &'a RwLock<Routes>,
    /// Told whenever a Machine has changed.
    pub changes: &'a watch::Sender<()>,
    pub cluster: &'a hearth_client::Client,
    pub open: &'a TaskTracker,
    pub target: Target<'a>,
    pub is_grpc: bool,
}

/// Where a request is to go.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    App(&'a Route),
    /// The backend of an Ingress.
    Service(&'a Upstream),
}

impl<'a> Target<'a> {
    fn tally(self) -> &'a Arc<Tally> {
        match self {
            Self::App(route) => &route.tally,
            Self::Service(upstream) => &upstream.tally,
        }
    }

    fn split(self) -> Option<&'a Split> {
        match self {
            Self::App(route) => route.app.split.as_ref(),
            Self::Service(_) => None,
        }
    }

    fn is_http2(self) -> bool {
        match self {
            Self::App(route) => route.app.is_http2,
            Self::Service(upstream) => upstream.is_http2,
        }
    }

    fn is_starting(self) -> bool {
        matches!(self, Self::App(route) if route.app.is_starting)
    }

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

impl Attempts<'_> {
    /// `head` has been prepared for the next hop.
    pub async fn answer(&self, host: &str, head: Parts, body: Incoming) -> Response<Body> {
        let start = Instant::now();
        let answer = self.pass(host, head, body).await;
        self.target.tally().note_answer(answer.status(), start.elapsed());
        answer
    }

    async fn pass(&self, host: &str, mut head: Parts, body: Incoming) -> Response<Body> {
        let target = self.target;
        let in_flight = target.tally().open();
        // Only HTTP/1.1 can switch to another protocol.
        let is_http2 = (self.is_grpc || target.is_http2()) && !head.headers.contains_key(header::UPGRADE);
        let client_side = head.extensions.remove::<OnUpgrade>();
        let mut body = (!body.is_end_stream()).then_some(body);
        let mut failed = Vec::new();
        let mut stale_connections = 0;
        // A body can be read only once.
        let is_repeatable = body.is_none() && head.method.is_safe();
        while failed.len() < ATTEMPTS {
            let mut lease = match self.choose(&failed).await {
                Ok(lease) => lease,
                Err(_) if !failed.is_empty() => break,
                Err(is_waking) => return target.unavailable(host, is_waking),
            };
            let result = attempt(&mut lease, &head, body.take(), is_http2, target.timeout()).await;
            if let Some(split) = target.split() {
                target.tally().note_attempt(split.is_canary(&lease.backend.template), is_its_fault(&result));
            }
            match result {
                Ok(response) => {
                    return hand_back(response, client_side, (lease, in_flight, self.open.token()));
                }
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
    async fn choose(&self, failed: &[Arc<Backend>]) -> Result<Lease, bool> {
        let target = self.target;
        let mut waiting: Option<(Instant, watch::Receiver<()>)> = None;
        loop {
            let (lease, sleeper) = target
                .replicas(&self.routes.read())
                .map(|replicas| replicas.pick(failed, target.split()))
                .unwrap_or_default();
            let mut is_waking = sleeper.map(|sleeper| sleeper.wake(self.cluster)).is_some();
            if lease.is_none()
                && failed.is_empty()
                && matches!(target, Target::App(route) if route.app.starts_on_request)
            {
                is_waking = true;
                URGENT.notify_one();
            }
            let patience = match lease {
                Some(lease) => return Ok(lease),
                None if is_waking => HOLD,
                None if failed.is_empty() && target.is_starting() => NEWS,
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

fn is_its_fault(result: &Result<Response<Incoming>, Miss>) -> bool {
    match result {
        Ok(response) => response.status().is_server_error(),
        Err(Miss::Abandoned | Miss::Broken { was_reused: true }) => false,
        Err(Miss::Unsent(_) | Miss::Broken { .. } | Miss::Late) => true,
    }
}

async fn attempt(
    lease: &mut Lease,
    head: &Parts,
    mut body: Option<Incoming>,
    is_http2: bool,
    limit: Duration,
) -> Result<Response<Incoming>, Miss> {
    let backend = lease.backend.clone();
    // A connection that is found closed before it has taken the request costs only the making of another.
    loop {
        let Some((connection, was_reused)) = lease.connection(is_http2).await else {
            return Err(Miss::Unsent(body));
        };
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
            answer = connection.send(request) => match answer {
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
