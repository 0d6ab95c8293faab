//! The documents from which clients learn what is served.

mod groups;
mod openapi;

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};

pub use self::groups::version;
pub use self::openapi::Documents;
use crate::error::{ApiError, Result};
use crate::registry::Resource;
use crate::wire::json_response;

/// `path` is without its outer slashes, and `accepted` is the header `Accept`.
pub fn answer(
    served: &[Arc<Resource>],
    documents: &Documents,
    path: &str,
    accepted: &str,
) -> Result<Response> {
    let groups = groups::of(served);
    Ok(match path {
        "api" | "apis" if groups::wants_aggregated(accepted) => {
            ([(header::CONTENT_TYPE, groups::AGGREGATED)], Json(groups::aggregated(&groups, path == "api")))
                .into_response()
        }
        "openapi/v2" => [(header::CONTENT_TYPE, openapi::V2_CONTENT_TYPE)].into_response(),
        _ if let Some(rest) = path.strip_prefix("openapi/v3") => {
            let document = documents.get(&groups, rest).ok_or_else(ApiError::no_route)?;
            json_response(StatusCode::OK, document)
        }
        _ => Json(groups::document(&groups, path).ok_or_else(ApiError::no_route)?).into_response(),
    })
}
