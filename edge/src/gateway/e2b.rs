//! Tells the requests of E2B's clients from the rest, and hands them to `hearth_e2b`.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use axum::response::IntoResponse;
use hearth_client::Client;
use hearth_e2b::{DAEMON_PORT, E2b, Failure, INTERPRETER_PORT, Origin, PATH_PREFIX, Signature};
use hearth_types::Site;
use http::request::Parts;
use http::uri::Authority;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::body::{Body, UPLOAD_PATIENCE};
use super::exposed::{Exposed, Port};
use super::routes::Routes;

/// How long a command's stream waits for Hearth to come back.
const PATIENCE: Duration = Duration::from_secs(600);

pub enum Call {
    /// For the REST API, which lies under this path.
    Control(&'static str),
    /// For a port of the sandbox with this ID.
    Sandbox(String, u16),
    /// A signed URL that is of no sandbox.
    Stray,
}

impl Call {
    pub fn of(head: &Parts, host: &str, routes: &Routes) -> Option<Self> {
        let is_api = routes.is_api(host);
        if let Some((port, id)) = routes.site.split_flat(host) {
            return hearth_types::site::looks_signed(id).then(|| Self::Sandbox(id.into(), port));
        }
        if !is_api && !routes.is_unnamed(host) {
            return None;
        }
        if head.uri.path().strip_prefix(PATH_PREFIX).is_some_and(|rest| rest.starts_with('/')) {
            return Some(Self::Control(PATH_PREFIX));
        }
        let text = |name: &str| head.headers.get(name)?.to_str().ok();
        if let Some(id) = text("e2b-sandbox-id") {
            let port = text("e2b-sandbox-port").and_then(|port| port.parse().ok());
            return Some(Self::Sandbox(id.into(), port.unwrap_or(DAEMON_PORT)));
        }
        // Under an address with no name, only its signature tells whose file it is.
        let Some(signature) = Signature::of(&head.method, &head.uri) else {
            return is_api.then_some(Self::Control(""));
        };
        let is_signer = |machine: &Exposed| {
            machine.gate.known_keys().is_some_and(|keys| signature.is_by(&keys.access_token))
        };
        match routes.ports.machines().find(|machine| is_signer(machine)) {
            Some(machine) => Some(Self::Sandbox(machine.entry.flat_id.clone(), DAEMON_PORT)),
            None => routes.ingress_backend(host, head.uri.path()).is_none().then_some(Self::Stray),
        }
    }
}

pub struct Translator {
    cluster: Client,
    site: Site,
    scratch: PathBuf,
    /// Made at the first call, so that it costs nothing where it is not used.
    api: OnceLock<E2b>,
}

impl Translator {
    pub fn new(cluster: Client, site: Site, scratch: PathBuf) -> Self {
        Self { cluster: cluster.with_patience(PATIENCE), site, scratch, api: OnceLock::new() }
    }

    fn api(&self) -> &E2b {
        self.api.get_or_init(|| E2b::new(self.cluster.clone(), self.site.clone(), self.scratch.clone()))
    }

    pub async fn control(
        &self,
        mut head: Parts,
        body: Incoming,
        authority: &Authority,
        prefix: &str,
        has_tls: bool,
    ) -> Response<Body> {
        let scheme = if has_tls { "https" } else { "http" };
        let origin = Origin { url: format!("{scheme}://{authority}{prefix}"), port: authority.port_u16() };
        let target = head.uri.to_string();
        head.uri = target.strip_prefix(prefix).unwrap_or(&target).parse().unwrap_or_default();
        self.api().control(request(head, body), origin).await.map(Body::from)
    }

    pub async fn daemon(
        &self,
        head: Parts,
        body: Incoming,
        machine: &Exposed,
        token: &str,
    ) -> Response<Body> {
        let id = &machine.entry.id;
        self.api().daemon(request(head, body), &id.namespace, &id.name, token).await.map(Body::from)
    }
}

fn request(head: Parts, body: Incoming) -> axum::extract::Request {
    Request::from_parts(head, axum::body::Body::new(Body::of_client(body, UPLOAD_PATIENCE).0))
}

pub fn failure(failure: Failure) -> Response<Body> {
    failure.into_response().map(Body::from)
}

/// Whether the request is for the interpreter, and shows the access token. To run code it must, even if the sandbox is public.
pub fn admit_to_interpreter(head: &mut Parts, port: &Port, token: &str) -> Result<bool, Failure> {
    if port.number != INTERPRETER_PORT {
        return Ok(false);
    }
    if hearth_e2b::has_access_token(&head.headers, token) {
        head.headers.remove("x-access-token");
        head.headers.remove("e2b-traffic-access-token");
        return Ok(true);
    }
    // The SDKs send no access token for these.
    match head.uri.path().split('/').nth(1) {
        Some("contexts" | "health") if !super::headers::has_dot_segment(head.uri.path()) => Ok(false),
        _ => Err(Failure::new(StatusCode::UNAUTHORIZED, "this needs the sandbox's access token")),
    }
}
