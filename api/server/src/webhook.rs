//! `POST /webhooks/NAMESPACE/NAME`, with which a forge tells a GitSync of a push. The signature is its only credential,
//! and nothing else of it is read: the most that it can cause is a fetch.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use hearth_types::git_sync::WEBHOOK_KEY;
use hearth_types::{GitSync, labels, limits};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use ring::hmac;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use crate::api::Api;
use crate::auth::{self, Identity};
use crate::error::{ApiError, Result};
use crate::names::{Key, Names, Typed};
use crate::wire::body;

/// Anyone can send one, so they have places of their own, and take none from users.
static PLACES: Semaphore = Semaphore::const_new(32);

/// `target` is `NAMESPACE/NAME`.
pub async fn answer(api: &Arc<Api>, target: &str, headers: &HeaderMap, body: &mut Body) -> Result<Response> {
    let _place =
        PLACES.try_acquire().map_err(|_| ApiError::unavailable("too many webhooks are in flight"))?;
    let (namespace, name) = target.split_once('/').unwrap_or_default();
    let token = token_of(api, namespace, name);
    // The same work and one answer for every cause, so that it does not tell what exists.
    let deadline = api.limits.client_deadline;
    let reading = signature_of(body, token.as_deref().unwrap_or_default());
    let signature = tokio::time::timeout(deadline, reading).await.map_err(|_| body::late(deadline))??;
    if !token.is_some_and(|token| is_signed(headers, &signature, &token)) {
        return Err(auth::unauthorised("sign the call with the `token` of the GitSync's webhookSecretRef"));
    }
    let request =
        Patch::Merge(json!({"metadata": {"annotations": {labels::SYNC_REQUEST: Timestamp::now()}}}));
    let syncs = api.client(Identity::Part("webhook")).api::<GitSync>(namespace);
    syncs
        .patch(name, &PatchParams::default(), &request)
        .await
        .map_err(|_| ApiError::unavailable("the request could not be noted"))?;
    Ok(StatusCode::ACCEPTED.into_response())
}

fn token_of(api: &Api, namespace: &str, name: &str) -> Option<Vec<u8>> {
    fn cached<K: Typed + serde::de::DeserializeOwned>(api: &Api, namespace: &str, name: &str) -> Option<K> {
        let object = api.cache.read().get(&Names::of::<K>(), &Key::new(namespace, name))?;
        serde_json::from_value(object.value()).ok()
    }
    let secret: Secret =
        cached(api, namespace, &cached::<GitSync>(api, namespace, name)?.spec.webhook_secret_ref?.name)?;
    Some(secret.data?.get(WEBHOOK_KEY)?.0.trim_ascii().to_vec()).filter(|token| !token.is_empty())
}

/// Anyone can send a body, and a large push makes a large one. So none of it is kept.
async fn signature_of(body: &mut Body, token: &[u8]) -> Result<hmac::Tag> {
    let mut signer = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, token));
    let mut received: u64 = 0;
    while received.saturating_add(body.size_hint().lower()) <= limits::WEBHOOK_BYTES as u64 {
        let Some(frame) = body.frame().await else { return Ok(signer.sign()) };
        if let Some(data) = frame.map_err(ApiError::bad_request)?.data_ref() {
            received += data.len() as u64;
            signer.update(data);
        }
    }
    Err(ApiError::too_large("the webhook is larger than the limit of 25 MiB"))
}

/// As GitHub, Gitea, Forgejo and Bitbucket sign, or with the token itself as GitLab sends it.
fn is_signed(headers: &HeaderMap, expected: &hmac::Tag, token: &[u8]) -> bool {
    let signature = |name| hex::decode(headers.get(name)?.as_bytes().strip_prefix(b"sha256=")?).ok();
    match signature("x-hub-signature-256").or_else(|| signature("x-hub-signature")) {
        Some(signature) => signature.ct_eq(expected.as_ref()).into(),
        None => headers.get("x-gitlab-token").is_some_and(|sent| sent.as_bytes().ct_eq(token).into()),
    }
}
