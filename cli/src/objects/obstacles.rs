//! Says so when the cluster is what a command waits for: a request is slow, or is refused and tried again.
//!
//! It sits under every request of every command, so none of them has to do that for itself.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::{Body, Client};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use crate::output;

/// Longer than any pause between two attempts. A failure that is not repeated by then is not being waited out.
const RETRY_WINDOW: Duration = Duration::from_secs(4);
const MOST_REFUSAL_BYTES: usize = 1 << 20;

/// Requests that have failed in a row.
struct Trouble {
    notice: ProgressBar,
    expiry: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, Default)]
struct Obstacles(Arc<Mutex<Option<Trouble>>>);

/// A client that does what `client` does, and reports its waits.
pub fn reporting(client: Client, namespace: &str) -> Client {
    let obstacles = Obstacles::default();
    let call = move |request| obstacles.clone().call(client.clone(), request);
    Client::from_service(tower::service_fn(call), namespace)
}

impl Obstacles {
    async fn call(self, client: Client, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let slow = is_prompt(&request).then(|| output::notice(unanswered(request.uri().path())));
        let answer = client.call(request).await;
        drop(slow);
        let answer = answer
            .inspect_err(|error| self.note(format!("cannot reach the API server: {}", root_cause(error))))?;
        if answer.status().is_success() {
            *self.0.lock() = None;
            return Ok(answer);
        }
        let (head, body) = answer.into_parts();
        let body = Limited::new(body, MOST_REFUSAL_BYTES).collect().await?.to_bytes();
        // A refusal is in Kubernetes' form, or in the guest daemon's.
        let said: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_passing =
            [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT]
                .contains(&head.status);
        if is_passing || is_watch || said["error"] == "suspended" {
            let why = said["message"].as_str().or(said["detail"].as_str());
            self.note(why.map_or_else(|| format!("the API server answers {}", head.status), String::from));
        }
        Ok(Response::from_parts(head, Full::new(body).map_err(std::io::Error::other).boxed_unsync()))
    }

    fn note(&self, reason: String) {
        let mut current = self.0.lock();
        let trouble = match &mut *current {
            Some(trouble) => {
                trouble.notice.set_message(reason);
                trouble
            }
            // It says nothing until a second failure shows that the command is trying again.
            None => current.insert(Trouble { notice: output::notice(""), expiry: None }),
        };
        let obstacles = self.clone();
        trouble.expiry = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(RETRY_WINDOW).await;
            *obstacles.0.lock() = None;
        })));
    }
}

/// An upload takes as long as its data does, and a write to a command's input until that reads.
fn is_prompt(request: &Request<Body>) -> bool {
    let path = request.uri().path();
    let is_upload = request.method() == Method::PUT && (path.contains("/guest/") || path.contains("/blobs/"));
    !is_upload && !path.ends_with("/stdin")
}

fn unanswered(path: &str) -> String {
    if path.contains("/guest/") || path.ends_with("/wake") {
        return format!("no answer yet from {}, or from the API server on the way", subject(path));
    }
    format!("no answer yet from the API server for {}", subject(path))
}

/// `machines/box` for any path under that Machine.
fn subject(path: &str) -> String {
    match path.split_once("/namespaces/").and_then(|(_, rest)| rest.split_once('/')) {
        Some((_, object)) => Vec::from_iter(object.split('/').take(2)).join("/"),
        None => path.into(),
    }
}

fn root_cause(error: &BoxError) -> String {
    let mut cause: &dyn std::error::Error = &**error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
