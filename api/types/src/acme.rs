//! The Secrets in which the certificates from an ACME server are kept, one for each host name, beside the hosts' Leases.
//! This is internal to Hearth.

use crate::Digest;

/// An annotation: the host name that it is for.
pub const HOST: &str = "hearth.dev/acme-host";
/// An annotation: the namespace whose App or Ingress has that name.
pub const NAMESPACE: &str = "hearth.dev/acme-namespace";
/// An annotation, during an order: the answer to its challenge, which is the token, a dot and the account's thumbprint.
pub const CHALLENGE: &str = "hearth.dev/acme-challenge";
/// An annotation: when the certificate is to be renewed. Until the first one has been issued, there is none and the data is empty.
pub const RENEW_AT: &str = "hearth.dev/acme-renew-at";
/// An annotation: when the certificate ends.
pub const EXPIRES_AT: &str = "hearth.dev/acme-expires-at";
/// An annotation: the directory of the ACME server that issued it.
pub const DIRECTORY: &str = "hearth.dev/acme-directory";
/// An annotation: no App or Ingress needs it any more, so it is not renewed.
pub const UNUSED: &str = "hearth.dev/acme-unused";
/// How the names of these Secrets start, and those of the accounts' Secrets.
pub const PREFIX: &str = "acme-";
/// The token follows this.
pub const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// A host name may be as long as a Secret's name, so it is hashed.
pub fn secret_name(host: &str) -> String {
    format!("{PREFIX}{}", &Digest::of(host.as_bytes()).hex()[..32])
}

/// Whether a challenge over HTTP can prove it.
pub fn can_be_issued(host: &str) -> bool {
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    host.contains('.') && !host.starts_with('*') && !host.ends_with(".localhost") && !is_address
}
