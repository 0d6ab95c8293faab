//! The daemon's HTTP API. One list of routes builds both the router and `/v1/schema`.

use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use futures::stream;
use http::{HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::{Daemon, supervisor};
use crate::log;
use crate::protocol::{Bootstrap, LogQuery, MainState, MainStatus, Refusal, STATE_PATH, VERSION_HEADER};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BOOTSTRAP_BYTES: usize = 64 << 20;

type Shared = State<Arc<Daemon>>;
type Answer<T> = Result<T, (StatusCode, Json<Refusal>)>;

struct Route {
    method: &'static str,
    path: &'static str,
    is_guarded: bool,
    handler: MethodRouter<Arc<Daemon>>,
}

fn routes() -> Vec<Route> {
    let open = |method, path, handler| Route { method, path, is_guarded: false, handler };
    let guarded = |method, path, handler| Route { method, path, is_guarded: true, handler };
    vec![
        open("GET", "/v1/health", get(health)),
        open("GET", "/v1/schema", get(schema)),
        open("POST", "/v1/bootstrap", post(bootstrap).layer(DefaultBodyLimit::max(BOOTSTRAP_BYTES))),
        guarded("GET", "/v1/main", get(main)),
        guarded("GET", "/v1/main/log", get(main_log)),
        guarded("POST", "/v1/main/stop", post(main_stop)),
    ]
}

pub fn router(daemon: Arc<Daemon>) -> Router {
    let add = |router: Router<Arc<Daemon>>, Route { path, is_guarded, handler, .. }| match is_guarded {
        true => {
            router.route(path, handler.route_layer(middleware::from_fn_with_state(daemon.clone(), guard)))
        }
        false => router.route(path, handler),
    };
    let stamp = async |mut response: Response| {
        response.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
        response
    };
    routes().into_iter().fold(Router::new(), add).layer(middleware::map_response(stamp)).with_state(daemon)
}

fn refuse(status: StatusCode, error: &str, detail: impl ToString) -> (StatusCode, Json<Refusal>) {
    (status, Json(Refusal { error: error.into(), detail: detail.to_string() }))
}

fn malformed(detail: impl ToString) -> (StatusCode, Json<Refusal>) {
    refuse(StatusCode::BAD_REQUEST, "malformed_request", detail)
}

fn same_token(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}

async fn guard(State(daemon): Shared, request: Request, next: Next) -> Answer<Response> {
    let token = daemon.token.get();
    let token = token.ok_or_else(|| {
        refuse(StatusCode::SERVICE_UNAVAILABLE, "not_bootstrapped", "the machine is starting")
    })?;
    let shown = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if !shown.is_some_and(|shown| same_token(shown, token)) {
        return Err(refuse(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "the bearer token is not this machine's",
        ));
    }
    Ok(next.run(request).await)
}

async fn health(State(daemon): Shared) -> Json<Value> {
    Json(json!({"version": VERSION, "bootstrapped": daemon.token.get().is_some()}))
}

async fn schema() -> Json<Value> {
    let describe =
        |route: &Route| json!({"method": route.method, "path": route.path, "guarded": route.is_guarded});
    Json(json!({"routes": routes().iter().map(describe).collect::<Vec<_>>()}))
}

async fn bootstrap(
    State(daemon): Shared,
    body: Result<Json<Bootstrap>, JsonRejection>,
) -> Answer<Json<Value>> {
    let Json(bootstrap) = body.map_err(malformed)?;
    if daemon.token.set(bootstrap.token.clone()).is_ok() {
        tokio::spawn(supervisor::run(daemon, bootstrap));
    } else if !daemon.token.get().is_some_and(|token| same_token(token, &bootstrap.token)) {
        return Err(refuse(StatusCode::CONFLICT, "already_bootstrapped", "the machine has another token"));
    }
    Ok(Json(json!({"bootstrapped": true})))
}

#[derive(Deserialize)]
struct MainQuery {
    after: Option<u64>,
}

async fn main(
    State(daemon): Shared,
    query: Result<Query<MainQuery>, QueryRejection>,
) -> Answer<Json<MainStatus>> {
    let after = query.map_err(malformed)?.after;
    let _ = daemon.main.subscribe().wait_for(|main| after.is_none_or(|after| main.version > after)).await;
    Ok(Json(daemon.main.borrow().clone()))
}

async fn main_stop(State(daemon): Shared) -> Json<MainStatus> {
    daemon.stop().await;
    Json(daemon.main.borrow().clone())
}

async fn main_log(State(daemon): Shared, query: Result<Query<LogQuery>, QueryRejection>) -> Answer<Response> {
    let Query(query) = query.map_err(malformed)?;
    let reader = log::Reader::open(Path::new(STATE_PATH), query);
    let reader =
        reader.map_err(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, "log_unreadable", error))?;
    let sources = (reader, daemon.log_grew.subscribe(), daemon.main.subscribe());
    let chunks = stream::try_unfold(sources, move |(mut reader, mut grew, mut main)| async move {
        loop {
            let text = reader.read()?;
            if !text.is_empty() {
                return Ok(Some((text, (reader, grew, main))));
            }
            // The supervisor has recorded all output before it says that the command has ended.
            if !query.follow || main.borrow_and_update().state == MainState::Ended {
                return std::io::Result::Ok(None);
            }
            tokio::select! {
                _ = grew.changed() => {}
                _ = main.changed() => {}
            }
        }
    });
    Ok(([(header::CONTENT_TYPE, "text/plain")], Body::from_stream(chunks)).into_response())
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::*;

    async fn status(daemon: &Arc<Daemon>, method: &str, path: &str, token: &str, body: Value) -> u16 {
        let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
        let request =
            request.header("authorization", format!("Bearer {token}")).body(body.to_string()).unwrap();
        let response = router(daemon.clone()).oneshot(request).await.unwrap();
        assert_eq!(response.headers()[VERSION_HEADER], VERSION);
        response.status().as_u16()
    }

    #[tokio::test]
    async fn guarded_routes_need_a_bootstrap_and_then_its_token() {
        let daemon = Arc::new(Daemon::default());
        let guarded = || routes().into_iter().filter(|route| route.is_guarded);
        for route in guarded() {
            assert_eq!(status(&daemon, route.method, route.path, "first", json!({})).await, 503);
        }
        daemon.token.set("first".into()).unwrap();
        for route in guarded() {
            assert_eq!(status(&daemon, route.method, route.path, "second", json!({})).await, 401);
        }
        assert_eq!(status(&daemon, "GET", "/v1/main", "first", json!({})).await, 200);
        assert_eq!(status(&daemon, "GET", "/v1/main?after=x", "first", json!({})).await, 400);
    }

    #[tokio::test]
    async fn the_first_token_wins() {
        let daemon = Arc::new(Daemon::default());
        daemon.token.set("first".into()).unwrap();
        let main = json!({"command": [], "cwd": "/", "user": "", "restart": "never", "restarts": 0, "stop_signal": "", "grace_ms": 0});
        for (token, expected) in [(json!("first"), 200), (json!("second"), 409), (json!(1), 400)] {
            let body = json!({"token": token, "hostname": "", "address": "10.0.0.2", "resolv_conf": "", "env": {}, "files": [], "main": main});
            assert_eq!(status(&daemon, "POST", "/v1/bootstrap", "", body).await, expected);
        }
    }
}
