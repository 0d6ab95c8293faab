//! Errors as E2B's clients read them. The status decides which exception the user's code gets.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use hearth_client::Error;
use http::StatusCode;
use serde_json::{Value, json};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The refusals of the guest API which mean that the sandbox does not run.
const NOT_RUNNING: [&str; 5] = ["finished", "stalled", "stopped", "suspended", "terminating"];

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
    /// More fields of its JSON.
    details: Vec<(&'static str, Value)>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), details: Vec::new() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// For the few that clients tell apart by a word.
    pub(crate) fn with_code(self, code: &'static str) -> Self {
        self.with("error_code", code)
    }

    pub fn about_sandbox(self, id: &str) -> Self {
        self.with("sandboxId", id)
    }

    fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.details.push((name, value.into()));
        self
    }

    /// Clients know this one by its words.
    pub fn sandbox_gone() -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "The sandbox was not found")
    }

    /// For a port of a sandbox that could not be connected to.
    pub fn of_port(port: u16, error: Error) -> Self {
        match &error {
            Error::Refused { status: 404, .. } => Self::sandbox_gone(),
            Error::Refused { status: 502, .. } => {
                let message = "The sandbox is running but port is not open";
                Self::new(StatusCode::BAD_GATEWAY, message).with("port", port)
            }
            _ => error.into(),
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut body = json!({"code": self.status.as_u16(), "message": self.message});
        for (name, value) in &self.details {
            body[name] = value.clone();
        }
        body
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            _ if NOT_RUNNING.contains(&error.code()) => return Self::sandbox_gone(),
            _ if error.code() == "unknown_user" => StatusCode::UNAUTHORIZED,
            Error::Refused { status: 422, .. } => StatusCode::BAD_REQUEST,
            // Clients send a request again after 502 to 504, and this one may have taken effect.
            Error::Refused { status: 502..=504, .. } => StatusCode::INTERNAL_SERVER_ERROR,
            Error::Refused { status, .. } => {
                StatusCode::from_u16(*status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if hearth_client::write::is_over_quota(&error) => {
                Self::new(StatusCode::TOO_MANY_REQUESTS, &status.message)
            }
            _ => Error::from(error).into(),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self.to_json())).into_response()
    }
}
