//! How the gateway serves an App.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::Auth;
use crate::validation::Problems;
use crate::{Duration, name};

const MAX_HOSTS: usize = 100;
const DEFAULT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

/// How the gateway serves an App.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expose {
    /// More host names for it, outside the gateway's own domain. A name belongs to the App that claimed it first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// A Secret of type `kubernetes.io/tls`, with which the gateway's TLS port serves all of its names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_secret: Option<String>,
    /// `None`, the default, lets in all requests. `Token` lets in only those with the token from `hearth url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// How long a Machine may take to begin its answer, once it has the whole request. The default is 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Expose {
    /// The type of Secret that `tlsSecret` names.
    pub const SECRET_TYPE: &str = "kubernetes.io/tls";

    pub fn timeout(&self) -> std::time::Duration {
        self.timeout.as_ref().map_or(DEFAULT_TIMEOUT, Duration::get)
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        if self.hosts.len() > MAX_HOSTS {
            problems.invalid("hosts", self.hosts.len(), format_args!("must be at most {MAX_HOSTS} names"));
        }
        problems.each("hosts", &self.hosts, |host, problems| {
            if host.contains([':', '/']) {
                problems.invalid("", host, "must be a host name alone, with no scheme, port or path")
            } else {
                problems.name("", host, name::dns_subdomain)
            }
        });
        if let Some(secret) = &self.tls_secret {
            problems.name("tlsSecret", secret, name::dns_subdomain);
        }
        problems.at_least_a_second("timeout", self.timeout.as_ref());
    }
}
