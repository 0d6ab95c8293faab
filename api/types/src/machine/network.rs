//! Who can reach a Machine, and whom it can reach.

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::Problems;

/// Each is a rule in the kernel of the Machine's host.
const MAX_RULES: usize = 256;

/// Limits on its traffic. They can change while it runs, and then apply to open connections too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// Which Machines may connect to it: those of its `Namespace`, or `None`, which is the default for a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Ingress>,
    /// What it may connect to. Other namespaces, its host and link-local addresses are never allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Ingress {
    None,
    Namespace,
}

/// What a Machine may connect to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Egress {
    /// `Allow`, or `Deny` to refuse all but `allow`, name servers and its own namespace included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Verdict>,
    /// The exceptions to `Deny`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Destination>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Allow,
    Deny,
}

/// A range of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Destination {
    /// Such as `192.0.2.0/24`, or `192.0.2.7/32` for one address.
    pub cidr: String,
}

impl Network {
    /// The only ranges that it may reach, or `None` if it has no such limit.
    pub fn allowed_ranges(&self) -> Option<Vec<Ipv4Net>> {
        let egress = self.egress.as_ref().filter(|egress| egress.default == Some(Verdict::Deny))?;
        Some(Ipv4Net::aggregate(
            &egress.allow.iter().filter_map(|allowed| allowed.cidr.parse().ok()).collect(),
        ))
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        let Some(egress) = &self.egress else { return };
        if !egress.allow.is_empty() && egress.default.is_none() {
            problems.required("egress.default", "`allow` limits nothing unless this is Deny");
        }
        if egress.allow.len() > MAX_RULES {
            problems.forbidden("egress.allow", format_args!("may have at most {MAX_RULES} entries"));
        }
        problems.each("egress.allow", &egress.allow, |Destination { cidr }, problems| {
            if cidr.parse::<Ipv4Net>().is_err() {
                problems.invalid(
                    "cidr",
                    cidr,
                    "must be an IPv4 range such as 192.0.2.0/24, with /32 for one address",
                );
            }
        });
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
        if self.ports.len() > MAX_RULES {
            problems.forbidden("ports", format_args!("may have at most {MAX_RULES} entries"));
        }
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
}
