//! What E2B's daemon serves in each of its sandboxes. Here it is translated outside the guest, since a saved guest keeps its old
//! daemon.

pub mod access;
mod connect;
mod entries;
mod processes;
mod transfer;
mod watches;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_client::guest::Guest;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tower_http::cors::CorsLayer;
use tower_http::decompression::RequestDecompressionLayer;

use crate::failure::{Failure, Result};

/// The sandbox that a request is for.
#[derive(Clone)]
pub struct Sandbox {
    pub guest: Guest,
    pub id: String,
    pub token: String,
}

pub fn router() -> Router {
    let calls = Router::new()
        .route("/process.Process/List", post(processes::list))
        .route("/process.Process/Start", post(processes::start))
        .route("/process.Process/Connect", post(processes::attach))
        .route("/process.Process/Update", post(processes::update))
        .route("/process.Process/SendInput", post(processes::send_input))
        .route("/process.Process/StreamInput", post(processes::stream_input))
        .route("/process.Process/CloseStdin", post(processes::close_input))
        .route("/process.Process/SendSignal", post(processes::send_signal))
        .route("/filesystem.Filesystem/Stat", post(entries::stat))
        .route("/filesystem.Filesystem/ListDir", post(entries::list))
        .route("/filesystem.Filesystem/MakeDir", post(entries::make_folder))
        .route("/filesystem.Filesystem/Move", post(entries::rename))
        .route("/filesystem.Filesystem/Remove", post(entries::remove))
        .route("/filesystem.Filesystem/WatchDir", post(watches::stream))
        .route("/filesystem.Filesystem/CreateWatcher", post(watches::create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watches::read))
        .route("/filesystem.Filesystem/RemoveWatcher", post(watches::remove))
        .route("/files", get(transfer::download).post(transfer::upload));
    calls
        .layer(RequestDecompressionLayer::new())
        .layer(DefaultBodyLimit::max(connect::MESSAGE_BYTES))
        .layer(middleware::from_fn(access::require))
        .route("/health", get(health))
        .fallback(async || Failure::not_found("the sandbox's daemon has no such route"))
        .layer(middleware::map_response(defuse))
        .layer(CorsLayer::permissive())
        .with_state(Arc::new(processes::Writers::default()))
}

/// A file is the sandbox's to choose, and may be served under a name that others share.
async fn defuse(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    response
}

async fn health(Extension(sandbox): Extension<Sandbox>) -> Result<StatusCode> {
    match sandbox.guest.wake().await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(error) if error.code() == "not_found" => Err(Failure::sandbox_gone()),
        Err(error) => Err(error.into()),
    }
}

/// A call names its user as if it signed in, with no password.
fn user_of(headers: &HeaderMap) -> Option<String> {
    let encoded = headers.get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let login = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(login.split(':').next()?.to_owned()).filter(|user| !user.is_empty())
}

/// An empty path stands for the user's home.
fn path_or_home(path: &str) -> &str {
    if path.is_empty() { "~" } else { path }
}
