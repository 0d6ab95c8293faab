//! What each verb does. Reads come from the cache, and every write goes through [`write::commit`].

mod content;
mod create;
mod data;
mod delete;
mod guest;
mod locate;
mod log;
mod read;
mod scale;
mod update;
mod watch;
mod write;

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{StatusCode, header};

pub use self::create::ensure_namespace;
use self::write::Options;
use crate::Api;
use crate::catalog::Subresource;
use crate::error::Result;
use crate::request::{Call, Query, Verb};
use crate::wire::body::{JSON, Payload};
use crate::wire::form::Form;
use crate::wire::patch::Patch;

pub async fn dispatch(
    api: &Arc<Api>,
    call: &Call,
    query: &Query,
    head: &Parts,
    body: &mut Body,
) -> Result<Response> {
    match call.subresource {
        Some(Subresource::Log) if call.verb == Verb::Update => {
            return log::keep(api, call, query, Payload::read(&head.headers, body).await?).await;
        }
        Some(Subresource::Log) => return log::stream(api, call, query).await,
        Some(Subresource::Logs) => return log::of_replicas(api, call).await,
        Some(Subresource::Blobs) => return content::transfer(api, call, head, body).await,
        Some(Subresource::Guest) => return guest::relay(api, call, head, body).await,
        Some(Subresource::Wake) => return guest::wake(api, call).await,
        Some(Subresource::Preview) => return guest::preview(api, call).await,
        Some(Subresource::Data) => return data::transfer(api, call, query, body).await,
        Some(Subresource::Status | Subresource::Scale) | None => {}
    }
    let headers = &head.headers;
    let form = Form::negotiate(headers, query)?;
    let payload = Payload::read(headers, body).await?;
    let written = match call.verb {
        Verb::Get => return read::get(api, call, query, form).await,
        Verb::List => return read::list(api, call, query, form).await,
        Verb::Watch => return watch::start(api, call, query, form).await,
        Verb::DeleteCollection => return delete::collection(api, call, query, &payload).await,
        Verb::Delete => delete::one(api, call, &delete::Deletion::parse(query, &payload)?).await?,
        Verb::Create => create::create(api, call, payload.object()?, Options::parse(query)?).await?,
        Verb::Update => update::replace(api, call, &payload.object()?, Options::parse(query)?).await?,
        Verb::Patch => {
            update::patch(api, call, &Patch::parse(call.resource, &payload)?, Options::parse(query)?).await?
        }
    };
    Ok(written.into_response(call, form))
}

fn json_response(code: StatusCode, body: impl Into<Body>) -> Response {
    (code, [(header::CONTENT_TYPE, JSON)], body.into()).into_response()
}
