//! A Snapshot's subresource `data`: its host puts it once, and hosts that start Machines from it get it.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hearth_types::Snapshot;
use http::{StatusCode, header};
use kube::ResourceExt;

use crate::api::Api;
use crate::blobs;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;
use crate::verb::Verb;

pub async fn transfer(api: &Api, call: &Call, query: &Query, body: &mut Body) -> Result<Response> {
    let snapshot: Snapshot = super::locate::object(api, call).await?;
    let uid = snapshot.uid().unwrap_or_default();
    if query.text("uid").is_some_and(|meant| meant != uid) {
        return Err(ApiError::not_found(&call.resource, &call.name));
    }
    let key = blobs::snapshot_key(&call.namespace, &uid);
    match (call.verb, snapshot.is_stored()) {
        (Verb::Get, true) => {
            Ok(([(header::CONTENT_TYPE, "application/octet-stream")], api.blobs.get(&key).await?)
                .into_response())
        }
        (Verb::Get, false) => {
            Err(ApiError::conflict(&call.resource, &call.name, "it has not been taken yet"))
        }
        (_, false) => api.blobs.put(&key, body, None).await.map(|()| StatusCode::NO_CONTENT.into_response()),
        (_, true) => {
            Err(ApiError::conflict(&call.resource, &call.name, "it has been taken, and cannot change"))
        }
    }
}
