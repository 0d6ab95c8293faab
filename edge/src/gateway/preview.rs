//! Serves a Machine's exposed ports. Requests go through its daemon, so a server on localhost works, an idle
//! Machine wakes, and an open request keeps it awake.

use std::time::Duration;

use hearth_agent::ports::{Connection, Unreached};
use hearth_client::{Client, Error};
use hearth_e2b::{DAEMON_PORT, Failure};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::client::conn::http1::Builder;
use hyper::upgrade::OnUpgrade;
use tokio_util::task::TaskTracker;

use super::answers::{abandoned, hand_back, page};
use super::body::{Body, UPLOAD_PATIENCE};
use super::e2b::{self, Translator};
use super::exposed::Port;
use super::siblings;
use super::token::Visit;
use super::upstream::Sender;
use crate::relay::{Relay, Target};

/// How long a request waits for a Machine that is starting.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Previews<'a> {
    pub cluster: &'a Client,
    pub relay: &'a Relay,
    pub e2b: &'a Translator,
    pub open: &'a TaskTracker,
}

impl Previews<'_> {
    /// `head` has been prepared for the next hop.
    pub async fn answer(&self, port: &Port, head: Parts, body: Incoming, visit: &Visit) -> Response<Body> {
        let needs_token = port.machine.entry.needs_token;
        let origin =
            head.headers.get(header::ORIGIN).filter(|_| visit.is_from_sibling && needs_token).cloned();
        let mut answer = match origin.as_ref().and_then(|_| siblings::preflight(&head)) {
            Some(answer) => answer,
            None => self.admit(port, head, body, visit).await,
        };
        if let Some(origin) = origin {
            siblings::allow(answer.headers_mut(), origin);
        }
        answer
    }

    async fn admit(&self, port: &Port, mut head: Parts, body: Incoming, visit: &Visit) -> Response<Body> {
        let machine = &port.machine;
        let mut needs_token = machine.entry.needs_token;
        if machine.speaks_e2b() {
            let Some(keys) = machine.gate.keys(self.cluster).await else {
                return e2b::failure(Failure::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the token cannot be checked now",
                ));
            };
            if port.number == DAEMON_PORT {
                return self.e2b.daemon(head, body, machine, &keys.access_token).await;
            }
            match e2b::admit_to_interpreter(&mut head, port, &keys.access_token) {
                Ok(is_admitted) => needs_token &= !is_admitted,
                Err(failure) => return e2b::failure(failure),
            }
        }
        if needs_token && let Some(mut answer) = machine.gate.stop(&mut head, visit, self.cluster).await {
            if machine.speaks_e2b() && answer.status() == StatusCode::UNAUTHORIZED {
                *answer.status_mut() = StatusCode::FORBIDDEN;
            }
            return answer;
        }
        self.pass(port, head, body).await
    }

    /// It waits as long as the client does, since the server may be stopped in a debugger.
    async fn pass(&self, port: &Port, mut head: Parts, body: Incoming) -> Response<Body> {
        let connection = match self.connect(port).await {
            Ok(connection) => connection,
            Err(error) => return unreached(port, error),
        };
        let host = port.machine.entry.exposure.as_ref().and_then(|exposure| exposure.host_header.as_ref());
        let host = host.map(|host| host.replace("${PORT}", &port.number.to_string()));
        if let Some(Ok(host)) = host.map(HeaderValue::try_from) {
            head.headers.insert(header::HOST, host);
        }
        let client_side = head.extensions.remove::<OnUpgrade>();
        let (body, mut given_up) = Body::of_client(body, UPLOAD_PATIENCE);
        let exchange = async {
            let mut sender = Sender::open_http1(connection, Builder::new().title_case_headers(true)).await?;
            sender.send(Request::from_parts(head, body)).await.map_err(|error| error.into_error())
        };
        match exchange.await {
            Ok(response) => hand_back(response, client_side, self.open.token()),
            Err(_) if given_up.try_recv().is_ok() => abandoned(),
            Err(_) => page(StatusCode::BAD_GATEWAY, &format!("Port {} gave no HTTP answer.", port.number)),
        }
    }

    /// Straight to the Machine's host. Only if that fails is the API server asked, which waits for a Machine that is starting, and
    /// otherwise knows why it cannot be reached.
    async fn connect(&self, port: &Port) -> Result<Box<dyn Connection>, Error> {
        let machine = &port.machine.entry;
        if let Some(address) = machine.address {
            let key = port.machine.gate.known_keys().map(|keys| keys.relay_key.clone()).unwrap_or_default();
            let target = Target { uid: machine.id.uid.clone(), address, port: port.number, key };
            match self.relay.connect(&target).await {
                Ok(connection) => return Ok(connection),
                Err(Unreached::Refused(status, refusal)) => return Err(Error::Refused { status, refusal }),
                Err(Unreached::Absent) => {}
            }
        }
        let guest = self.cluster.guest(&machine.id.namespace, &machine.id.name);
        Ok(Box::new(guest.connect(port.number).await?))
    }
}

fn unreached(port: &Port, error: Error) -> Response<Body> {
    if port.machine.speaks_e2b() {
        return e2b::failure(Failure::of_port(port.number, error).about_sandbox(&port.machine.entry.flat_id));
    }
    match error {
        Error::Refused { status, refusal } => page(
            StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
            &format!("{}: {}", refusal.error, refusal.detail),
        ),
        error => page(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
    }
}
