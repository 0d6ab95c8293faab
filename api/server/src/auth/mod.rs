//! Who is asking, and whether they may. Every request passes here, those from this process too.
//!
//! Users get their rights from `rbac`, Hearth's own parts from `parts`, and node agents from `node`.

mod access;
mod identity;
mod node;
mod parts;
pub mod rbac;
pub mod revocation;
pub mod roles;
pub mod token;

use http::StatusCode;
use serde_json::{Value, json};

pub use self::access::Access;
pub use self::identity::{Certified, Identity, Member, authenticate, impersonated, read_certificate};
use crate::Api;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::request::Call;

/// Makes sure that a token has not been revoked, and that the cache has every change of rights that came before.
pub async fn confirm(api: &Api, identity: &Identity) -> Result<()> {
    match identity {
        Identity::Anonymous => {
            Err(unauthorised("send a client certificate, or a bearer token such as the one in admin.token"))
        }
        Identity::User(user) if identity.needs_confirming() => {
            api.cache.catch_up().await?;
            user.token.iter().try_for_each(|token| token.is_still_bound(&api.cache.read()))
        }
        Identity::User(_) | Identity::Part(_) | Identity::Node(_) => Ok(()),
    }
}

/// Whether nothing has been revoked that a request has shown.
pub fn is_still_signed_in(state: &State, identity: &Identity, certificate: Option<&Certified>) -> bool {
    let token = if let Identity::User(user) = identity { user.token.as_ref() } else { None };
    let is_good = |shown: &Certified| {
        !revocation::has_certificate(state, shown)
            && shown.member.as_ref().is_none_or(|member| crate::join::is_enrolled(state, member))
    };
    token.is_none_or(|token| token.is_still_bound(state).is_ok()) && certificate.is_none_or(is_good)
}

/// For a node, this leaves out all that depends on its Placements.
pub fn allows(state: &State, identity: &Identity, access: &Access<'_>) -> bool {
    match identity {
        Identity::Anonymous => false,
        _ if identity.is_master() || access.is_granted_by(roles::of_everyone()) => true,
        Identity::User(user) => {
            rbac::rules(state, user, access.namespace).any(|rules| access.is_granted_by(rules))
        }
        Identity::Part(name) => parts::allows(name, access),
        Identity::Node(_) => false,
    }
}

pub fn require(state: &State, identity: &Identity, access: &Access<'_>) -> Result<()> {
    if allows(state, identity, access) { Ok(()) } else { Err(denied(identity, access)) }
}

pub async fn authorise(api: &Api, call: &Call) -> Result<()> {
    match &call.identity {
        Identity::Node(host) => node::authorise(api, host, call).await,
        identity => require(&api.cache.read(), identity, &Access::of(call)),
    }
}

/// Whether `real` may act as `wanted`.
pub fn may_impersonate(state: &State, real: &Identity, wanted: &Identity) -> Result<()> {
    let (name, groups) = (wanted.to_string(), wanted.claimed_groups());
    let ask = |resource, namespace, name| Access {
        verb: "impersonate",
        resource,
        namespace,
        name,
        ..Access::default()
    };
    let user = match identity::service_account(&name) {
        Some((namespace, account)) => ask("serviceaccounts", namespace, account),
        None => ask("users", "", &name),
    };
    std::iter::once(user)
        .chain(groups.iter().map(|group| ask("groups", "", group)))
        .try_for_each(|access| require(state, real, &access))
}

/// The rules that depend on what is written. `stored` is `None` on creation.
pub fn may_write(state: &State, call: &Call, stored: Option<&Value>, object: &Value) -> Result<()> {
    let verdict = match &call.identity {
        Identity::Node(host) => node::may_write(state, host, call, stored, object),
        _ if call.resource.group == rbac::GROUP => rbac::forbid_escalation(state, call, stored, object),
        _ if call.resource.is::<hearth_types::GitSync>() => may_direct(state, call, stored, object),
        _ => Ok(()),
    };
    verdict.map_err(|why| {
        ApiError::forbidden(call.resource, object["metadata"]["name"].as_str().unwrap_or_default(), why)
    })
}

/// Whoever says what a GitSync fetches acts with the rights of its ServiceAccount.
fn may_direct(state: &State, call: &Call, stored: Option<&Value>, object: &Value) -> Result<(), String> {
    let name = object["spec"]["serviceAccountName"].as_str().unwrap_or_default();
    let access = Access {
        verb: "impersonate",
        resource: "serviceaccounts",
        namespace: &call.namespace,
        name,
        ..Access::default()
    };
    if stored.is_some_and(|stored| stored["spec"] == object["spec"]) || allows(state, &call.identity, &access)
    {
        return Ok(());
    }
    Err(format!("its spec can be set only by those who may impersonate the ServiceAccount {name}"))
}

/// In Kubernetes' words, which people search for.
fn denied(identity: &Identity, access: &Access<'_>) -> ApiError {
    let Access { group, resource, name, path, .. } = *access;
    let dot = if group.is_empty() { "" } else { "." };
    let subject = match name {
        _ if !path.is_empty() => String::new(),
        "" => format!("{resource}{dot}{group} is "),
        _ => format!("{resource}{dot}{group} {name:?} is "),
    };
    let message = format_args!("{subject}forbidden: User {:?} cannot {access}", identity.to_string());
    ApiError::new(StatusCode::FORBIDDEN, "Forbidden", message)
        .with_details(json!({"name": name, "group": group, "kind": resource}))
}

pub fn unauthorised(why: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "Unauthorized", format_args!("Unauthorized: {why}"))
}
