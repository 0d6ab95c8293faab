//! The questions of `kubectl auth whoami` and `kubectl auth can-i`. None of them is stored.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SelfSubjectRulesReview};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use crate::auth::{self, Access, Identity, rbac, roles};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::names::Names;
use crate::registry::{Nature, Resource};

const DESCRIPTION: &str = "Asks who you are, or what you may do. `kubectl auth` sends it.";

pub fn resources() -> [Resource; 3] {
    let review = |names, answer| Resource {
        namespaced: false,
        nature: Nature::Review(answer),
        ..Resource::new(names, DESCRIPTION)
    };
    [
        review(Names::of::<SelfSubjectReview>(), who),
        review(Names::of::<SelfSubjectAccessReview>(), may),
        review(Names::of::<SelfSubjectRulesReview>(), rules),
    ]
}

fn who(_: &State, identity: &Identity, _: &Value) -> Result<Value> {
    let groups = if let Identity::User(user) = identity { user.groups() } else { identity.claimed_groups() };
    Ok(json!({"userInfo": {"username": identity.to_string(), "groups": groups}}))
}

fn may(state: &State, identity: &Identity, review: &Value) -> Result<Value> {
    Ok(json!({"allowed": auth::allows(state, identity, &asked(&review["spec"])?)}))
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

fn rules(state: &State, identity: &Identity, review: &Value) -> Result<Value> {
    let namespace = review["spec"]["namespace"].as_str().unwrap_or_default();
    let mut held = roles::of_everyone().to_vec();
    match identity {
        _ if identity.is_master() => held = roles::everything(),
        Identity::User(user) => held.extend(rbac::rules(state, user, namespace).flatten().cloned()),
        Identity::Anonymous | Identity::Part(_) | Identity::Node(_) => {}
    }
    let (of_resources, of_paths): (Vec<PolicyRule>, Vec<_>) =
        held.into_iter().partition(|rule| rule.non_resource_urls.is_none());
    Ok(json!({"resourceRules": of_resources, "nonResourceRules": of_paths, "incomplete": identity.is_ours()}))
}
