//! The documents from which clients learn what is served.

mod groups;
mod openapi;

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header;

pub use self::groups::version;
use crate::error::{ApiError, Result};
use crate::registry::Resource;

/// `path` is without its outer slashes, and `accepted` is the header `Accept`.
pub fn answer(served: &[Arc<Resource>], path: &str, accepted: &str) -> Result<Response> {
    let groups = groups::of(served);
    Ok(match path {
        "api" | "apis" if groups::wants_aggregated(accepted) => {
            ([(header::CONTENT_TYPE, groups::AGGREGATED)], Json(groups::aggregated(&groups, path == "api")))
                .into_response()
        }
        "openapi/v2" => [(header::CONTENT_TYPE, openapi::V2_CONTENT_TYPE)].into_response(),
        _ => {
            let document = groups::document(&groups, path).or_else(|| openapi::document(&groups, path));
            Json(document.ok_or_else(ApiError::no_route)?).into_response()
        }
    })
}
