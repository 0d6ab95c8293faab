//! The questions of `kubectl auth`, and of servers that let the cluster judge their own callers. None of them is stored.

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, TokenReview};
use k8s_openapi::api::authorization::v1::{
    SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview,
};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::token::Claims;
use crate::auth::{self, Access, Identity, rbac, roles};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::names::Names;
use crate::registry::{Nature, Resource, Settings};

const DESCRIPTION: &str = "Asks who someone is, or what they may do.";

pub fn resources() -> [Resource; 5] {
    let review = |names, answer| Resource {
        namespaced: false,
        nature: Nature::Review(answer),
        ..Resource::new(names, DESCRIPTION)
    };
    [
        review(Names::of::<SelfSubjectReview>(), who),
        review(Names::of::<SelfSubjectAccessReview>(), may),
        review(Names::of::<SelfSubjectRulesReview>(), rules),
        review(Names::of::<SubjectAccessReview>(), may_another),
        review(Names::of::<TokenReview>(), whose),
    ]
}

fn who(_: &State, _: &Settings, identity: &Identity, _: &Value) -> Result<Value> {
    let groups = if let Identity::User(user) = identity { user.groups() } else { identity.claimed_groups() };
    Ok(json!({"userInfo": {"username": identity.to_string(), "groups": groups}}))
}

fn may(state: &State, _: &Settings, identity: &Identity, review: &Value) -> Result<Value> {
    Ok(json!({"allowed": auth::allows(state, identity, &asked(&review["spec"])?)}))
}

fn may_another(state: &State, _: &Settings, _: &Identity, review: &Value) -> Result<Value> {
    let spec = &review["spec"];
    let groups = Vec::deserialize(&spec["groups"]).unwrap_or_default();
    let subject = Identity::named(spec["user"].as_str().unwrap_or_default(), groups);
    Ok(json!({"allowed": auth::allows(state, &subject, &asked(spec)?)}))
}

/// It knows the tokens of ServiceAccounts.
fn whose(state: &State, settings: &Settings, _: &Identity, review: &Value) -> Result<Value> {
    let token = review["spec"]["token"].as_str().unwrap_or_default();
    let mut audiences: Vec<String> = Vec::deserialize(&review["spec"]["audiences"]).unwrap_or_default();
    let verified = if audiences.is_empty() {
        Claims::verify(&settings.seal, token)
    } else {
        Claims::verify_for(&settings.seal, token, &audiences)
    };
    let claims = match verified.and_then(|claims| claims.is_still_bound(state).map(|()| claims)) {
        Ok(claims) => claims,
        Err(refusal) => return Ok(json!({"authenticated": false, "user": {}, "error": refusal.to_string()})),
    };
    audiences.retain(|audience| claims.aud.contains(audience));
    let mut user =
        who(state, settings, &Identity::named(&claims.sub, Vec::new()), review)?["userInfo"].take();
    user["uid"] = claims.account_uid().into();
    Ok(json!({"authenticated": true, "user": user, "audiences": audiences}))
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

fn rules(state: &State, _: &Settings, identity: &Identity, review: &Value) -> Result<Value> {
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
