//! What each verb does. Reads come from the cache, and every write goes through [`write::commit`].

pub mod create;
pub mod delete;
pub mod options;
mod read;
pub mod revise;
mod scale;
pub mod update;
mod watch;
pub mod write;

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::StatusCode;
use http::request::Parts;
use serde_json::json;

use self::options::Options;
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::registry::Nature;
use crate::request::Call;
use crate::verb::Verb;
use crate::wire::body::{APPLY, Payload};
use crate::wire::form::Form;
use crate::wire::json_response;
use crate::wire::patch::Patch;

pub async fn dispatch(
    api: &Arc<Api>,
    call: &Call,
    query: &Query,
    head: &Parts,
    body: &mut Body,
) -> Result<Response> {
    let form = Form::negotiate(&head.headers, query)?;
    let payload = Payload::read(&head.headers, body, api.limits.client_deadline).await?;
    let payload = payload.validated_as(query).sent_by(&call.identity, &call.resource);
    let options = || Options::parse(call, query, &head.headers, payload.media_type == APPLY);
    let mut written = match call.verb {
        Verb::Get => return read::get(api, call, query, form).await,
        Verb::List => return read::list(api, call, query, form).await,
        Verb::Watch => return watch::start(api, call, query, form).await,
        Verb::DeleteCollection => return delete::collection(api, call, query, &payload, form).await,
        Verb::Delete => delete::one(api, call, &delete::Deletion::parse(query, &payload)?).await?,
        Verb::Create if let Nature::Review(answer) = call.resource.nature => {
            let mut review = payload.object()?;
            write::identify(call, &mut review)?;
            review["metadata"] = json!({});
            review["status"] = answer(&api.cache.read(), &api.settings, &call.identity, &review)?;
            return Ok(json_response(StatusCode::CREATED, review.to_string()));
        }
        Verb::Create => create::create(api, call, &payload, &options()?).await?,
        Verb::Update => update::replace(api, call, &payload.object()?, &options()?).await?,
        Verb::Patch if let Nature::View(source, _) = &call.resource.nature => {
            let on_source = Call { resource: source.clone(), ..call.clone() };
            update::patch_view(api, call, &on_source, &Patch::parse(&call.resource, &payload)?, &options()?)
                .await?
        }
        Verb::Patch if payload.media_type == APPLY => {
            update::apply(api, call, payload.object()?, &options()?).await?
        }
        Verb::Patch => {
            update::patch(api, call, &Patch::parse(&call.resource, &payload)?, &options()?).await?
        }
    };
    written.warnings.extend(payload.into_warnings());
    Ok(written.into_response(call, form))
}

/// Refuses a verb that a kind which is not stored does not have.
pub fn require_served(call: &Call) -> Result<()> {
    let is_served = match call.subresource {
        None => call.resource.verbs().contains(&call.verb),
        Some(_) => call.resource.is_stored() || call.verb != Verb::Update,
    };
    match call.resource.nature {
        _ if is_served => Ok(()),
        Nature::View(_, why) => Err(ApiError::not_allowed(why)),
        Nature::Stored | Nature::Review(_) | Nature::Measured => Err(ApiError::wrong_method()),
    }
}
