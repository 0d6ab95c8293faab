//! How the gateway serves an App.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::Auth;
use crate::validation::Problems;
use crate::{Duration, name};

const MAX_HOSTS: usize = 100;
const MAX_PATHS: usize = 100;
const DEFAULT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(300);

/// How the gateway serves an App.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expose {
    /// More host names for it, outside the gateway's own domain, such as `shop.example` or `*.shop.example`. A name belongs to
    /// the namespace that claimed it first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Of those names it serves only these paths, and what is below them. Other Apps can have the rest. The default is `/`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// What its Machines speak: `HTTP1`, the default, or `HTTP2` without TLS. Calls of gRPC always go by HTTP/2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<HttpVersion>,
    /// Whether a plain request for a name that has a certificate is redirected to HTTPS. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<bool>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum HttpVersion {
    Http1,
    Http2,
}

impl Expose {
    /// The type of Secret that `tlsSecret` names.
    pub const SECRET_TYPE: &str = "kubernetes.io/tls";

    pub fn timeout(&self) -> std::time::Duration {
        self.timeout.as_ref().map_or(DEFAULT_TIMEOUT, Duration::get)
    }

    /// Its paths with no slash at the end, so that the whole of a name is the empty one.
    pub fn prefixes(&self) -> Vec<&str> {
        if self.paths.is_empty() {
            return vec![""];
        }
        self.paths.iter().map(|path| path.trim_end_matches('/')).collect()
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        if self.hosts.len() > MAX_HOSTS {
            problems.invalid("hosts", self.hosts.len(), format_args!("must be at most {MAX_HOSTS} names"));
        }
        problems.each("hosts", &self.hosts, |host, problems| {
            if host.contains([':', '/']) {
                problems.invalid(
                    "",
                    host,
                    "must be a host name alone, with no scheme, port or path; `paths` takes those",
                )
            } else {
                problems.name("", host.strip_prefix("*.").unwrap_or(host), name::dns_subdomain)
            }
        });
        if !self.paths.is_empty() && self.hosts.is_empty() {
            problems.required("hosts", "`paths` are those of its own host names");
        }
        problems.at_most("paths", self.paths.len(), MAX_PATHS);
        problems.each("paths", &self.paths, |path, problems| {
            let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#*%".contains(&byte));
            if !path.starts_with('/') || !is_plain || path.contains("//") {
                problems.invalid("", path, "must be a plain path that starts with `/`, such as /api");
            }
        });
        if let Some(secret) = &self.tls_secret {
            problems.name("tlsSecret", secret, name::dns_subdomain);
        }
        problems.at_least_a_second("timeout", self.timeout.as_ref());
    }
}
