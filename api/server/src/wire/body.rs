//! Reads a request's body, within the limits, as JSON, YAML or protobuf.
//!
//! A key that a map has twice is treated as `fieldValidation` says, as in Kubernetes.

use std::sync::OnceLock;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hearth_types::manifest::Budget;
use hearth_types::{limits, manifest};
use http::{HeaderMap, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;

use super::protobuf;
use crate::auth::Identity;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::registry::Resource;

pub const JSON: &str = "application/json";
pub const APPLY: &str = "application/apply-patch+yaml";
const DRAIN_BYTES: usize = 4 * limits::REQUEST_BYTES;
const DRAIN_DEADLINE: Duration = Duration::from_millis(500);

/// Discards the rest of a refused request, within bounds. Many clients miss an answer that comes while
/// they are still sending.
pub async fn drain(body: Body) {
    let mut body = Limited::new(body, DRAIN_BYTES);
    let _ =
        tokio::time::timeout(DRAIN_DEADLINE, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

pub fn late(deadline: Duration) -> ApiError {
    let message = format!("the body did not arrive within {deadline:?}");
    ApiError::new(http::StatusCode::REQUEST_TIMEOUT, "Timeout", message)
}

pub struct Payload {
    /// Without parameters. Some clients send none, and mean JSON.
    pub media_type: String,
    pub bytes: Bytes,
    duplicates: Duplicates,
    /// For the tree that it is parsed into.
    tree_bytes: usize,
    /// Set when the body is parsed.
    warnings: OnceLock<Vec<String>>,
}

#[derive(Clone, Copy)]
enum Duplicates {
    Refuse,
    Warn,
    Ignore,
}

impl Payload {
    pub async fn read(headers: &HeaderMap, body: &mut Body, deadline: Duration) -> Result<Self> {
        let too_large = || ApiError::too_large("the request is larger than the limit of 3 MiB");
        if body.size_hint().lower() > limits::REQUEST_BYTES as u64 {
            return Err(too_large());
        }
        let bytes = tokio::time::timeout(deadline, Limited::new(body, limits::REQUEST_BYTES).collect())
            .await
            .map_err(|_| late(deadline))?
            .map_err(|error| {
                if error.is::<LengthLimitError>() { too_large() } else { ApiError::bad_request(error) }
            })?;
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or(JSON);
        Ok(Self::new(media_type.trim().to_ascii_lowercase(), bytes.to_bytes()))
    }

    pub fn new(media_type: String, bytes: Bytes) -> Self {
        Self {
            media_type,
            bytes,
            duplicates: Duplicates::Ignore,
            tree_bytes: limits::REQUEST_TREE_BYTES,
            warnings: OnceLock::new(),
        }
    }

    /// A status that Hearth writes can have several copies of what a user sent.
    pub fn sent_by(self, identity: &Identity, resource: &Resource) -> Self {
        let tree_bytes = if identity.is_ours() { limits::MANIFEST_TREE_BYTES } else { resource.tree_bytes };
        Self { tree_bytes, ..self }
    }

    pub fn validated_as(mut self, query: &Query) -> Self {
        self.duplicates = match query.text("fieldValidation") {
            Some("Strict") => Duplicates::Refuse,
            Some("Ignore") => Duplicates::Ignore,
            _ => Duplicates::Warn,
        };
        self
    }

    /// What to tell the client of the body that has been parsed.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner().unwrap_or_default()
    }

    fn judge_duplicates(&self, paths: Vec<String>) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let named = Vec::from_iter(paths.iter().map(|path| format!("duplicate field {path:?}")));
        match self.duplicates {
            Duplicates::Refuse => {
                return Err(ApiError::bad_request(format_args!(
                    "strict decoding error: {}",
                    named.join(", ")
                )));
            }
            Duplicates::Warn => _ = self.warnings.set(named),
            Duplicates::Ignore => {}
        }
        Ok(())
    }

    /// The one object that it holds.
    pub fn object(&self) -> Result<Value> {
        let value = match self.media_type.as_str() {
            JSON => self.json()?,
            APPLY if serde_json::from_slice::<serde::de::IgnoredAny>(&self.bytes).is_ok() => self.json()?,
            APPLY | "application/yaml" => {
                let manifest::Contents { mut values, duplicates } =
                    manifest::read_within(&self.bytes, self.tree_bytes).map_err(ApiError::bad_request)?;
                values.retain(|(_, value)| !value.is_null());
                let [(_, value)] =
                    values.try_into().map_err(|_| ApiError::bad_request("expected one YAML document"))?;
                self.judge_duplicates(duplicates.into_iter().map(|duplicate| duplicate.path).collect())?;
                value
            }
            "application/vnd.kubernetes.protobuf" => {
                protobuf::decode(&self.bytes, &Budget::new(self.tree_bytes))?
            }
            other => {
                return Err(ApiError::unsupported_media(format_args!(
                    "the body is {other}; send application/json or application/yaml"
                )));
            }
        };
        if value.is_object() { Ok(value) } else { Err(ApiError::bad_request("the body is not an object")) }
    }

    pub fn json(&self) -> Result<Value> {
        let too_deep = || {
            ApiError::bad_request(format_args!("the body nests deeper than the limit of {}", limits::NESTING))
        };
        let budget = Budget::new(self.tree_bytes);
        let parsed =
            manifest::Json::parse(self.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.bytes), &budget);
        budget.spend(0).map_err(ApiError::too_many_parts)?;
        match parsed {
            Ok(manifest::Json { value, .. }) if manifest::depth(&value) > limits::NESTING => Err(too_deep()),
            Ok(manifest::Json { value, duplicates }) => self.judge_duplicates(duplicates).map(|()| value),
            Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
            Err(error) => Err(ApiError::bad_request(format_args!("the body is not valid JSON: {error}"))),
        }
    }
}
