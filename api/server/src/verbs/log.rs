//! Relays a Machine's log from the agent of its host.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use hearth_proto::LogsRequest;
use hearth_types::{Host, Machine, Placement};
use http::header;

use crate::Api;
use crate::cache::Key;
use crate::catalog;
use crate::error::{ApiError, Result};
use crate::request::{Call, Query};

pub async fn stream(api: &Api, call: &Call, query: &Query) -> Result<Response> {
    api.cache.catch_up().await?;
    let find = |resource, key: &Key| api.cache.read().get(resource, key);
    let machine =
        find(call.resource, &call.key()).ok_or_else(|| ApiError::not_found(call.resource, &call.name))?;
    let machine: Machine = machine.typed()?;
    let not_started = || {
        let why = machine.outcome().map(|outcome| outcome.message).unwrap_or_default();
        ApiError::bad_request(format_args!("the Machine {} has no log yet: {why}", call.name))
    };
    let placement =
        find(catalog::of::<Placement>(), &call.key()).ok_or_else(not_started)?.typed::<Placement>()?.spec;
    let unreachable =
        |why: &str| ApiError::unavailable(format_args!("cannot reach the Host {}: {why}", placement.host));
    let host = find(catalog::of::<Host>(), &Key::new("", &placement.host))
        .ok_or_else(|| unreachable("it was deleted"))?;
    let endpoint = host.typed::<Host>()?.status.and_then(|status| status.endpoint);
    let endpoint = endpoint.ok_or_else(|| unreachable("it has not reported an endpoint"))?;

    let request = LogsRequest {
        machine_uid: placement.machine_uid.clone(),
        follow: query.flag("follow"),
        tail_lines: query.number("tailLines")?,
        timestamps: query.flag("timestamps"),
    };
    let chunks = api.agents.client(&placement.host, endpoint)?.logs(request).await.map_err(|status| {
        match status.code() {
            tonic::Code::NotFound => not_started(),
            _ => unreachable(status.message()),
        }
    })?;
    // A browser must not take what a workload printed for a page.
    let headers = [(header::CONTENT_TYPE, "text/plain"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(chunks.into_inner().map_ok(|chunk| chunk.text))).into_response())
}
