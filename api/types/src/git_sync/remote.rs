//! Where a GitSync's URL leads. It takes only what git, curl and ssh would all read the same way.

use std::net::Ipv6Addr;
use std::str::FromStr;

const FORMS: &str = "must be an HTTPS, HTTP or SSH URL, USER@HOST:PATH, or an absolute path";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    Ssh,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remote {
    /// A folder of the server's computer.
    Local,
    /// An IPv6 `host` has no brackets.
    Server { protocol: Protocol, host: String, port: u16 },
}

impl FromStr for Remote {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        if url.contains(char::is_control) {
            return Err(FORMS);
        }
        if url.starts_with('/') || url.starts_with("file:///") {
            return Ok(Self::Local);
        }
        let (protocol, usual_port, authority) = match url.split_once("://") {
            Some((scheme, rest)) => {
                let authority = rest.split('/').next().unwrap_or_default();
                match scheme {
                    "http" => (Protocol::Http, 80, authority),
                    "https" => (Protocol::Https, 443, authority),
                    "ssh" => (Protocol::Ssh, 22, authority),
                    _ => return Err(FORMS),
                }
            }
            None => match url.split_once(':') {
                Some((authority, path)) if !path.is_empty() && !path.starts_with([':', '-']) => {
                    (Protocol::Ssh, 22, authority)
                }
                _ => return Err(FORMS),
            },
        };
        let (user, address) = authority.split_once('@').unwrap_or(("git", authority));
        if user.contains(':') {
            return Err("must not hold a password; put that in the Secret that secretRef names");
        }
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => {
                (host, port.parse().map_err(|_| FORMS)?)
            }
            _ => (address, usual_port),
        };
        let is_word = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let numeric = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let is_host = numeric.map_or(is_word(host), |numeric| numeric.parse::<Ipv6Addr>().is_ok());
        if !is_host || !is_word(user) || url.contains(char::is_whitespace) {
            return Err(FORMS);
        }
        Ok(Self::Server { protocol, host: numeric.unwrap_or(host).into(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_one_host_or_is_refused() {
        for (url, protocol, host, port) in [
            ("https://git.example/a.git", Protocol::Https, "git.example", 443),
            ("http://ada@[::1]:3000/a", Protocol::Http, "::1", 3000),
            ("http://[::1]/a", Protocol::Http, "::1", 80),
            ("ssh://git@git.example:2222/a", Protocol::Ssh, "git.example", 2222),
            ("git@git.example:a/b.git", Protocol::Ssh, "git.example", 22),
        ] {
            assert_eq!(url.parse(), Ok(Remote::Server { protocol, host: host.into(), port }));
        }
        assert_eq!(["/srv/my repo", "file:///srv"].map(str::parse), [Ok(Remote::Local), Ok(Remote::Local)]);
        let refused = "repo ./a:b ext::sh -oProxyCommand=x:y ssh://-x/y git://a/b https://a:b@c/d http://a@b@c/ \
            http://a#@b/ http://a\\@b/ http://a%2eb/ http://a:99999/ http://a:+1/ file://host/a a:-b";
        for url in refused.split(' ').chain([""]) {
            assert!(url.parse::<Remote>().is_err(), "{url}");
        }
    }
}
