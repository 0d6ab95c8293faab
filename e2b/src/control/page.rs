//! Lists in pages. A page's token is the key of its last item, so that changes in between skip and repeat nothing.

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Failure, Result};

const USUAL_LIMIT: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Page {
    limit: Option<usize>,
    next_token: Option<String>,
    order: Option<String>,
}

/// Sorts by age.
pub fn key(created: Timestamp, name: &str) -> String {
    format!("{:020} {name}", created.as_microsecond())
}

impl Page {
    /// Each item has its key. The newest come first, unless the other order is asked for.
    pub fn of(&self, mut items: Vec<(String, Value)>) -> Result<Response> {
        let is_ascending = self.order.as_deref() == Some("asc");
        items.sort_by(|(a, _), (b, _)| if is_ascending { a.cmp(b) } else { b.cmp(a) });
        if let Some(token) = &self.next_token {
            let last = BASE64_URL_SAFE_NO_PAD
                .decode(token)
                .map_err(|_| Failure::invalid("nextToken is not one of ours"))?;
            items.retain(
                |(key, _)| if is_ascending { key.as_bytes() > &last[..] } else { key.as_bytes() < &last[..] },
            );
        }
        let limit = self.limit.unwrap_or(USUAL_LIMIT).max(1);
        let next = (items.len() > limit).then(|| BASE64_URL_SAFE_NO_PAD.encode(&items[limit - 1].0));
        let mut response =
            Json(Vec::from_iter(items.into_iter().take(limit).map(|(_, item)| item))).into_response();
        if let Some(token) = next.and_then(|token| HeaderValue::try_from(token).ok()) {
            response.headers_mut().insert("x-next-token", token);
        }
        Ok(response)
    }
}
