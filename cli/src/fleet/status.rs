//! `/healthz`, `/readyz` and `/metrics` of a process that has no API server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::routing::get;
use hearth_server::{METRICS_CONTENT_TYPE, SharedMetrics};
use http::{StatusCode, header};
use tokio::net::TcpListener;

/// It returns only with an error.
pub async fn serve(
    listener: TcpListener,
    metrics: SharedMetrics,
    is_ready: Arc<AtomicBool>,
) -> anyhow::Error {
    let ready = async move || {
        if is_ready.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
        }
    };
    let scrape = async move || {
        let mut text = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut text, &metrics.lock());
        encoded
            .map(|()| ([(header::CONTENT_TYPE, METRICS_CONTENT_TYPE)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    anyhow::anyhow!("the status listener ended: {:?}", axum::serve(listener, router).await)
}
