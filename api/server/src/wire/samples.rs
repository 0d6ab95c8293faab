//! A stream of measurements, as one line of JSON each.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use hearth_types::traffic::INTERVAL;
use http::header;
use serde::Serialize;

use crate::error::Result;

/// So that a token that has been revoked does not go on working.
const MOST_SAMPLES: usize = 1800;

/// A first measurement that fails is the answer. A later one ends the stream, and the client asks again to learn why.
pub async fn each_second<T: Serialize + Send + 'static, F: Future<Output = Result<T>> + Send>(
    mut measure: impl FnMut() -> F + Send + 'static,
) -> Result<Response> {
    let first = measure().await?;
    let later = stream::unfold(measure, |mut measure| async {
        tokio::time::sleep(INTERVAL).await;
        Some((measure().await.ok()?, measure))
    });
    let lines = stream::iter([first])
        .chain(later)
        .take(MOST_SAMPLES)
        .map(|sample| Ok::<_, Infallible>(format!("{}\n", serde_json::json!(sample))));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}
