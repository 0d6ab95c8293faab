//! `/files`, which moves the contents of files. None is held in memory.

use std::collections::BTreeMap;
use std::io;

use axum::body::Body;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{StreamExt, TryStreamExt};
use hearth_client::ByteStream;
use hearth_client::guest::{FileOptions, Guest};
use http::{HeaderMap, Uri, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Sandbox;
use super::entries::{METADATA_PREFIX, metadata};
use crate::failure::{Failure, Result};

const METADATA_HEADER: &str = "x-metadata-";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FileQuery {
    pub path: String,
    pub username: Option<String>,
    pub signature: Option<String>,
    pub signature_expiration: Option<i64>,
}

impl FileQuery {
    pub fn of(uri: &Uri) -> Result<Self> {
        Ok(Query::try_from_uri(uri).map_err(|rejection| Failure::invalid(rejection.body_text()))?.0)
    }
}

/// A browser runs nothing of this type, so a sandbox cannot serve pages from an address that others share.
pub async fn download(Extension(sandbox): Extension<Sandbox>, uri: Uri) -> Result<Response> {
    let query = FileQuery::of(&uri)?;
    let bytes = sandbox.guest.at_home_of(query.username.as_deref()).read(&query.path).await?;
    let name = query.path.rsplit('/').next().unwrap_or_default();
    let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("inline; filename*=UTF-8''{name}")),
    ];
    Ok((headers, Body::from_stream(bytes)).into_response())
}

pub async fn upload(
    Extension(sandbox): Extension<Sandbox>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Vec<Value>>> {
    let query = FileQuery::of(&uri)?;
    let guest = sandbox.guest.at_home_of(query.username.as_deref());
    let mut attributes = BTreeMap::new();
    for (name, value) in &headers {
        if let Some(key) = name.as_str().strip_prefix(METADATA_HEADER) {
            attributes
                .insert(format!("{METADATA_PREFIX}{key}"), String::from_utf8_lossy(value.as_bytes()).into());
        }
    }
    let content_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let Ok(boundary) = multer::parse_boundary(content_type) else {
        let bytes = body.into_data_stream().map_err(io::Error::other).boxed();
        return Ok(Json(vec![store(&guest, &query.path, bytes, &attributes).await?]));
    };
    let mut form = multer::Multipart::new(body.into_data_stream(), boundary);
    let mut written = Vec::new();
    while let Some(field) = form.next_field().await.map_err(Failure::invalid)? {
        if field.name() != Some("file") {
            continue;
        }
        // A path in the URL may be all that its signature allows.
        let path = match field.file_name() {
            _ if !query.path.is_empty() && !written.is_empty() => {
                return Err(Failure::invalid("a URL with a path takes one file"));
            }
            Some(name) if query.path.is_empty() => name.to_owned(),
            _ => query.path.clone(),
        };
        written.push(store(&guest, &path, field.map_err(io::Error::other).boxed(), &attributes).await?);
    }
    Ok(Json(written))
}

async fn store(
    guest: &Guest,
    path: &str,
    bytes: ByteStream,
    attributes: &BTreeMap<String, String>,
) -> Result<Value> {
    guest.write_stream(path, bytes, &FileOptions::default(), attributes).await?;
    let entry = guest.stat(path, true).await?;
    let mut written = json!({"name": entry.name, "type": "file", "path": entry.path});
    if !attributes.is_empty() {
        written["metadata"] = json!(metadata(&entry));
    }
    Ok(written)
}
