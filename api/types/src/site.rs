//! The host names under which the gateway serves Apps and Machines.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::name::{self, MAX_LABEL};
use crate::{App, Digest, Machine};

/// In the namespace `hearth-hosts`: the Secret with the certificate for `*.DOMAIN`.
pub const DOMAIN_SECRET: &str = "domain-tls";
/// The first label of the name at which E2B's API is served.
pub const API_LABEL: &str = "api";
/// Of a name that [`signed_name`] gives: the part that is chosen, and the part that ties it to its namespace.
const SEED_DIGITS: usize = 20;
const CHECK_DIGITS: usize = 14;
pub const UID_DIGITS: usize = 32;

/// Where the gateway is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub domain: String,
    pub port: u16,
    #[serde(default)]
    pub tls_port: Option<u16>,
    /// Host names get their certificates by ACME. Only servers know this.
    #[serde(skip)]
    pub has_acme: bool,
}

impl Site {
    /// The name that an App has, or would have if it were exposed.
    pub fn host_name(&self, app: &App) -> String {
        format!("{}.{}.{}", app.name_any(), app.namespace().unwrap_or_default(), self.domain)
    }

    /// Under the first of its own names if it has any, and over TLS if that is to have a certificate.
    pub fn url(&self, app: &App) -> Option<String> {
        let expose = app.spec.expose.as_ref()?;
        let (host, path) = match expose.hosts.iter().find(|host| !host.starts_with('*')) {
            Some(host) => (host.clone(), expose.prefixes()[0]),
            None => (self.host_name(app), ""),
        };
        let has_tls = expose.tls_secret.is_some() || (self.has_acme && crate::acme::can_be_issued(&host));
        Some(self.origin(&host, has_tls) + path)
    }

    /// In plain HTTP, unless it `has_tls` and the gateway has a port for that.
    pub fn origin(&self, host: &str, has_tls: bool) -> String {
        match self.tls_port.filter(|_| has_tls) {
            Some(443) => format!("https://{host}"),
            Some(port) => format!("https://{host}:{port}"),
            None => self.url_of(host),
        }
    }

    /// Whether a host name is one of those that the gateway gives out itself.
    pub fn owns(&self, host: &str) -> bool {
        host.strip_suffix(&self.domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    /// What follows `PORT--` in the host names of a Machine's ports, if those fit in a label.
    pub fn preview_suffix(&self, machine: &Machine) -> String {
        format!("{}.{}.{}", machine.name_any(), machine.namespace().unwrap_or_default(), self.domain)
    }

    /// The URL of a port under its flat name, which one certificate for `*.DOMAIN` covers.
    pub fn flat_url(&self, machine: &Machine, port: &str, has_tls: bool) -> String {
        self.origin(&format!("{port}-{}.{}", flat_id(machine), self.domain), has_tls)
    }

    /// The URL of every port, with `PORT` in its place.
    pub fn any_port_url(&self, machine: &Machine, has_tls: bool) -> String {
        if has_tls || "65535--".len() + machine.name_any().len() > MAX_LABEL {
            return self.flat_url(machine, "PORT", has_tls);
        }
        self.url_of(&format!("PORT--{}", self.preview_suffix(machine)))
    }

    /// The port and the ID in a flat name, which is `PORT-ID.DOMAIN`.
    pub fn split_flat<'a>(&self, host: &'a str) -> Option<(u16, &'a str)> {
        let label = host.strip_suffix(&self.domain)?.strip_suffix('.')?;
        let (port, id) = label.split_once('-')?;
        let is_uid = id.len() == UID_DIGITS && is_hex(id);
        (is_uid || looks_signed(id)).then_some((port.parse().ok()?, id))
    }

    /// Whether clients send it keys or tokens, so that no Ingress may have it. Under `localhost` they call the API by a path.
    pub fn is_reserved(&self, host: &str) -> bool {
        self.split_flat(host).is_some() || (self.is_api(host) && self.domain != "localhost")
    }

    pub fn is_api(&self, host: &str) -> bool {
        host.split_once('.') == Some((API_LABEL, &self.domain))
    }

    /// Each exposed port of a Machine, with its host name.
    pub fn previews(&self, machine: &Machine) -> Vec<(u16, String)> {
        let preview = |port: &u16| {
            let mut label = format!("{port}--{}", machine.name_any());
            if label.len() > MAX_LABEL {
                label = name::derive(&label, machine.uid().unwrap_or_default().get(..8).unwrap_or_default());
            }
            (*port, format!("{label}.{}.{}", machine.namespace().unwrap_or_default(), self.domain))
        };
        machine.spec.expose.iter().flat_map(|exposure| &exposure.ports).map(preview).collect()
    }

    pub fn preview_urls(&self, machine: &Machine) -> Vec<String> {
        self.previews(machine).iter().map(|(_, host)| self.url_of(host)).collect()
    }

    fn url_of(&self, host: &str) -> String {
        if self.port == 80 { format!("http://{host}") } else { format!("http://{host}:{}", self.port) }
    }
}

/// Whether a host name starts as those of Machines' ports do. No App may have such a name.
pub fn is_preview_name(name: &str) -> bool {
    name.split_once("--").is_some_and(|(port, _)| port.parse::<u16>().is_ok())
}

/// A Machine's name that no other namespace can have for an ID, since it ends in a hash of its own. The same `seed` gives the same.
pub fn signed_name(namespace: &str, seed: &[u8]) -> String {
    let start = format!("s{}", &Digest::of(seed).hex()[..SEED_DIGITS]);
    format!("{start}{}", check_digits(namespace, &start))
}

fn check_digits(namespace: &str, start: &str) -> String {
    Digest::of(format!("{namespace}/{start}").as_bytes()).hex()[..CHECK_DIGITS].into()
}

/// Whether it has the form of a name that [`signed_name`] gives.
pub fn looks_signed(id: &str) -> bool {
    id.strip_prefix('s').is_some_and(|digits| digits.len() == SEED_DIGITS + CHECK_DIGITS && is_hex(digits))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_signed(namespace: &str, name: &str) -> bool {
    name.split_at_checked(1 + SEED_DIGITS)
        .is_some_and(|(start, check)| start.starts_with('s') && check == check_digits(namespace, start))
}

/// What stands for a Machine among all namespaces: its name if that is signed, and otherwise its UID.
pub fn flat_id(machine: &Machine) -> String {
    let name = machine.name_any();
    if is_signed(&machine.namespace().unwrap_or_default(), &name) {
        return name;
    }
    machine.uid().unwrap_or_default().replace('-', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_namespace_cannot_take_a_sandboxs_id() {
        let name = signed_name("ours", b"seed");
        let id_in = |namespace: &str| {
            let mut machine = Machine::new(&name, Default::default());
            machine.metadata.namespace = Some(namespace.into());
            machine.metadata.uid = Some("0a-1b".into());
            flat_id(&machine)
        };
        assert_eq!([id_in("ours"), id_in("theirs")], [name.clone(), "0a1b".into()]);
    }
}
