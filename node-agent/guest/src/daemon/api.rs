//! The daemon's HTTP API. One list of routes builds both the router and `/v1/schema`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, post, put};
use axum::{Json, Router};
use futures::stream;
use hearth_sandbox::Health;
use hearth_sandbox::pipe::Lingering;
use http::{HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::refusal::{Answer, Refused};
use super::{Daemon, Shared, authority, exec, files, processes, relay, supervisor, usage, vm};
use crate::log;
use crate::protocol::{Bootstrap, LogQuery, MainState, MainStatus, STATE_PATH, SegmentQuery, VERSION_HEADER};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BOOTSTRAP_BYTES: usize = 64 << 20;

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
        guarded("POST", "/v1/freeze", post(vm::freeze)),
        guarded("POST", "/v1/renew", post(vm::renew).layer(DefaultBodyLimit::max(BOOTSTRAP_BYTES))),
        guarded("GET", "/v1/main", get(main)),
        guarded("GET", "/v1/main/segment", get(main_segment)),
        guarded("GET", "/v1/main/changes", get(vm::changes)),
        guarded("GET", "/v1/main/log", get(main_log)),
        guarded("POST", "/v1/main/stop", post(main_stop)),
        guarded("GET", "/v1/exec", get(exec::api::list)),
        guarded("POST", "/v1/exec/start", post(exec::api::start)),
        guarded("GET", "/v1/exec/{id}", get(exec::api::poll)),
        guarded("GET", "/v1/exec/{id}/stream", get(exec::api::stream)),
        guarded("POST", "/v1/exec/{id}/stdin", post(exec::api::stdin)),
        guarded("POST", "/v1/exec/{id}/ack", post(exec::api::ack)),
        guarded("POST", "/v1/exec/{id}/kill", post(exec::api::kill)),
        guarded("POST", "/v1/exec/{id}/signal", post(exec::api::send_signal)),
        guarded("POST", "/v1/exec/{id}/resize", post(exec::api::resize)),
        guarded("GET", "/v1/fs/file", get(files::transfer::get_file)),
        guarded("PUT", "/v1/fs/file", put(files::transfer::put_file)),
        guarded("DELETE", "/v1/fs/file", delete(files::entries::remove)),
        guarded("GET", "/v1/fs/tar", get(files::transfer::get_tar)),
        guarded("PUT", "/v1/fs/tar", put(files::transfer::put_tar)),
        guarded("GET", "/v1/fs/stat", get(files::entries::stat)),
        guarded("GET", "/v1/fs/list", get(files::entries::list)),
        guarded("POST", "/v1/fs/folder", post(files::entries::make_folder)),
        guarded("POST", "/v1/fs/move", post(files::entries::rename)),
        guarded("PUT", "/v1/fs/stat", put(files::entries::change)),
        guarded("POST", "/v1/fs/watch", post(files::watch::create)),
        guarded("GET", "/v1/fs/watch/{id}", get(files::watch::read)),
        guarded("DELETE", "/v1/fs/watch/{id}", delete(files::watch::remove)),
        guarded("GET", "/v1/processes", get(processes::list)),
        guarded("POST", "/v1/processes/{id}/signal", post(processes::send_signal)),
        guarded("GET", "/v1/ports", get(processes::ports)),
        guarded("GET", "/v1/usage", get(usage::samples)),
        guarded("PUT", "/v1/authority", put(authority::trust)),
        guarded("POST", "/v1/tcp", post(relay::open)),
        guarded("PUT", "/v1/pod", put(vm::pod::prepare)),
        guarded(
            "PUT",
            "/v1/pod/volumes/{id}",
            put(vm::pod::project).layer(DefaultBodyLimit::max(BOOTSTRAP_BYTES)),
        ),
        guarded("PUT", "/v1/pod/containers/{id}", put(vm::pod::launch)),
        guarded("DELETE", "/v1/pod/containers/{id}", delete(vm::pod::remove)),
        guarded("POST", "/v1/pod/containers/{id}/connection", post(vm::pod::connect)),
        guarded("GET", "/v1/pod/containers/{id}/usage", get(vm::pod::usage)),
    ]
}

pub fn router(daemon: Arc<Daemon>) -> Router {
    let add = |router: Router<Arc<Daemon>>, Route { path, is_guarded, handler, .. }| {
        if is_guarded {
            router.route(path, handler.route_layer(middleware::from_fn_with_state(daemon.clone(), guard)))
        } else {
            router.route(path, handler)
        }
    };
    let stamp = async |mut response: Response| {
        response.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
        response
    };
    let linger = async |request: Request| request.map(|body| Body::new(Lingering::new(body)));
    let unknown = async || {
        Refused::new(StatusCode::NOT_FOUND, "unknown_route", "there is no such route; see /v1/schema")
    };
    let wrong_method = async || {
        Refused::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "wrong_method",
            "that route takes another method; see /v1/schema",
        )
    };
    let router = routes()
        .into_iter()
        .fold(Router::new(), add)
        .fallback(unknown)
        .method_not_allowed_fallback(wrong_method);
    router.layer(middleware::map_request(linger)).layer(middleware::map_response(stamp)).with_state(daemon)
}

fn same_token(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}

async fn guard(State(daemon): Shared, request: Request, next: Next) -> Answer<Response> {
    let bootstrap = daemon.bootstrap()?;
    let shown = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if !shown.is_some_and(|shown| same_token(shown, &bootstrap.token)) {
        return Err(Refused::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "the bearer token is not this machine's",
        ));
    }
    Ok(next.run(request).await)
}

async fn health(State(daemon): Shared) -> Json<Health> {
    let idle = daemon.idle_for();
    let failed_steps = Vec::from_iter(daemon.failed_steps.lock().clone());
    Json(Health {
        version: VERSION.into(),
        bootstrapped: daemon.bootstrap().is_ok(),
        identity_degraded: !failed_steps.is_empty(),
        identity_repaired: daemon.is_fork.load(Relaxed),
        failed_steps,
        disk: files::disk(),
        busy: idle.is_none(),
        execs: daemon.execs.count(),
        idle_ms: idle.unwrap_or_default().as_millis() as u64,
    })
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
    let Json(message) = body?;
    match daemon.bootstrap() {
        Err(_) => {
            if let Some(vm) = &message.vm {
                vm::take_up(&daemon, &message, vm).unwrap_or_else(|error| vm::give_up(&error));
            }
            if message.main.is_sandbox {
                super::signals::become_deaf();
            }
            if message.keeps_usage {
                tokio::spawn(usage::keep_history(daemon.clone()));
            }
            daemon.bootstrap.send_replace(Some(Arc::new(message)));
            tokio::spawn(supervisor::run(daemon));
        }
        Ok(first) if same_token(&message.token, &first.token) => {}
        Ok(_) => {
            return Err(Refused::new(
                StatusCode::CONFLICT,
                "already_bootstrapped",
                "the machine has another token",
            ));
        }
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
    let after = query?.after;
    let _ = daemon.main.subscribe().wait_for(|main| after.is_none_or(|after| main.version > after)).await;
    Ok(Json(daemon.main.borrow().clone()))
}

async fn main_stop(State(daemon): Shared) -> Json<MainStatus> {
    daemon.stop().await;
    Json(daemon.main.borrow().clone())
}

fn unreadable(error: std::io::Error) -> Refused {
    Refused::new(StatusCode::INTERNAL_SERVER_ERROR, "log_unreadable", error)
}

async fn main_segment(
    State(daemon): Shared,
    query: Result<Query<SegmentQuery>, QueryRejection>,
) -> Answer<Vec<u8>> {
    let Query(after) = query?;
    let mut grew = daemon.log_grew.subscribe();
    let next = || log::mirror::next_piece(Path::new(STATE_PATH), after).map_err(unreadable);
    let piece = next()?;
    if piece.is_empty()
        && after.wait_ms > 0
        && tokio::time::timeout(Duration::from_millis(after.wait_ms), grew.changed()).await.is_ok()
    {
        return next();
    }
    Ok(piece)
}

async fn main_log(State(daemon): Shared, query: Result<Query<LogQuery>, QueryRejection>) -> Answer<Response> {
    let Query(query) = query?;
    let reader = log::open(Path::new(STATE_PATH), query).map_err(unreadable)?;
    let sources = (reader, daemon.log_grew.subscribe(), daemon.main.subscribe());
    let chunks = stream::try_unfold(sources, move |(mut reader, mut grew, mut main)| async move {
        loop {
            let mut text = reader.read()?;
            if text.is_empty() {
                text = reader.flush();
            }
            if !text.is_empty() {
                return Ok(Some((text, (reader, grew, main))));
            }
            // The supervisor has recorded all output before it says that the command has ended.
            if !query.follow || query.previous || main.borrow_and_update().state == MainState::Ended {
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
        let request = Request::builder()
            .method(method)
            .uri(path.replace("{id}", "a"))
            .header("content-type", "application/json");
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
        daemon
            .bootstrap
            .send_replace(Some(Arc::new(serde_json::from_value(message("first".into())).unwrap())));
        for route in guarded() {
            assert_eq!(status(&daemon, route.method, route.path, "second", json!({})).await, 401);
        }
        assert_eq!(status(&daemon, "GET", "/v1/main", "first", json!({})).await, 200);
        assert_eq!(status(&daemon, "GET", "/v1/main?after=x", "first", json!({})).await, 400);
    }

    #[tokio::test]
    async fn the_first_token_wins() {
        let daemon = Arc::new(Daemon::default());
        daemon
            .bootstrap
            .send_replace(Some(Arc::new(serde_json::from_value(message("first".into())).unwrap())));
        for (token, expected) in [(json!("first"), 200), (json!("second"), 409), (json!(1), 400)] {
            assert_eq!(status(&daemon, "POST", "/v1/bootstrap", "", message(token)).await, expected);
        }
    }

    fn message(token: Value) -> Value {
        let main = json!({"command": [], "cwd": "/", "user": "", "restart": "never", "restarts": 0, "stop_signal": "", "grace_ms": 0});
        json!({"token": token, "hostname": "", "address": "10.0.0.2", "resolv_conf": "", "env": {}, "files": [], "main": main})
    }
}
