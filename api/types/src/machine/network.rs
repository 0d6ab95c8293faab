//! Who can reach a Machine, and whom it can reach.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Egress;
use crate::validation::Problems;

const MAX_PORTS: usize = 256;

/// Limits on its traffic. They can change while it runs, and then apply to open connections too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// Which Machines may connect to it: those of its `Namespace`, or `None`, which is the default for a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Ingress>,
    /// What it may connect to. By default that is its namespace and the internet, and private ranges unless it is a sandbox.
    /// Other namespaces and the hosts are never allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Ingress {
    None,
    Namespace,
}

impl Network {
    pub(super) fn validate(&self, problems: &mut Problems) {
        if let Some(egress) = &self.egress {
            problems.within("egress", |problems| egress.validate(problems));
        }
    }
}

/// Ports that the gateway serves, at `PORT--NAME.NAMESPACE.DOMAIN`. A server on localhost works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exposure {
    /// The ports, which must speak HTTP.
    pub ports: Vec<u16>,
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
    /// The annotation `hearth.dev/token-rotated-at` that the token is for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rotation: String,
    /// Only for a gateway: what lets it reach a Machine's exposed ports through that one's host.
    #[serde(skip_serializing_if = "String::is_empty", rename = "relayKey")]
    pub relay_key: String,
}
