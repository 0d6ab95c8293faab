//! Who is asking, and whether they may. Every request passes here, those from this process too.
//!
//! Users get their rights from `rbac`, Hearth's own parts from `parts`, and node agents from the strategy of each kind.

mod access;
mod identity;
mod parts;
pub mod rbac;
mod refusal;
pub mod revocation;
pub mod roles;
pub mod token;

pub use self::access::Access;
pub use self::identity::{Certified, Identity, Member, Peer, authenticate, impersonated, read_certificate};
pub use self::refusal::{denied, unauthorised};
use crate::cache::{Cache, State};
use crate::error::Result;

/// Makes sure that a token has not been revoked, and that the cache has every change of rights that came before.
pub async fn confirm(cache: &Cache, identity: &Identity) -> Result<()> {
    match identity {
        Identity::Anonymous => {
            Err(unauthorised("send a client certificate, or a bearer token such as the one in admin.token"))
        }
        Identity::User(user) if identity.needs_confirming() => {
            cache.catch_up().await?;
            user.token.iter().try_for_each(|token| token.is_still_bound(&cache.read()))
        }
        Identity::User(_) | Identity::Part(_) | Identity::Node(_) => Ok(()),
    }
}

/// Whether nothing has been revoked that a request has shown.
pub fn is_still_signed_in(state: &State, identity: &Identity, certificate: Option<&Certified>) -> bool {
    let token = if let Identity::User(user) = identity { user.token.as_ref() } else { None };
    let is_good = |shown: &Certified| {
        !revocation::has_certificate(state, shown)
            && shown.member.as_ref().is_none_or(|member| member.is_enrolled(state))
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

/// Whether `real` may act as `wanted`.
pub fn may_impersonate(state: &State, real: &Identity, wanted: &Identity) -> Result<()> {
    let name = wanted.to_string();
    let groups = wanted.claimed_groups();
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
