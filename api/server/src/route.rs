//! The way of every request: read what it asks for, learn who asks, authorise, then answer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, header};

use crate::catalog::{Subresource, discovery, openapi};
use crate::error::{ApiError, Result};
use crate::request::{Call, Query, Verb};
use crate::{Api, auth, metrics, verbs, wire};

/// Until the response starts. A watch or a log may go on after that.
const DEADLINE: Duration = Duration::from_secs(30);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(12 * 3600);
const READINESS_DEADLINE: Duration = Duration::from_secs(2);

pub async fn handle(State(api): State<Arc<Api>>, request: Request) -> Response {
    let (head, mut body) = request.into_parts();
    let response = answer(&api, &head, &mut body).await.into_response();
    if !response.status().is_success() {
        wire::body::drain(body).await;
    }
    response
}

async fn answer(api: &Arc<Api>, head: &Parts, body: &mut Body) -> Result<Response> {
    let path = head.uri.path().trim_matches('/');
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let call = Call::parse(&head.method, path, &query);
    let identity = auth::authenticate(head, &api.admin_token)?;
    auth::authorise(&identity, path, call.as_ref().ok().and_then(Option::as_ref))?;

    let Some(call) = call? else { return plain_path(api, &head.method, path).await };
    let is_upload = call.verb == Verb::Update
        && matches!(call.subresource, Some(Subresource::Guest | Subresource::Data | Subresource::Blobs));
    let (started, deadline) = (Instant::now(), if is_upload { UPLOAD_DEADLINE } else { DEADLINE });
    let answer = tokio::time::timeout(deadline, verbs::dispatch(api, &call, &query, head, body)).await;
    let late = |_| {
        Err(ApiError::timeout(format_args!("no answer within {deadline:?}; a write may still take effect")))
    };
    let response = answer.unwrap_or_else(late).into_response();
    api.metrics.observe(&call, response.status(), started.elapsed());
    Ok(response)
}

/// Answers a path that names no resource.
async fn plain_path(api: &Api, method: &Method, path: &str) -> Result<Response> {
    let response = match path {
        "healthz" | "livez" => "ok\n".into_response(),
        "readyz" => readiness(api).await?.into_response(),
        "version" => Json(discovery::version()).into_response(),
        "metrics" => {
            ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], api.metrics.render(&api.cache.read())?)
                .into_response()
        }
        "openapi/v2" => [(header::CONTENT_TYPE, openapi::V2_CONTENT_TYPE)].into_response(),
        _ => Json(
            discovery::document(path).or_else(|| openapi::document(path)).ok_or_else(ApiError::no_route)?,
        )
        .into_response(),
    };
    if matches!(*method, Method::GET | Method::HEAD) { Ok(response) } else { Err(ApiError::wrong_method()) }
}

async fn readiness(api: &Api) -> Result<&'static str> {
    if !api.is_ready.load(Ordering::Relaxed) {
        return Err(ApiError::unavailable("Hearth is still starting"));
    }
    // Anyone may ask, so the store's own error, which names its address, stays in the log.
    match tokio::time::timeout(READINESS_DEADLINE, api.cache.catch_up()).await {
        Ok(Ok(())) => Ok("ok\n"),
        Ok(Err(_)) | Err(_) => Err(ApiError::unavailable("the store does not answer")),
    }
}
