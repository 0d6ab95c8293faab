//! Answers to `kubectl auth whoami`, `auth can-i` and `create token`. None of them is stored.

use axum::response::Response;
use http::StatusCode;
use k8s_openapi::api::authentication::v1::TokenRequestSpec;
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{json_response, write};
use crate::Api;
use crate::auth::token::Claims;
use crate::auth::{self, Access, Identity, rbac, roles};
use crate::error::{ApiError, Result};
use crate::request::Call;

pub fn answer(api: &Api, call: &Call, mut review: Value) -> Result<Response> {
    write::identify(call, &mut review)?;
    review["metadata"] = json!({});
    review["status"] = match call.resource.kind.as_str() {
        "SelfSubjectAccessReview" => {
            json!({"allowed": auth::allows(&api.cache.read(), &call.identity, &asked(&review["spec"])?)})
        }
        "SelfSubjectRulesReview" => {
            rules(api, &call.identity, review["spec"]["namespace"].as_str().unwrap_or_default())
        }
        _ => {
            let groups = if let Identity::User(user) = &call.identity {
                user.groups()
            } else {
                call.identity.claimed_groups()
            };
            json!({"userInfo": {"username": call.identity.to_string(), "groups": groups}})
        }
    };
    Ok(json_response(StatusCode::CREATED, review.to_string()))
}

fn asked(spec: &Value) -> Result<Access<'_>> {
    let attributes = spec.get("resourceAttributes").or(spec.get("nonResourceAttributes"));
    let attributes = attributes
        .ok_or_else(|| ApiError::unprocessable("spec needs resourceAttributes or nonResourceAttributes"))?;
    let [verb, group, resource, subresource, namespace, name, path] =
        ["verb", "group", "resource", "subresource", "namespace", "name", "path"]
            .map(|field| attributes[field].as_str().unwrap_or_default());
    Ok(Access { verb, group, resource, subresource, namespace, name, path, field_selector: "" })
}

fn rules(api: &Api, identity: &Identity, namespace: &str) -> Value {
    let mut held = roles::of_everyone().to_vec();
    match identity {
        _ if identity.is_master() => held = roles::everything(),
        Identity::User(user) => {
            held.extend(rbac::rules(&api.cache.read(), user, namespace).flatten().cloned())
        }
        Identity::Anonymous | Identity::Part(_) | Identity::Node(_) => {}
    }
    let (of_resources, of_paths): (Vec<PolicyRule>, Vec<_>) =
        held.into_iter().partition(|rule| rule.non_resource_urls.is_none());
    json!({"resourceRules": of_resources, "nonResourceRules": of_paths, "incomplete": identity.is_ours()})
}

pub async fn token(api: &Api, call: &Call, request: &Value, is_dry: bool) -> Result<Response> {
    let mut spec = Option::<TokenRequestSpec>::deserialize(&request["spec"])
        .map_err(ApiError::bad_request)?
        .unwrap_or_default();
    api.cache.catch_up().await?;
    let claims = Claims::new(&api.cache.read(), &call.namespace, &call.name, &spec)?;
    (spec.audiences, spec.expiration_seconds) = (claims.aud.clone(), Some(claims.exp - claims.iat));
    let status = json!({"token": if is_dry { String::new() } else { claims.sign(&api.keys.seal) }, "expirationTimestamp": Timestamp::from_second(claims.exp).ok().map(Time)});
    let metadata = json!({"name": call.name, "namespace": call.namespace});
    let answer = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": metadata, "spec": spec, "status": status});
    Ok(json_response(StatusCode::CREATED, answer.to_string()))
}
