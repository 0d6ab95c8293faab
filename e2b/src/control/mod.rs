//! E2B's REST API.

mod builds;
mod caller;
mod catalog;
mod create;
mod lifecycle;
mod listing;
mod network;
mod page;
mod sandbox;
mod secrets;
mod snapshots;
mod steps;
mod templates;
mod tickets;
mod volume_files;
mod volumes;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post, put};
use tower_http::cors::CorsLayer;

pub use self::caller::{Origin, Shared};
use crate::failure::Failure;

pub fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/sandboxes", get(listing::running).post(create::create))
        .route("/v2/sandboxes", get(listing::all).post(create::create))
        .route("/sandboxes/metrics", get(listing::latest_metrics))
        .route("/sandboxes/{id}", get(listing::one).delete(lifecycle::kill))
        .route("/sandboxes/{id}/metrics", get(listing::metrics))
        .route("/sandboxes/{id}/logs", get(listing::logs))
        .route("/v2/sandboxes/{id}/logs", get(listing::logs))
        .route("/sandboxes/{id}/timeout", post(lifecycle::set_timeout))
        .route("/sandboxes/{id}/refreshes", post(lifecycle::refresh))
        .route("/sandboxes/{id}/pause", post(lifecycle::pause))
        .route("/sandboxes/{id}/paused-retention", put(lifecycle::set_retention))
        .route("/sandboxes/{id}/resume", post(lifecycle::connect))
        .route("/sandboxes/{id}/connect", post(lifecycle::connect))
        .route("/v2/sandboxes/{id}/connect", post(lifecycle::connect))
        .route("/sandboxes/{id}/network", put(network::update))
        .route("/sandboxes/{id}/fork", post(snapshots::fork))
        .route("/sandboxes/{id}/snapshots", post(snapshots::create))
        .route("/snapshots", get(snapshots::list))
        .route("/templates", get(templates::list))
        .route("/v2/templates", get(templates::list))
        .route("/v3/templates", post(builds::register))
        .route("/templates/tags", post(templates::assign_tags).delete(templates::remove_tags))
        .route("/templates/aliases/{name}", get(templates::alias))
        .route("/templates/{id}", get(templates::one).delete(templates::delete).patch(templates::publish))
        .route("/v2/templates/{id}", get(templates::one).patch(templates::publish))
        .route("/templates/{id}/tags", get(templates::tags))
        .route("/templates/{id}/builds", get(templates::builds))
        .route("/templates/{id}/files/{hash}", get(builds::upload_link))
        .route("/templates/{id}/files/{hash}/{ticket}", put(builds::upload))
        .route("/v2/templates/{id}/builds/{build}", post(builds::start))
        .route("/templates/{id}/builds/{build}/status", get(builds::status))
        .route("/templates/{id}/builds/{build}/logs", get(builds::logs))
        .route("/secrets", get(secrets::list).post(secrets::create))
        .route("/secrets/{id}", get(secrets::one).post(secrets::update).delete(secrets::delete))
        .route("/volumes", get(volumes::list).post(volumes::create))
        .route("/volumes/{id}", get(volumes::one).delete(volumes::delete))
        .route(
            "/volumecontent/{id}/path",
            get(volume_files::stat).patch(volume_files::change).delete(volume_files::remove),
        )
        .route("/volumecontent/{id}/dir", get(volume_files::list).post(volume_files::make_folder))
        .route("/volumecontent/{id}/file", get(volume_files::read).put(volume_files::write))
        .fallback(async || Failure::not_found("Hearth has no such route of E2B's API"))
        .layer(CorsLayer::permissive())
        .with_state(shared)
}
