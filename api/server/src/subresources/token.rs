//! A ServiceAccount's subresource `token`, which answers `kubectl create token`.

use axum::response::Response;
use http::StatusCode;
use k8s_openapi::api::authentication::v1::TokenRequestSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Api;
use crate::auth::Identity;
use crate::auth::token::Claims;
use crate::error::{ApiError, Result};
use crate::request::Call;
use crate::wire::json_response;

pub async fn issue(api: &Api, call: &Call, request: &Value, is_dry: bool) -> Result<Response> {
    let mut spec = Option::<TokenRequestSpec>::deserialize(&request["spec"])
        .map_err(ApiError::bad_request)?
        .unwrap_or_default();
    api.cache.catch_up().await?;
    let claims = Claims::new(&api.cache.read(), &call.namespace, &call.name, &spec)?;
    if let Identity::Node(host) = &call.identity
        && claims.host_of_pod(&api.cache.read()).as_ref() != Some(host)
    {
        return Err(ApiError::forbidden(
            &call.resource,
            &call.name,
            "a node gets only tokens that are bound to its own Pods",
        ));
    }
    spec.audiences = claims.aud.clone();
    spec.expiration_seconds = Some(claims.exp - claims.iat);
    let status = json!({"token": if is_dry { String::new() } else { claims.sign(&api.keys.seal) }, "expirationTimestamp": Timestamp::from_second(claims.exp).ok().map(Time)});
    let metadata = json!({"name": call.name, "namespace": call.namespace});
    let answer = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": metadata, "spec": spec, "status": status});
    Ok(json_response(StatusCode::CREATED, answer.to_string()))
}
