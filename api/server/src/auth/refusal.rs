//! The answers to a request that lacks credentials or rights.

use http::StatusCode;
use serde_json::json;

use super::access::Access;
use crate::error::ApiError;

/// In Kubernetes' words, which people search for.
pub fn denied(identity: &impl ToString, access: &Access<'_>) -> ApiError {
    let Access { group, resource, name, path, .. } = *access;
    let dot = if group.is_empty() { "" } else { "." };
    let subject = match name {
        _ if !path.is_empty() => String::new(),
        "" => format!("{resource}{dot}{group} is "),
        _ => format!("{resource}{dot}{group} {name:?} is "),
    };
    let message = format_args!("{subject}forbidden: User {:?} cannot {access}", identity.to_string());
    ApiError::new(StatusCode::FORBIDDEN, "Forbidden", message)
        .with_details(json!({"name": name, "group": group, "kind": resource}))
}

pub fn unauthorised(why: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "Unauthorized", format_args!("Unauthorized: {why}"))
}
