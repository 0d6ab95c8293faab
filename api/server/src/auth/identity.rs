//! Learns who is asking: from this process, a bearer token, or a client certificate.

use std::fmt;
use std::sync::{Arc, LazyLock};

use hearth_types::fleet::Role;
use hearth_types::{Digest, Host};
use http::header;
use http::request::Parts;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use subtle::ConstantTimeEq;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use super::refusal::unauthorised;
use super::token::{Claims, SERVICE_ACCOUNT_PREFIX};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::keys::{self, GROUP_SEPARATOR, Keys};
use crate::names::{Key, Names};

/// Its members may do anything, whatever the roles say.
const MASTERS: &str = "system:masters";
const NODE_PREFIX: &str = "hearth:node:";
const NODES: &str = "hearth:nodes";

#[derive(Clone, Default)]
pub enum Identity {
    #[default]
    Anonymous,
    /// A person or a ServiceAccount.
    User(Arc<User>),
    /// A controller, or another part of Hearth.
    Part(&'static str),
    /// The agent of the Host with this name.
    Node(String),
}

pub struct User {
    pub name: String,
    /// Without those that follow from the name.
    groups: Vec<String>,
    pub token: Option<Claims>,
}

/// The namespace and name of the ServiceAccount that a user name stands for.
pub fn service_account(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix(SERVICE_ACCOUNT_PREFIX)?.split_once(':')
}

impl User {
    pub fn groups(&self) -> Vec<String> {
        let implied = service_account(&self.name).map(|(namespace, _)| {
            ["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]
        });
        self.groups
            .iter()
            .cloned()
            .chain(implied.into_iter().flatten())
            .chain(["system:authenticated".into()])
            .collect()
    }
}

impl Identity {
    /// Someone who may do anything.
    pub fn administrator(name: &str) -> Self {
        Self::named(name, vec![MASTERS.into()])
    }

    pub(crate) fn named(name: &str, groups: Vec<String>) -> Self {
        match name
            .strip_prefix(NODE_PREFIX)
            .filter(|host| !host.is_empty() && groups.iter().any(|group| group == NODES))
        {
            Some(host) => Self::Node(host.into()),
            None => Self::User(User { name: name.into(), groups, token: None }.into()),
        }
    }

    pub(crate) fn is_master(&self) -> bool {
        matches!(self, Self::User(user) if user.groups.iter().any(|group| group == MASTERS))
    }

    /// Whether its rights depend on objects.
    pub(crate) fn needs_confirming(&self) -> bool {
        matches!(self, Self::User(_)) && !self.is_master()
    }

    /// Whose share of the server its requests count against. A namespace can make any number of ServiceAccounts, so they have one
    /// between them. Administrators and Hearth itself have no such limit.
    pub(crate) fn tenant(&self) -> Option<String> {
        match self {
            Self::User(user) if !self.is_master() => Some(match service_account(&user.name) {
                Some((namespace, _)) => format!("{SERVICE_ACCOUNT_PREFIX}{namespace}"),
                None => user.name.clone(),
            }),
            _ => None,
        }
    }

    /// Whether it is Hearth itself.
    pub(crate) fn is_ours(&self) -> bool {
        matches!(self, Self::Part(_) | Self::Node(_))
    }

    /// The groups that do not follow from its name.
    pub(crate) fn claimed_groups(&self) -> Vec<String> {
        match self {
            Self::User(user) => user.groups.clone(),
            Self::Node(_) => vec![NODES.into()],
            Self::Anonymous | Self::Part(_) => Vec::new(),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("system:anonymous"),
            Self::User(user) => f.write_str(&user.name),
            Self::Part(name) => write!(f, "hearth:{name}"),
            Self::Node(name) => write!(f, "{NODE_PREFIX}{name}"),
        }
    }
}

/// The other end of a request that came over the network.
#[derive(Clone)]
pub struct Peer {
    pub address: std::net::SocketAddr,
    pub certificate: Option<Certified>,
    /// Closes the connection.
    pub hang_up: tokio_util::sync::CancellationToken,
}

impl Member {
    /// Whether its Host still has its key.
    pub fn is_enrolled(&self, state: &State) -> bool {
        let host = state
            .table(&Names::of::<Host>())
            .get(&Key::new("", &self.host))
            .and_then(|host| host.parsed::<Host>());
        host.is_some_and(|host| host.annotations().get(&self.role.key_annotation()) == Some(&self.key))
    }
}

/// What a verified client certificate says: its common name is the user, and its organisations are the groups.
#[derive(Clone)]
pub struct Certified {
    identity: Identity,
    /// Its common name.
    pub user: String,
    /// Of its public key.
    pub key: Digest,
    /// It was not issued before this.
    pub issued: Timestamp,
    /// If it was got by joining.
    pub member: Option<Member>,
    /// A connection may last longer.
    expires: i64,
}

/// A node or a gateway that has joined.
#[derive(Clone, PartialEq)]
pub struct Member {
    pub role: Role,
    pub host: String,
    /// The hash of its public key.
    pub key: String,
}

impl Member {
    pub fn user(&self) -> String {
        format!("hearth:{}:{}", self.role.name(), self.host)
    }

    pub fn group(&self) -> String {
        format!("hearth:{}s", self.role.name())
    }
}

impl Certified {
    pub fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let groups = subject
            .iter_organization()
            .filter_map(|group| group.as_str().ok())
            .flat_map(|groups| groups.split(GROUP_SEPARATOR));
        let user = subject.iter_common_name().next()?.as_str().ok()?;
        let identity = Identity::named(user, groups.map(String::from).collect());
        let key = Digest::of(&certificate.public_key().subject_public_key.data);
        let valid_from = Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?;
        let issued = keys::time_of_issue(certificate.raw_serial()).unwrap_or(valid_from);
        // Only joining gives a certificate that names a host.
        let member = |role: Role| {
            let names = certificate.subject_alternative_name().ok()??.value;
            let GeneralName::DNSName(name) = names.general_names.first()? else { return None };
            let key = key.to_string();
            Some(Member { role, host: name.strip_suffix(&format!(".{}.hearth", role.name()))?.into(), key })
        };
        let member = member(Role::Node).or_else(|| member(Role::Gateway));
        let identity = if member.as_ref().is_some_and(|member| member.role == Role::Gateway) {
            Identity::Part("gateway")
        } else {
            identity
        };
        Some(Self {
            identity,
            user: user.into(),
            key,
            issued,
            member,
            expires: certificate.validity().not_after.timestamp(),
        })
    }
}

/// The user and the digest of the public key in a client certificate, which is in PEM.
pub fn read_certificate(pem: &[u8]) -> Option<(String, Digest)> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem).ok()?;
    Certified::read(&pem.contents).map(|found| (found.user, found.key))
}

/// A client in this process puts its identity in the request's extensions, which the network cannot reach.
pub fn authenticate(keys: &Keys, request: &Parts) -> Result<Identity> {
    static ADMIN: LazyLock<Identity> = LazyLock::new(|| Identity::administrator("admin"));
    // A gateway passes on the tokens of E2B's clients.
    if let Some(identity) = request.extensions.get::<Identity>()
        && !request.headers.contains_key(header::AUTHORIZATION)
    {
        return Ok(identity.clone());
    }
    let Some(credentials) = request.headers.get(header::AUTHORIZATION) else {
        return match request.extensions.get::<Peer>().and_then(|peer| peer.certificate.as_ref()) {
            Some(shown) if shown.expires < Timestamp::now().as_second() => {
                Err(unauthorised("the certificate has expired"))
            }
            shown => Ok(shown.map(|shown| shown.identity.clone()).unwrap_or_default()),
        };
    };
    let (scheme, token) = credentials.to_str().unwrap_or_default().split_once(' ').unwrap_or_default();
    let token = if scheme.eq_ignore_ascii_case("bearer") { token.trim() } else { "" };
    if token.as_bytes().ct_eq(keys.admin_token.as_bytes()).into() {
        return Ok(ADMIN.clone());
    }
    let claims = Claims::verify(&keys.seal, token)?;
    Ok(Identity::User(User { name: claims.sub.clone(), groups: Vec::new(), token: Some(claims) }.into()))
}

/// Whom the request asks to act as, as with `kubectl --as`.
pub fn impersonated(request: &Parts) -> Result<Option<Identity>> {
    let all = |name| {
        Vec::from_iter(
            request
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()),
        )
    };
    match (&all("impersonate-user")[..], all("impersonate-group")) {
        ([], groups) if groups.is_empty() => Ok(None),
        ([user], groups) if !user.is_empty() => Ok(Some(Identity::named(user, groups))),
        _ => Err(ApiError::bad_request("impersonation needs exactly one user")),
    }
}
