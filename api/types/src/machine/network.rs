//! Who can reach a Machine, and whom it can reach.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Egress, Header};
use crate::validation::Problems;

const MAX_PORTS: usize = 256;
const MAX_HEADERS: usize = 256;

/// Limits on its traffic. They can change while it runs, and then apply to open connections too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// Which Machines may connect to it: those of its `Namespace`, or `None`, which is the default for a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Ingress>,
    /// What it may connect to. By default that is its namespace and the internet, and private ranges unless it is a sandbox.
    /// Other namespaces are never allowed, and of the hosts only the gateways' ports are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    /// Headers that its host adds to its HTTPS requests, from Secrets that it cannot read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Vec<Header>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Ingress {
    None,
    Namespace,
}

impl Network {
    pub fn headers(&self) -> &[Header] {
        self.headers.as_deref().unwrap_or_default()
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        if problems.at_most("headers", self.headers().len(), MAX_HEADERS) {
            problems.each("headers", self.headers(), Header::validate);
        }
        if let Some(egress) = &self.egress {
            problems.within("egress", |problems| egress.validate(problems));
        }
    }
}

/// Ports that the gateway serves, at `PORT--NAME.NAMESPACE.DOMAIN`. A server on localhost works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exposure {
    /// The ports, which must speak HTTP.
    #[serde(default)]
    pub ports: Vec<u16>,
    /// Serve every port, also one that is not in `ports`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub any_port: bool,
    /// The `Host` header that its server gets in place of the URL's, for one that checks that. `${PORT}` stands for the port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_header: Option<String>,
    /// Let E2B's clients run commands and move files in it, with a token of their own.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub e2b: bool,
    /// `Token`, the default, lets in only requests with the token from `hearth url`. `None` lets in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Auth {
    #[default]
    Token,
    None,
}

impl Exposure {
    pub(super) fn validate(&self, problems: &mut Problems) {
        let is_plain =
            |header: &str| !header.is_empty() && header.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(header) = self.host_header.as_ref().filter(|header| !is_plain(header)) {
            problems.invalid("hostHeader", header, "must be a host name, with an optional port");
        }
        problems.at_most("ports", self.ports.len(), MAX_PORTS);
        problems.each("ports", &self.ports, |port, problems| {
            if *port == 0 {
                problems.invalid("", 0, "must be from 1 to 65535");
            }
        });
    }
}

/// What the subresource `preview` of a Machine or an App gives.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Preview {
    /// The UID of the object whose token this is.
    pub uid: String,
    pub urls: Vec<String>,
    pub token: String,
    /// With `expose.anyPort`: the URL of every port, with `PORT` in its place.
    #[serde(skip_serializing_if = "String::is_empty", rename = "anyPortUrl")]
    pub any_port_url: String,
    /// With `expose.e2b`, for those who may run commands in it: the token with which E2B's clients do.
    #[serde(skip_serializing_if = "String::is_empty", rename = "accessToken")]
    pub access_token: String,
    /// The annotation `hearth.dev/token-rotated-at` that the token is for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rotation: String,
    /// Only for a gateway: what lets it reach a Machine's exposed ports through that one's host.
    #[serde(skip_serializing_if = "String::is_empty", rename = "relayKey")]
    pub relay_key: String,
}
