//! Lets a node or a gateway into the cluster.
//!
//! A token is signed and not stored. It starts with the hash of the authority's certificate, by which the newcomer knows us. Its
//! certificate counts for as long as its Host has the hash of its key, so a name cannot be taken over, and deleting the Host revokes it.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::fleet::{self, JoinRequest, Role, TokenRequest, Welcome};
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::{Digest, Host, name};
use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use rcgen::{PublicKeyData, SubjectPublicKeyInfo};
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::api::Api;
use crate::auth::{Identity, Member, revocation, unauthorised};
use crate::error::{ApiError, Result};
use crate::names::{Key, Names};

const LONGEST_RENEWAL_SECONDS: u64 = 24 * 3600;

fn signed(api: &Api, text: &str) -> String {
    format!("{text}.{}", hex::encode(&api.keys.seal.sign_token(&format!("join {text}")).as_ref()[..16]))
}

/// `HASH.ROLE.EXPIRES.ISSUED.SIGNATURE`, with the first time in seconds and the second in microseconds.
pub fn token(api: &Api, TokenRequest { role, seconds }: TokenRequest) -> serde_json::Value {
    let authority = Digest::of(api.keys.authority.certificate().as_bytes());
    let now = Timestamp::now();
    let text = format!(
        "{}.{}.{}.{}",
        authority.hex(),
        role.name(),
        now.as_second() + i64::from(seconds),
        now.as_microsecond()
    );
    json!({"token": signed(api, &text), "servers": servers(api)})
}

async fn check_token(api: &Api, role: Role, token: &str) -> Result<()> {
    let (text, _) = token.rsplit_once('.').unwrap_or_default();
    let parts: Vec<&str> = text.split('.').collect();
    let number = |index: usize| parts.get(index).and_then(|part| part.parse().ok()).unwrap_or(0);
    let is_ours = bool::from(token.as_bytes().ct_eq(signed(api, text).as_bytes()));
    if !is_ours || parts.get(1) != Some(&role.name()) {
        return Err(unauthorised(&format!("that is not this cluster's token for a {}", role.name())));
    }
    if number(2) <= Timestamp::now().as_second() {
        return Err(unauthorised("the token has expired; make another with `hearth token create`"));
    }
    api.cache.catch_up().await?;
    if revocation::has_join_token(
        &api.cache.read(),
        token,
        Timestamp::from_microsecond(number(3)).unwrap_or_default(),
    ) {
        return Err(unauthorised("the token has been revoked; make another with `hearth token create`"));
    }
    Ok(())
}

/// Ours first.
fn servers(api: &Api) -> Vec<String> {
    let listed =
        api.cache.read().get(&Names::of::<ConfigMap>(), &Key::new(HOST_LEASE_NAMESPACE, fleet::SERVERS));
    let listed = listed.and_then(|listed| listed.typed::<ConfigMap>().ok()?.data).unwrap_or_default();
    std::iter::once(api.url.clone()).chain(listed.into_values().filter(|url| *url != api.url)).collect()
}

/// `shown` is who the connection's certificate is of, which has been confirmed.
pub async fn admit(
    api: &Arc<Api>,
    JoinRequest { role, name, public_key, token }: JoinRequest,
    shown: Option<&Member>,
) -> Result<Welcome> {
    let key = SubjectPublicKeyInfo::from_pem(&public_key)
        .map_err(|_| ApiError::bad_request("publicKey is not a public key in PEM"))?;
    let member = Member { role, host: name, key: Digest::of(key.der_bytes()).to_string() };
    match token {
        Some(token) => {
            check_token(api, role, &token).await?;
            name::dns_subdomain(&member.host)
                .map_err(|rule| ApiError::bad_request(format_args!("the name {rule}")))?;
            enrol(api, &member).await?;
        }
        None if shown == Some(&member) => {}
        None => return Err(unauthorised("joining takes a token from `hearth token create`")),
    }
    let lifetime = api.certificate_lifetime;
    let host_name = format!("{}.{}.hearth", member.host, role.name());
    let certificate = api
        .keys
        .authority
        .for_member(&member.user(), &member.group(), host_name, &key, lifetime)
        .map_err(ApiError::internal)?;
    Ok(Welcome {
        authority: api.keys.authority.certificate().into(),
        certificate,
        renew_at: Timestamp::now().as_second() + (lifetime.as_secs() / 3).min(LONGEST_RENEWAL_SECONDS) as i64,
        servers: servers(api),
        cluster_ranges: api.settings.cluster_ranges.clone(),
        domain: api.settings.site.domain.clone(),
        gateway_port: api.settings.site.port,
        gateway_tls_port: api.settings.site.tls_port,
    })
}

/// Safe to repeat with the same key.
async fn enrol(api: &Arc<Api>, Member { role, host: name, key }: &Member) -> Result<()> {
    let hosts = kube::Api::<Host>::all(api.client(Identity::Part("join")).kube());
    let annotation = role.key_annotation();
    let failed = |error: kube::Error| ApiError::unavailable(write::explain(&error));
    let refuse = |why: String| Err(ApiError::new(StatusCode::CONFLICT, "Conflict", why));
    match (hosts.get_opt(name).await.map_err(failed)?, role) {
        (Some(host), _) if host.annotations().get(&annotation) == Some(key) => Ok(()),
        (Some(host), Role::Gateway) if !host.annotations().contains_key(&annotation) => {
            write::merge(&hosts, &host.metadata, json!({"metadata": {"annotations": {annotation: key}}}))
                .await
                .map(drop)
                .map_err(failed)
        }
        (Some(_), Role::Gateway) => refuse(format!(
            "the Host {name} has had another gateway; remove its annotation {annotation} to revoke that"
        )),
        (Some(_), Role::Node) => refuse(format!(
            "the name {name} is another host's; choose one with --name, or delete that Host if it is gone for good"
        )),
        (None, Role::Gateway) => refuse(format!(
            "there is no Host {name}; a gateway reaches Machines through the node on its own computer, so join that first"
        )),
        (None, Role::Node) => {
            let mut host = Host::new(name, Default::default());
            host.annotations_mut().insert(annotation, key.clone());
            hosts.create(&Default::default(), &host).await.map(drop).map_err(failed)
        }
    }
}

/// Fails unless the Host still has this member's key.
pub async fn confirm(api: &Api, member: &Member) -> Result<()> {
    if !member.is_enrolled(&api.cache.read()) {
        // It may have joined through another server a moment ago.
        api.cache.catch_up().await?;
    }
    if member.is_enrolled(&api.cache.read()) {
        Ok(())
    } else {
        Err(unauthorised(&format!(
            "the Host {} was deleted, which has revoked this certificate",
            member.host
        )))
    }
}
