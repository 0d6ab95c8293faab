//! Rules for host names: which a Machine may call, and which headers its host adds to those calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KeyRef;
use crate::name::{self, Verdict};
use crate::validation::Problems;

/// What a pattern with no port opens.
const WEB_PORTS: [u16; 2] = [80, 443];
/// They decide where a request goes, or where it ends.
const OWN_HEADERS: [&str; 6] = ["connection", "content-length", "host", "te", "transfer-encoding", "upgrade"];

/// `NAME` or `*.NAME`, with an optional `:PORT`. The second is for all names beneath `NAME`, at any depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPattern<'a> {
    name: &'a str,
    is_wildcard: bool,
    port: Option<u16>,
}

impl<'a> HostPattern<'a> {
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        const RULE: &str =
            "must be a host name in lower case, such as pypi.org, *.github.com or db.example.com:8443";
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|port| *port > 0).ok_or(RULE)?)),
            None => (text, None),
        };
        let beneath = name.strip_prefix("*.");
        let name = beneath.unwrap_or(name);
        name::dns_subdomain(name).map_err(|_| RULE)?;
        if name.parse::<std::net::Ipv4Addr>().is_ok() {
            return Err("must be a name; an address belongs in `allow`");
        }
        Ok(Self { name, is_wildcard: beneath.is_some(), port })
    }

    /// `host` is in lower case, with no dot at its end.
    pub fn has_name(self, host: &str) -> bool {
        if !self.is_wildcard {
            return host == self.name;
        }
        host.strip_suffix(self.name).is_some_and(|start| start.len() > 1 && start.ends_with('.'))
    }

    pub fn matches(self, host: &str, port: u16) -> bool {
        self.has_name(host) && self.port.map_or(WEB_PORTS.contains(&port), |own| own == port)
    }
}

pub(super) fn host_pattern(text: &str) -> Verdict {
    HostPattern::parse(text).map(drop)
}

/// A header that the Machine's host sets in its HTTPS requests to one host name. The value never enters the Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    /// Such as `api.example.com` or `*.example.com`, with a port if that is not 443. Egress rules must allow it too.
    pub host: String,
    /// The header's name. One that the request has already is replaced.
    pub name: String,
    /// What comes before the Secret's value, such as `Bearer `.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// Where the value is. Blanks and line breaks around it are dropped.
    pub secret_key_ref: KeyRef,
}

impl Header {
    pub fn pattern(&self) -> Option<HostPattern<'_>> {
        HostPattern::parse(&self.host).ok()
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        problems.name("host", &self.host, host_pattern);
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        if self.name.is_empty() || !self.name.bytes().all(is_token) {
            problems.invalid("name", &self.name, "must be the name of an HTTP header");
        } else if OWN_HEADERS.contains(&self.name.to_ascii_lowercase().as_str()) {
            problems.invalid("name", &self.name, "is a header that cannot be set");
        }
        if self.prefix.contains(char::is_control) {
            problems.forbidden("prefix", "must not hold a line break or another control character");
        }
        problems.name("secretKeyRef.name", &self.secret_key_ref.name, name::dns_subdomain);
        if self.secret_key_ref.key.is_empty() {
            problems.required("secretKeyRef.key", "name a key of the Secret");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_labels_and_the_webs_ports() {
        let matches = |pattern, host, port| HostPattern::parse(pattern).unwrap().matches(host, port);
        assert!(matches("pypi.org", "pypi.org", 443) && matches("*.pypi.org", "a.b.pypi.org", 80));
        assert!(matches("pypi.org:8443", "pypi.org", 8443));
        for (pattern, host, port) in [
            ("pypi.org", "a.pypi.org", 443),
            ("pypi.org", "pypi.org", 22),
            ("pypi.org:8443", "pypi.org", 443),
            ("*.pypi.org", "pypi.org", 443),
            ("*.pypi.org", "notpypi.org", 443),
            ("*.pypi.org", "a.pypi.org.test", 443),
        ] {
            assert!(!matches(pattern, host, port), "{pattern} {host} {port}");
        }
        for bad in ["*", "a.*.org", "https://pypi.org", "pypi.org/simple", "pypi.org:0", "192.0.2.1", ""] {
            assert!(HostPattern::parse(bad).is_err(), "{bad}");
        }
    }
}
