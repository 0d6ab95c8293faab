//! A Volume's subresources `data`, `backups` and `transfer`. Its bytes pass between its host, the blob store and the client, and
//! never enter the store.

mod archive;
mod backups;
mod catalogue;
mod fill;
mod host;
mod status;
mod transfer;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use self::catalogue::Catalogue;
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;
use crate::verb::{Subresource, Verb};
use crate::wire::body::Payload;

pub async fn answer(
    api: &Arc<Api>,
    call: &Call,
    query: &Query,
    head: &Parts,
    body: &mut Body,
) -> Result<Response> {
    if query.dry_run()? {
        return Err(ApiError::bad_request("this has no dry run"));
    }
    api.cache.catch_up().await?;
    let catalogue = || Catalogue::asked_for(api, call, query);
    Ok(match (call.subresource, call.verb) {
        (Some(Subresource::Data), Verb::Get) => match query.text("backup") {
            Some(id) => archive::of_backup(api, &catalogue()?, id).await?,
            None => archive::of_volume(api, call).await?,
        },
        (Some(Subresource::Data), _) => Json(archive::upload(api, call, query, body).await?).into_response(),
        (Some(Subresource::Backups), Verb::Get) => Json(catalogue()?.list().await?).into_response(),
        (Some(Subresource::Backups), Verb::Create) => Json(backups::take(api, call).await?).into_response(),
        (Some(Subresource::Backups), _) => {
            Json(backups::forget(api, &catalogue()?, query).await?).into_response()
        }
        (_, Verb::Create) => {
            let request = Payload::read(&head.headers, body, api.limits.client_deadline).await?.json()?;
            let request = serde_json::from_value(request).map_err(ApiError::bad_request)?;
            Json(transfer::start(api, call, request).await?).into_response()
        }
        (_, Verb::Update) => Json(fill::fill(api, call).await?).into_response(),
        _ => Json(transfer::cancel(api, call).await?).into_response(),
    })
}
