//! What each verb does. Reads come from the cache, and every write goes through [`write::commit`].

mod built_ins;
mod content;
mod create;
mod data;
mod delete;
mod exec;
mod guest;
mod locate;
mod log;
mod options;
mod read;
mod review;
mod revise;
mod scale;
mod update;
mod watch;
mod write;

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{StatusCode, header};

pub use self::built_ins::ensure_built_ins;
use self::options::Options;
use crate::Api;
use crate::catalog::{Nature, Subresource, pod};
use crate::error::{ApiError, Result};
use crate::request::{Call, Query, Verb};
use crate::wire::body::{APPLY, JSON, Payload};
use crate::wire::form::Form;
use crate::wire::patch::Patch;

pub async fn dispatch(
    api: &Arc<Api>,
    call: &Call,
    query: &Query,
    head: &Parts,
    body: &mut Body,
) -> Result<Response> {
    if let Some(refusal) = refusal(call) {
        return Err(refusal);
    }
    let payload = async |body| Payload::read(&head.headers, body, api.limits.client_deadline).await;
    match call.subresource {
        Some(Subresource::Log) if call.verb == Verb::Update => {
            return log::keep(api, call, query, payload(body).await?).await;
        }
        Some(Subresource::Log) => return log::stream(api, call, query).await,
        Some(Subresource::Logs) => return log::of_replicas(api, call).await,
        Some(Subresource::Blobs) => return content::transfer(api, call, head, body).await,
        Some(Subresource::Guest) => return guest::relay(api, call, head, body).await,
        Some(Subresource::Usage) => return guest::usage(api, call, query).await,
        Some(Subresource::Wake) => return guest::wake(api, call).await,
        Some(Subresource::Preview) => return guest::preview(api, call, query).await,
        Some(Subresource::Data) => return data::transfer(api, call, query, body).await,
        Some(Subresource::Token) => {
            return review::token(api, call, &payload(body).await?.object()?, query.dry_run()?).await;
        }
        Some(Subresource::Exec) => return exec::start(api, call, query, head).await,
        Some(Subresource::Attach) => {
            return Err(ApiError::bad_request(
                "a Machine's main process takes no input; use `kubectl logs -f`, or `kubectl exec -it`",
            ));
        }
        Some(Subresource::PortForward) => {
            return Err(ApiError::bad_request(format_args!(
                "this needs SPDY, which Hearth does not speak; use `hearth port-forward {}`",
                call.name
            )));
        }
        Some(Subresource::Status | Subresource::Scale) | None => {}
    }
    let form = Form::negotiate(&head.headers, query)?;
    let payload = payload(body).await?.validated_as(query).sent_by(&call.identity);
    let options = || Options::parse(call, query, &head.headers, payload.media_type == APPLY);
    let mut written = match call.verb {
        Verb::Get => return read::get(api, call, query, form).await,
        Verb::List => return read::list(api, call, query, form).await,
        Verb::Watch => return watch::start(api, call, query, form).await,
        Verb::DeleteCollection => return delete::collection(api, call, query, &payload, form).await,
        Verb::Delete => delete::one(api, call, &delete::Deletion::parse(query, &payload)?).await?,
        Verb::Create if matches!(call.resource.nature, Nature::Review) => {
            return review::answer(api, call, payload.object()?);
        }
        Verb::Create => create::create(api, call, &payload, &options()?).await?,
        Verb::Update => update::replace(api, call, &payload.object()?, &options()?).await?,
        Verb::Patch if payload.media_type == APPLY => {
            update::apply(api, call, payload.object()?, &options()?).await?
        }
        Verb::Patch => update::patch(api, call, &Patch::parse(call.resource, &payload)?, &options()?).await?,
    };
    written.warnings.extend(payload.into_warnings());
    Ok(written.into_response(call, form))
}

/// For a verb that a kind which is not stored does not have.
fn refusal(call: &Call) -> Option<ApiError> {
    let is_served = match call.subresource {
        None => call.resource.verbs().contains(&call.verb),
        Some(_) => call.resource.is_stored() || call.verb != Verb::Update,
    };
    (!is_served).then(|| match call.resource.nature {
        Nature::Pod => ApiError::not_allowed(pod::READ_ONLY),
        Nature::Fixed(_, why) => ApiError::not_allowed(why),
        Nature::Stored | Nature::Review => ApiError::wrong_method(),
    })
}

fn json_response(code: StatusCode, body: impl Into<Body>) -> Response {
    (code, [(header::CONTENT_TYPE, JSON)], body.into()).into_response()
}
