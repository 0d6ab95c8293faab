//! Refusals, in the `Status` form that Kubernetes clients read.

use std::fmt::{self, Display};

use axum::Json;
use axum::response::{IntoResponse, Response};
use hearth_store::StoreError;
use hearth_types::manifest::Exhausted;
use hearth_types::validation::{Fault, Problem};
use http::StatusCode;
use serde_json::{Value, json};

use crate::names::Names;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct ApiError {
    code: StatusCode,
    reason: &'static str,
    message: String,
    details: Option<Box<Value>>,
    /// For a paged list that can go on all the same.
    continuation: Option<String>,
}

impl ApiError {
    pub fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: None, continuation: None }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    pub fn too_many_parts(exhausted: Exhausted) -> Self {
        Self::too_large(format_args!("the request is refused: {exhausted}"))
    }

    pub fn unsupported_media(message: impl Display) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
    }

    pub fn unprocessable(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    pub fn timeout(message: impl Display) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    pub fn expired(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
    }

    pub fn wrong_method() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::not_allowed(message)
    }

    pub fn not_allowed(message: impl Display) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub fn not_found(resource: &Names, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", format_args!("{resource} {name:?} not found"))
            .about(resource, name)
    }

    pub fn already_exists(resource: &Names, name: &str, is_deleting: bool) -> Self {
        let state = if is_deleting { "object is being deleted: " } else { "" };
        Self::new(
            StatusCode::CONFLICT,
            "AlreadyExists",
            format_args!("{state}{resource} {name:?} already exists"),
        )
        .about(resource, name)
    }

    pub fn conflict(resource: &Names, name: &str, why: impl Display) -> Self {
        let message = format_args!("Operation cannot be fulfilled on {resource} {name:?}: {why}");
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(resource, name)
    }

    /// Repeats the cause by itself, for a client that puts it in a message of its own.
    pub fn with_cause(mut self, cause: &str) -> Self {
        self.details.get_or_insert_default()["causes"] = serde_json::json!([{"message": cause}]);
        self
    }

    pub fn forbidden(resource: &Names, name: &str, why: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", format_args!("{resource} {name:?} is forbidden: {why}"))
            .about(resource, name)
    }

    pub fn invalid(resource: &Names, name: &str, problems: &[Problem]) -> Self {
        let cause = |Problem { field, fault, message }: &Problem| {
            let reason = match fault {
                Fault::Required => "FieldValueRequired",
                Fault::Invalid => "FieldValueInvalid",
                Fault::Forbidden => "FieldValueForbidden",
                Fault::NotSupported => "FieldValueNotSupported",
                Fault::Duplicate => "FieldValueDuplicate",
            };
            json!({"reason": reason, "field": field, "message": message})
        };
        let listed = problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("; ");
        let causes: Vec<Value> = problems.iter().map(cause).collect();
        Self::unprocessable(format_args!("{} {name:?} is invalid: {listed}", resource.kind)).with_details(
            json!({"name": name, "group": resource.group, "kind": resource.kind, "causes": causes}),
        )
    }

    pub fn with_details(self, details: Value) -> Self {
        Self { details: Some(details.into()), ..self }
    }

    pub fn with_continuation(self, continuation: Option<String>) -> Self {
        Self { continuation, ..self }
    }

    fn about(self, resource: &Names, name: &str) -> Self {
        self.with_details(json!({"name": name, "group": resource.group, "kind": resource.plural}))
    }

    pub fn code(&self) -> StatusCode {
        self.code
    }

    pub fn to_status(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": self.continuation.as_ref().map_or(json!({}), |token| json!({"continue": token})),
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": self.reason,
            "message": self.message,
            "details": self.details.as_deref().unwrap_or(&json!({})),
        })
    }
}

impl Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let pause = self.details.as_ref().and_then(|details| details["retryAfterSeconds"].as_u64());
        let headers = pause.map(|seconds| [(http::header::RETRY_AFTER, seconds.to_string())]);
        (self.code, headers, Json(self.to_status())).into_response()
    }
}
