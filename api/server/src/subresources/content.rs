//! The subresource `blobs/DIGEST` of an Image or a Snapshot. Blobs belong to the namespace, and the object need not exist.

use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use hearth_types::{Digest, limits};
use http::request::Parts;
use http::{Method, StatusCode, header};

use crate::api::Api;
use crate::blobs::{self, Space};
use crate::error::{ApiError, Result};
use crate::request::Call;
use crate::verb::Verb;

pub async fn transfer(api: &Api, call: &Call, head: &Parts, body: &mut Body) -> Result<Response> {
    let digest: Digest = call.tail.parse().map_err(ApiError::bad_request)?;
    api.cache.catch_up().await?;
    let space = Space::of(&api.cache.read(), &call.namespace)?;
    if call.verb == Verb::Update {
        if body.size_hint().lower() > limits::BLOB_BYTES {
            return Err(blobs::too_large());
        }
        api.blobs.put(&space.content(&digest), body, Some(&digest)).await?;
    }
    if !api.blobs.claim(&space, &digest).await? {
        let message = format!("the namespace {} has no blob {digest}", call.namespace);
        return Err(ApiError::new(StatusCode::NOT_FOUND, "NotFound", message));
    }
    if head.method != Method::GET {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, api.blobs.get(&space.content(&digest)).await?).into_response())
}
