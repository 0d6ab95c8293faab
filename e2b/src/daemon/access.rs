//! Who may use a sandbox's daemon: whoever shows its access token or, for one file, a URL that is signed with that.

use axum::Extension;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use http::{HeaderMap, Method, StatusCode, Uri};
use k8s_openapi::jiff::Timestamp;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::Sandbox;
use super::transfer::FileQuery;
use crate::failure::{Failure, Result};

pub fn has_access_token(headers: &HeaderMap, token: &str) -> bool {
    let shown = headers.get("x-access-token");
    !token.is_empty() && shown.is_some_and(|shown| shown.as_bytes().ct_eq(token.as_bytes()).into())
}

/// What a signed URL claims.
pub struct Signature {
    shown: String,
    /// What was signed before the token, and after it.
    start: String,
    expires: Option<i64>,
}

impl Signature {
    pub fn of(method: &Method, uri: &Uri) -> Option<Self> {
        if uri.path() != "/files" {
            return None;
        }
        let query = FileQuery::of(uri).ok()?;
        let operation = if method == Method::POST { "write" } else { "read" };
        let start = format!("{}:{operation}:{}", query.path, query.username.unwrap_or_default());
        Some(Self { shown: query.signature?, start, expires: query.signature_expiration })
    }

    pub fn is_by(&self, token: &str) -> bool {
        let end = self.expires.map(|time| format!(":{time}")).unwrap_or_default();
        let hash = digest(&SHA256, format!("{}:{token}{end}", self.start).as_bytes());
        let expected = format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(hash));
        !token.is_empty() && bool::from(self.shown.as_bytes().ct_eq(expected.as_bytes()))
    }
}

pub async fn require(
    Extension(sandbox): Extension<Sandbox>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if !has_access_token(request.headers(), &sandbox.token) {
        let refuse = |why| Err(Failure::new(StatusCode::UNAUTHORIZED, why));
        match Signature::of(request.method(), request.uri()) {
            None => return refuse("this needs the sandbox's access token"),
            Some(signature) if !signature.is_by(&sandbox.token) => return refuse("invalid signature"),
            Some(Signature { expires: Some(time), .. }) if time < Timestamp::now().as_second() => {
                return refuse("signature is already expired");
            }
            Some(_) => {}
        }
    }
    Ok(next.run(request).await)
}
