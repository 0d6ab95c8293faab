//! Serves sandboxes to clients of the Model Context Protocol. It is a client of Hearth's API, and keeps no state.
//!
//! A model reaches only the Machines and Snapshots that were made through it, whatever else its user may.

mod commands;
mod excerpt;
mod files;
mod sandboxes;
mod tools;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use rmcp::ServiceExt;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

pub use self::sandboxes::Sandboxes;
use self::tools::Tools;

pub const PATH: &str = "/mcp";

/// Returns when the client closes our input.
pub async fn serve_stdio(sandboxes: Sandboxes) -> Result<()> {
    Tools(Arc::new(sandboxes)).serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

/// For the clients that show `token`.
pub async fn serve_http(sandboxes: Sandboxes, listener: TcpListener, token: &str) -> Result<()> {
    let tools = Tools(Arc::new(sandboxes));
    // The token keeps out a page that has had its name pointed here, and so any name may be used.
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(tools.clone()),
        Arc::new(LocalSessionManager::default()),
        config,
    );
    let credentials: Arc<str> = format!("Bearer {token}").into();
    let router =
        Router::new().nest_service(PATH, service).layer(middleware::from_fn_with_state(credentials, admit));
    Ok(axum::serve(listener, router).await?)
}

async fn admit(State(credentials): State<Arc<str>>, request: Request, next: Next) -> Response {
    let shown = request.headers().get(header::AUTHORIZATION);
    if shown.is_some_and(|shown| shown.as_bytes().ct_eq(credentials.as_bytes()).into()) {
        return next.run(request).await;
    }
    let why = "This needs the header `Authorization: Bearer TOKEN`, with the token of `hearth mcp`.\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
}
