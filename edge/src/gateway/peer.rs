//! Who a request is from: the other end of its connection or, if that is a proxy which we trust, whom that names.

use std::net::{IpAddr, SocketAddr};

use http::header::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

#[derive(Clone)]
pub struct Peer {
    pub ip: IpAddr,
    pub address: HeaderValue,
    pub has_tls: bool,
}

/// From the last to the first, since each proxy adds its own at the end.
fn listed<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().rev();
    lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(',')).map(str::trim)
}

impl Peer {
    pub fn new(ip: IpAddr, has_tls: bool) -> Self {
        let ip = ip.to_canonical();
        let address = HeaderValue::try_from(ip.to_string()).expect("an address is plain text");
        Self { ip, address, has_tls }
    }

    pub fn scheme(&self) -> &'static str {
        if self.has_tls { "https" } else { "http" }
    }

    /// The client that this one passes a request on for. `None` if this is no trusted proxy.
    pub fn behind(&self, trusted: &[IpNet], headers: &HeaderMap) -> Option<Self> {
        let is_trusted = |ip: IpAddr| trusted.iter().any(|range| range.contains(&ip));
        if !is_trusted(self.ip) {
            return None;
        }
        // All before the first stranger is that stranger's own claim.
        let mut ip = self.ip;
        for named in listed(headers, &FORWARDED_FOR) {
            let with_port = || named.parse().ok().map(|address: SocketAddr| address.ip());
            match named.parse::<IpAddr>().ok().or_else(with_port) {
                Some(earlier) if is_trusted(ip) => ip = earlier.to_canonical(),
                _ => break,
            }
        }
        let scheme = listed(headers, &FORWARDED_PROTO).next();
        Some(Self::new(ip, scheme.map_or(self.has_tls, |scheme| scheme.eq_ignore_ascii_case("https"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_trusted_proxies_have_added_is_believed() {
        let client = |from: &str, chain: &[&'static str]| {
            let headers = chain.iter().map(|line| (FORWARDED_FOR, HeaderValue::from_static(line))).collect();
            let peer = Peer::new(from.parse().unwrap(), false);
            peer.behind(&["10.0.0.0/8".parse().unwrap()], &headers).unwrap_or(peer).ip.to_string()
        };
        assert_eq!(client("192.0.2.1", &["192.0.2.7"]), "192.0.2.1");
        assert_eq!(client("10.0.0.1", &["192.0.2.9, 192.0.2.7, 10.0.0.2"]), "192.0.2.7");
        assert_eq!(client("::ffff:10.0.0.1", &["192.0.2.9", "192.0.2.7:4711"]), "192.0.2.7");
        assert_eq!(client("10.0.0.1", &["192.0.2.9, nonsense"]), "10.0.0.1");
    }
}
