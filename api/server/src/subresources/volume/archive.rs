//! Exports and imports.

use std::io;

use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use hearth_client::ByteStream;
use hearth_types::backup::{Backup, Subject};
use hearth_types::{Quantity, Volume};
use http::header;

use super::catalogue::{Catalogue, failed};
use super::host;
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::overload;
use crate::query::Query;
use crate::request::Call;
use crate::subresources::locate;

/// An archive may be longer than its Volume by a quarter and this, for its headers.
const MARGIN_BYTES: u64 = 16 << 20;

pub async fn of_volume(api: &Api, call: &Call) -> Result<Response> {
    let volume: Volume = locate::object(api, call).await?;
    // Its host keeps a copy for as long as this is read.
    let turn = api.turns.take(&call.namespace, &call.name)?;
    let response = send(host::read(api, &volume, None).await?).await?;
    Ok(response.map(|body| overload::holding(body, turn)))
}

pub async fn of_backup(api: &Api, catalogue: &Catalogue, id: &str) -> Result<Response> {
    let backup = catalogue.find(id).await?;
    send(catalogue.repository.read(backup.id, catalogue.take_turn(api)?).boxed()).await
}

async fn send(chunks: ByteStream) -> Result<Response> {
    let headers = [(header::CONTENT_TYPE, "application/x-tar"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(host::begun(chunks).await?)).into_response())
}

/// The server does not look inside it. The host that unpacks it does.
pub async fn upload(api: &Api, call: &Call, query: &Query, body: &mut Body) -> Result<Backup> {
    let volume: Volume = locate::object(api, call).await?;
    let isolation = serde_json::from_value(query.text("isolation").unwrap_or("Container").into())
        .map_err(|_| ApiError::bad_request("isolation must be Container or MicroVM"))?;
    let size = volume.spec.size;
    let most = size.bytes().saturating_add(size.bytes() / 4 + MARGIN_BYTES);
    if body.size_hint().lower() > most {
        return Err(ApiError::too_large(too_large(&size)));
    }
    let catalogue = Catalogue::of(api, &call.namespace, None, &call.name)?;
    let _turn = catalogue.take_turn(api)?;
    let subject = Subject { isolation, size: size.clone(), is_import: true };
    let mut total = 0;
    let chunks = std::mem::take(body).into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        total += chunk.len() as u64;
        if total > most { Err(io::Error::other(too_large(&size))) } else { Ok(chunk) }
    });
    catalogue.repository.add(subject, chunks).await.map_err(failed)
}

fn too_large(size: &Quantity) -> String {
    format!("the archive is too large for the Volume's size of {size}")
}
