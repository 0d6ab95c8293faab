//! Relays a Machine's log from the agent of its host.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use hearth_proto::LogsRequest;
use http::header;

use super::locate::{self, Located};
use crate::Api;
use crate::error::{ApiError, Result};
use crate::request::{Call, Query};

pub async fn stream(api: &Api, call: &Call, query: &Query) -> Result<Response> {
    let machine = locate::machine(api, call).await?;
    let not_started = || {
        let why = machine.outcome().map(|outcome| outcome.message).unwrap_or_default();
        ApiError::bad_request(format_args!("the Machine {} has no log yet: {why}", call.name))
    };
    let Located { mut agent, uid } = locate::agent(api, &machine)?.ok_or_else(not_started)?;
    let request = LogsRequest {
        machine_uid: uid,
        follow: query.flag("follow"),
        tail_lines: query.number("tailLines")?,
        timestamps: query.flag("timestamps"),
    };
    let chunks = agent.logs(request).await.map_err(|status| match status.code() {
        tonic::Code::NotFound => not_started(),
        _ => ApiError::unavailable(format_args!("cannot reach its host: {}", status.message())),
    })?;
    // A browser must not take what a workload printed for a page.
    let headers = [(header::CONTENT_TYPE, "text/plain"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(chunks.into_inner().map_ok(|chunk| chunk.text))).into_response())
}
