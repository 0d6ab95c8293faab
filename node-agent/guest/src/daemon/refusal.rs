//! Refusals, as `{error, detail}` with a status code.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use axum::Json;
use axum::extract::rejection::{BytesRejection, JsonRejection, QueryRejection};
use axum::response::{IntoResponse, Response};
use hearth_sandbox::Refusal;
use http::StatusCode;

pub type Answer<T> = Result<T, Refused>;

#[derive(Debug)]
pub struct Refused(pub StatusCode, pub Refusal);

impl Refused {
    pub fn new(status: StatusCode, error: &str, detail: impl Display) -> Self {
        Self(status, Refusal { error: error.into(), detail: detail.to_string(), exit_code: None })
    }

    pub fn malformed(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed_request", detail)
    }

    /// For a failed operation on `subject`, which is usually a path.
    pub fn io(subject: impl Display, error: &io::Error) -> Self {
        let (status, word) = match error.kind() {
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                (StatusCode::INSUFFICIENT_STORAGE, "disk_full")
            }
            ErrorKind::FileTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            ErrorKind::InvalidData => (StatusCode::BAD_REQUEST, "bad_archive"),
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                (StatusCode::BAD_REQUEST, "not_permitted")
            }
            ErrorKind::DirectoryNotEmpty => (StatusCode::CONFLICT, "not_empty"),
            ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::AlreadyExists
            | ErrorKind::InvalidInput
            | ErrorKind::InvalidFilename
            | ErrorKind::CrossesDevices
            | ErrorKind::ResourceBusy => (StatusCode::BAD_REQUEST, "bad_path"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "io_error"),
        };
        Self::new(status, word, format_args!("{subject}: {error}"))
    }
}

impl From<QueryRejection> for Refused {
    fn from(rejection: QueryRejection) -> Self {
        Self::malformed(rejection.body_text())
    }
}

impl From<JsonRejection> for Refused {
    fn from(rejection: JsonRejection) -> Self {
        Self::malformed(rejection.body_text())
    }
}

/// Reads JSON whatever the request says that it is, since `curl -d` calls everything a form.
pub fn json_body<T: serde::de::DeserializeOwned>(body: Result<bytes::Bytes, BytesRejection>) -> Answer<T> {
    let body = body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Refused::new(rejection.status(), "too_large", "the request is larger than the limit of 2 MiB")
        }
        _ => Refused::malformed(rejection.body_text()),
    })?;
    serde_json::from_slice(&body).map_err(Refused::malformed)
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
