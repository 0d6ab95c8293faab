//! What changes in a request's head, and in a response's, as it passes the gateway.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use http::{Uri, Version};

use super::peer::{FORWARDED_FOR, FORWARDED_PROTO, Peer};

/// The headers that describe one connection, and must not be passed to the next.
const HOP_HEADERS: [HeaderName; 6] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    header::PROXY_AUTHORIZATION,
    HeaderName::from_static("proxy-connection"),
    header::TE,
    header::UPGRADE,
];
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
/// How the names of headers start by which a proxy says where a request came from, or what it was before.
const FORWARDING_PREFIXES: [&str; 4] = ["forwarded", "x-forwarded", "x-original-", "x-envoy-"];
/// The others that frameworks take a proxy's word for.
const FORWARDING_NAMES: [&str; 22] = [
    "cf-connecting-ip",
    "cf-visitor",
    "client-ip",
    "fastly-client-ip",
    "fly-client-ip",
    "front-end-https",
    "proxy",
    "proxy-client-ip",
    "script-name",
    "true-client-ip",
    "wl-proxy-client-ip",
    "x-appengine-user-ip",
    "x-arr-ssl",
    "x-azure-clientip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-host",
    "x-real-ip",
    "x-rewrite-url",
    "x-scheme",
    "x-script-name",
    "x-url-scheme",
];

/// `None` also if there are two, since the next hop might go by the other.
pub fn authority(head: &Parts) -> Option<Authority> {
    if head.headers.get_all(header::HOST).iter().nth(1).is_some() {
        return None;
    }
    let given =
        head.uri.authority().cloned().or_else(|| head.headers.get(header::HOST)?.as_bytes().try_into().ok());
    given.filter(|authority| !authority.as_str().contains('@'))
}

/// gRPC needs HTTP/2 from end to end. gRPC-Web does not.
pub fn is_grpc(head: &Parts) -> bool {
    let content_type = head.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let rest = content_type.strip_prefix(b"application/grpc").filter(|_| head.version == Version::HTTP_2);
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// A server that resolves those could be led to a path that was not meant to be open.
pub fn has_dot_segment(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\', ';']).any(|step| step == "." || step == "..")
}

/// Makes it an HTTP/1.1 request for the next hop, with `authority` as its only `Host`.
pub fn for_next_hop(head: &mut Parts, authority: &Authority) {
    // After `h2c` the client could send the app requests that we have not seen.
    let is_passed_on = |protocol: &HeaderValue| {
        protocol.to_str().is_ok_and(|names| !names.to_ascii_lowercase().contains("h2c"))
    };
    let upgrade = head.headers.get(header::UPGRADE).filter(|protocol| is_passed_on(protocol)).cloned();
    remove_hop_headers(&mut head.headers);
    if let Some(protocol) = upgrade {
        head.headers
            .extend([(header::CONNECTION, HeaderValue::from_static("upgrade")), (header::UPGRADE, protocol)]);
    }
    if std::mem::replace(&mut head.version, Version::HTTP_11) == Version::HTTP_2 {
        // HTTP/2 may send each cookie apart, and HTTP/1.1 allows one header.
        let cookies: Vec<&[u8]> =
            head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1
            && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
        {
            head.headers.insert(header::COOKIE, joined);
        }
    }
    if head.uri.authority().is_some() {
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    if let Ok(host) = HeaderValue::from_str(authority.as_str()) {
        head.headers.insert(header::HOST, host);
    }
}

/// The same, and replaces whatever the client claimed about where it came from.
pub fn prepare(head: &mut Parts, authority: &Authority, peer: &Peer) {
    for_next_hop(head, authority);
    remove_forwarding(&mut head.headers);
    if let Some(host) = head.headers.get(header::HOST).cloned() {
        head.headers.insert(FORWARDED_HOST, host);
    }
    head.headers.insert(FORWARDED_FOR, peer.address.clone());
    head.headers.insert(FORWARDED_PROTO, HeaderValue::from_static(peer.scheme()));
}

/// CGI and its heirs turn every sign in a name into `_`, so to an app `X_Real.IP` is `X-Real-IP`.
fn is_forwarding(name: &HeaderName) -> bool {
    let name = name.as_str().as_bytes();
    let is_alike =
        |(given, known): (&u8, u8)| *given == known || (known == b'-' && !given.is_ascii_alphanumeric());
    let starts_with =
        |known: &&str| name.len() >= known.len() && name.iter().zip(known.bytes()).all(is_alike);
    FORWARDING_PREFIXES.iter().any(starts_with)
        || FORWARDING_NAMES.iter().filter(|known| known.len() == name.len()).any(starts_with)
}

/// From a client's headers or trailers.
pub fn remove_forwarding(headers: &mut HeaderMap) {
    for name in Vec::from_iter(headers.keys().filter(|name| is_forwarding(name)).cloned()) {
        headers.remove(name);
    }
}

pub fn remove_hop_headers(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| HOP_HEADERS.contains(name)) {
        return;
    }
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<HeaderName> =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.iter().chain(&HOP_HEADERS) {
        headers.remove(name);
    }
}
