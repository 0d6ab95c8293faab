//! Who is asking, and whether they may. Every request passes [`authorise`], those from this process too.

mod policy;

use std::fmt;

use http::request::Parts;
use http::{StatusCode, header};
use subtle::ConstantTimeEq;

use crate::error::{ApiError, Result};
use crate::request::Call;

/// What anyone may read.
const PUBLIC_PATHS: [&str; 4] = ["healthz", "livez", "readyz", "version"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Anonymous,
    Admin,
    Controllers,
    Gateway,
    /// The agent of the Host with this name.
    Node(String),
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("system:anonymous"),
            Self::Admin => f.write_str("admin"),
            Self::Controllers => f.write_str("hearth:controllers"),
            Self::Gateway => f.write_str("hearth:gateway"),
            Self::Node(name) => write!(f, "hearth:node:{name}"),
        }
    }
}

/// A client in this process puts its identity in the request's extensions, which the network cannot reach.
pub fn authenticate(request: &Parts, admin_token: &str) -> Result<Identity> {
    if let Some(identity) = request.extensions.get::<Identity>() {
        return Ok(identity.clone());
    }
    let Some(credentials) = request.headers.get(header::AUTHORIZATION) else {
        return Ok(Identity::Anonymous);
    };
    let (scheme, token) = credentials.to_str().unwrap_or_default().split_once(' ').unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer")
        && bool::from(token.trim().as_bytes().ct_eq(admin_token.as_bytes()))
    {
        return Ok(Identity::Admin);
    }
    Err(unauthorised("the token is not one that this server knows"))
}

/// `call` is `None` for a path that names no resource, such as discovery's.
pub fn authorise(identity: &Identity, path: &str, call: Option<&Call>) -> Result<()> {
    match (identity, call) {
        (_, None) if PUBLIC_PATHS.contains(&path) => Ok(()),
        (Identity::Anonymous, _) => Err(unauthorised("send a bearer token, such as the one in admin.token")),
        (_, None) => Ok(()),
        (_, Some(call)) if policy::allows(identity, call) => Ok(()),
        (_, Some(call)) => {
            let part = call.subresource.map(|sub| format!("the {} of ", sub.name())).unwrap_or_default();
            let why = format_args!("{identity} cannot {} {part}{}", call.verb.name(), call.resource.plural);
            Err(ApiError::forbidden(call.resource, &call.name, why))
        }
    }
}

fn unauthorised(why: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "Unauthorized", format_args!("Unauthorized: {why}"))
}
