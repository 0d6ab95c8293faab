//! Gets and lists objects.

use std::time::Duration;

use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use hearth_store::Revision;
use http::StatusCode;
use serde_json::{Value, json};

use super::scale;
use crate::api::Api;
use crate::cache::{Object, State};
use crate::conversions;
use crate::error::{ApiError, Result};
use crate::names::Key;
use crate::query::Query;
use crate::request::Call;
use crate::selector::Selector;
use crate::verb::Subresource;
use crate::wire::form::Form;
use crate::wire::json_response;

/// How long a read waits for a version that this server has not seen yet.
const FUTURE_VERSION_WAIT: Duration = Duration::from_secs(3);

/// Waits until the cache is as new as the client asked: with no version, as new as the store.
pub async fn be_as_new_as(api: &Api, version: Option<Revision>) -> Result<()> {
    let Some(version) = version else { return Ok(api.cache.catch_up().await?) };
    tokio::time::timeout(FUTURE_VERSION_WAIT, api.cache.reach(version)).await.map_err(|_| {
        let cause = json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
        ApiError::timeout(format_args!(
            "Too large resource version: {version}, current: {}",
            api.cache.read().revision
        ))
        .with_details(json!({"causes": [cause], "retryAfterSeconds": 1}))
    })
}

pub async fn get(api: &Api, call: &Call, query: &Query, form: Form) -> Result<Response> {
    be_as_new_as(api, query.resource_version()?).await?;
    let object = api.cache.read().get(call.resource.source(), &call.key());
    let object = object.ok_or_else(|| ApiError::not_found(&call.resource, &call.name))?;
    let mut found = [object.json.clone()];
    conversions::for_reading(api, &call.resource, form, &mut found).await?;
    let [json] = found;
    let body = match call.subresource {
        Some(Subresource::Scale) => scale::view(
            &call.resource,
            &call.resource.to_served(serde_json::from_slice(&json).unwrap_or_default()),
        )
        .to_string()
        .into(),
        _ => form.single(&call.resource, json, true),
    };
    Ok(json_response(StatusCode::OK, body))
}

pub async fn list(api: &Api, call: &Call, query: &Query, form: Form) -> Result<Response> {
    let selector = Selector::parse(call, query)?;
    let bookmark = query.text("continue").map(Bookmark::parse).transpose()?;
    let version = query.resource_version()?;
    let is_exact = query.text("resourceVersionMatch") == Some("Exact");
    let exact = bookmark.as_ref().map(|bookmark| bookmark.revision).or(version.filter(|_| is_exact));
    be_as_new_as(api, exact.or(version)).await?;

    let limit = query.number::<usize>("limit")?.filter(|limit| *limit > 0 && version != Some(Revision(0)));
    let limit = limit.unwrap_or(usize::MAX);
    let after = bookmark.as_ref().map(|bookmark| &bookmark.last);
    let (metadata, mut objects) = page(&api.cache.read(), call, &selector, exact, after, limit)?;
    conversions::for_reading(api, &call.resource, form, &mut objects).await?;
    Ok(json_response(StatusCode::OK, form.list(call.resource.clone(), &metadata, objects)))
}

/// The metadata of a list, and its objects.
fn page(
    state: &State,
    call: &Call,
    selector: &Selector,
    exact: Option<Revision>,
    after: Option<&Key>,
    limit: usize,
) -> Result<(Value, Vec<Bytes>)> {
    let revision = exact.unwrap_or(state.revision);
    let matches = |object: &Object| selector.matches_in_namespace(object);
    let table = state.table(call.resource.source());
    let (start, end) = selector.keys(after);
    // One more than a page shows whether another follows.
    let listed = table.list_at(revision, (start.as_ref(), end.as_ref()), matches, limit.saturating_add(1));
    let mut objects = listed.map_err(|_| {
        let advice = "start a new list, or go on with this token to what there is now";
        let resumed = |last: &Key| Bookmark { revision: state.revision, last: last.clone() }.token();
        ApiError::expired(format_args!("the list at resource version {revision} is no longer kept; {advice}"))
            .with_continuation(after.map(resumed))
    })?;

    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if objects.len() > limit {
        objects.truncate(limit);
        metadata["continue"] = Bookmark { revision, last: objects[limit - 1].key.clone() }.token().into();
    }
    Ok((metadata, objects.iter().map(|object| object.json.clone()).collect()))
}

/// Where a paged list goes on. Any server can take it up, since it holds no state of this one's.
struct Bookmark {
    revision: Revision,
    last: Key,
}

impl Bookmark {
    fn token(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format!("{}/{}", self.revision, self.last))
    }

    fn parse(token: &str) -> Result<Self> {
        let read = || {
            let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
            let (revision, key) = text.split_once('/')?;
            let (namespace, name) = key.split_once('/')?;
            Some(Self { revision: Revision(revision.parse().ok()?), last: Key::new(namespace, name) })
        };
        read().ok_or_else(|| ApiError::bad_request("the continue token is not one that this server gave out"))
    }
}
