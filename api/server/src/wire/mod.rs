//! The encodings that clients send and ask for.

pub mod body;
pub mod form;
pub mod patch;
mod protobuf;
#[cfg(test)]
pub mod random;
pub mod samples;
mod strategic;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};

pub fn json_response(code: StatusCode, json: impl Into<Body>) -> Response {
    (code, [(header::CONTENT_TYPE, body::JSON)], json.into()).into_response()
}

/// kubectl prints it.
pub fn add_warning(response: &mut Response, text: &str) {
    let warning = format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    response.headers_mut().extend(HeaderValue::try_from(warning).map(|value| (header::WARNING, value)));
}
