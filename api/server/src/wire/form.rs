//! The forms in which a client can ask for objects: whole, as metadata, or as rows of a Table.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, StatusCode, header};
use k8s_openapi::jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::raw::Members;
use crate::registry::{Column, Resource};

const META_VERSION: &str = "meta.k8s.io/v1";
/// A list is sent in pieces of about this size, and is never in memory whole.
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Whole,
    Metadata,
    Table(RowObject),
}

/// What each row of a Table carries beside its cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowObject {
    None,
    Metadata,
    Whole,
}

impl Form {
    /// The first form in `Accept` that we can give.
    pub fn negotiate(headers: &HeaderMap, query: &Query) -> Result<Self> {
        let Some(accept) = headers.get(header::ACCEPT).filter(|accept| !accept.is_empty()) else {
            return Ok(Self::Whole);
        };
        let row = match query.text("includeObject") {
            Some("None") => RowObject::None,
            Some("Object") => RowObject::Whole,
            _ => RowObject::Metadata,
        };
        let offer = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            matches!(parts.next()?, "application/json" | "application/*" | "*/*").then_some(())?;
            let parameter = |name: &str| parts.clone().find_map(|part| part.strip_prefix(name));
            match (parameter("as="), parameter("v=")) {
                (None, _) => Some(Self::Whole),
                (Some("Table"), Some("v1")) => Some(Self::Table(row)),
                (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), Some("v1")) => {
                    Some(Self::Metadata)
                }
                _ => None,
            }
        };
        accept.to_str().unwrap_or_default().split(',').find_map(offer).ok_or_else(|| {
            ApiError::new(
                StatusCode::NOT_ACCEPTABLE,
                "NotAcceptable",
                "this server answers in application/json only",
            )
        })
    }

    /// One object by itself. In a watch, only the first Table carries the columns.
    pub fn single(self, resource: &Resource, json: Bytes, with_columns: bool) -> Bytes {
        let Self::Table(row_object) = self else { return self.item(resource, json) };
        let object = shown(resource, &json);
        let table = json!({
            "apiVersion": META_VERSION,
            "kind": "Table",
            "metadata": {"resourceVersion": object["metadata"]["resourceVersion"]},
            "columnDefinitions": with_columns.then(|| definitions(resource)),
            "rows": [row(resource, object.clone(), row_object)],
        });
        table.to_string().into()
    }

    /// An object that has nothing but metadata, as a bookmark does.
    pub fn marker(self, resource: &Resource, metadata: &Value) -> Bytes {
        let (api_version, kind) = match self {
            Self::Whole => (resource.api_version(), &*resource.kind),
            Self::Metadata => (META_VERSION.into(), "PartialObjectMetadata"),
            Self::Table(_) => (META_VERSION.into(), "Table"),
        };
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).to_string().into()
    }

    pub fn list(self, resource: Arc<Resource>, metadata: &Value, objects: Vec<Bytes>) -> Body {
        let (api_version, kind, items) = match self {
            Self::Whole => (resource.api_version(), resource.list_kind.clone(), r#""items""#.into()),
            Self::Metadata => (META_VERSION.into(), "PartialObjectMetadataList".into(), r#""items""#.into()),
            Self::Table(_) => (
                META_VERSION.into(),
                "Table".into(),
                format!(r#""columnDefinitions":{},"rows""#, definitions(&resource)),
            ),
        };
        let head =
            format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","metadata":{metadata},{items}:["#);
        let mut pending = Some(head.into_bytes());
        let mut objects = objects.into_iter().enumerate();
        let next_chunk = move || {
            let mut chunk = pending.take()?;
            while chunk.len() < CHUNK_BYTES {
                let Some((index, object)) = objects.next() else {
                    chunk.extend(b"]}\n");
                    return Some(chunk);
                };
                chunk.extend((index > 0).then_some(b','));
                chunk.extend_from_slice(&self.item(&resource, object));
            }
            // With room for the object that takes it past the mark.
            pending = Some(Vec::with_capacity(CHUNK_BYTES * 5 / 4));
            Some(chunk)
        };
        Body::from_stream(stream::iter(std::iter::from_fn(next_chunk).map(Ok::<_, Infallible>)))
    }

    fn item(self, resource: &Resource, json: Bytes) -> Bytes {
        let object = || shown(resource, &json);
        let is_converted = resource.conversion.as_ref().is_some_and(|conversion| conversion.changes(&json));
        match self {
            Self::Whole if is_converted => object().to_string().into(),
            Self::Whole => json,
            Self::Metadata if is_converted => metadata_of(&object()).to_string().into(),
            Self::Metadata => {
                let metadata =
                    Members::of(&json).unwrap_or_default().get("metadata").map_or("{}", RawValue::get);
                format!(r#"{{"apiVersion":"{META_VERSION}","kind":"PartialObjectMetadata","metadata":{metadata}}}"#).into()
            }
            Self::Table(row_object) => row(resource, object(), row_object).to_string().into(),
        }
    }
}

/// An object of the cache, as one of this kind.
fn shown(resource: &Resource, json: &[u8]) -> Value {
    resource.to_served(serde_json::from_slice(json).unwrap_or_default())
}

fn definitions(resource: &Resource) -> Value {
    resource.columns.iter().map(Column::definition).collect()
}

fn metadata_of(object: &Value) -> Value {
    json!({"apiVersion": META_VERSION, "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
}

fn row(resource: &Resource, object: Value, row_object: RowObject) -> Value {
    let now = Timestamp::now();
    let cells: Vec<Value> = resource.columns.iter().map(|column| column.cell(&object, now)).collect();
    let object = match row_object {
        RowObject::None => Value::Null,
        RowObject::Metadata => metadata_of(&object),
        RowObject::Whole => object,
    };
    json!({"cells": cells, "object": object})
}
