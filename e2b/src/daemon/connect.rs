//! The Connect protocol with JSON, which is all that E2B's clients use of it.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

use crate::failure::Failure;

pub const MESSAGE_BYTES: usize = 32 << 20;
const IS_LAST: u8 = 2;
const USUAL_KEEPALIVE: Duration = Duration::from_secs(30);

pub struct CallError(pub Failure);

pub type Answer<T = Json<Value>> = Result<T, CallError>;

impl<E: Into<Failure>> From<E> for CallError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl CallError {
    fn to_json(&self) -> Value {
        let code = match self.0.status.as_u16() {
            400 | 413 => "invalid_argument",
            401 => "unauthenticated",
            403 => "permission_denied",
            404 => "not_found",
            408 => "deadline_exceeded",
            409 => "already_exists",
            410 | 412 => "failed_precondition",
            429 => "resource_exhausted",
            502 | 503 => "unavailable",
            _ => "internal",
        };
        json!({"code": code, "message": self.0.message})
    }
}

impl IntoResponse for CallError {
    fn into_response(self) -> Response {
        (self.0.status, Json(self.to_json())).into_response()
    }
}

fn parse<T: DeserializeOwned>(message: &[u8]) -> Answer<T> {
    Ok(serde_json::from_slice(message)
        .map_err(|error| Failure::invalid(format_args!("the message must be JSON: {error}")))?)
}

/// The message of a call that has no stream.
pub struct Unary<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Unary<T> {
    type Rejection = CallError;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let body = Bytes::from_request(request, state).await;
        parse(&body.map_err(|rejection| Failure::invalid(rejection.body_text()))?).map(Self)
    }
}

/// Each is a byte of flags, its length, and then itself.
pub fn messages<T: DeserializeOwned>(body: Body) -> BoxStream<'static, Answer<T>> {
    let frames = LengthDelimitedCodec::builder()
        .length_field_offset(1)
        .max_frame_length(MESSAGE_BYTES)
        .length_adjustment(5)
        .num_skip(0)
        .new_read(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let read = |frame: io::Result<BytesMut>| {
        let mut frame =
            frame.map_err(|error| Failure::invalid(format_args!("the stream is broken: {error}")))?;
        frame.advance(5);
        parse(&frame)
    };
    frames.map(read).boxed()
}

/// That of a call whose answer is a stream.
pub async fn only_message<T: DeserializeOwned>(body: Body) -> Answer<T> {
    let mut all = messages(body);
    let first = all.next().await.ok_or_else(|| Failure::invalid("the request has no message"))?;
    // Until its end is read, the connection can carry no other request.
    all.next().await;
    first
}

fn frame(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let mut frame = BytesMut::with_capacity(5 + text.len());
    frame.put_u8(flags);
    frame.put_u32(text.len() as u32);
    frame.put_slice(text.as_bytes());
    frame.freeze()
}

pub type Messages = BoxStream<'static, Answer<Value>>;

/// A sandbox that has gone breaks the stream off, which is how clients know it.
pub fn respond(messages: Answer<Messages>) -> Response {
    let frames = match messages {
        Err(error) => stream::iter([Ok(frame(IS_LAST, &json!({"error": error.to_json()})))]).boxed(),
        Ok(messages) => stream::unfold(Some(messages), async |messages| {
            let mut messages = messages?;
            Some(match messages.next().await {
                Some(Ok(message)) => (Ok(frame(0, &message)), Some(messages)),
                Some(Err(error)) if error.0.status == StatusCode::BAD_GATEWAY => {
                    (Err(io::Error::other(error.0.message)), None)
                }
                Some(Err(error)) => (Ok(frame(IS_LAST, &json!({"error": error.to_json()}))), None),
                None => (Ok(frame(IS_LAST, &json!({}))), None),
            })
        })
        .boxed(),
    };
    ([(header::CONTENT_TYPE, "application/connect+json")], Body::from_stream(frames)).into_response()
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok().filter(|number| *number > 0)
}

pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    number(headers, "connect-timeout-ms").map(Duration::from_millis)
}

/// Sends `keepalive` whenever the stream has been silent for as long as the client asks.
pub fn kept_alive(messages: Messages, headers: &HeaderMap, keepalive: Value) -> Messages {
    let interval = number(headers, "keepalive-ping-interval").map_or(USUAL_KEEPALIVE, Duration::from_secs);
    stream::unfold((messages, keepalive), move |(mut messages, keepalive)| async move {
        let next = tokio::time::timeout(interval, messages.next())
            .await
            .unwrap_or_else(|_| Some(Ok(keepalive.clone())));
        Some((next?, (messages, keepalive)))
    })
    .boxed()
}
