//! The cookies in which a browser keeps tokens. No App or Machine ever sees one.
//!
//! Each host name has its own. A Machine with several ports also gets one for the whole parent domain, named after its UID, so that a
//! page on one port can call another.

use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Response, StatusCode};

use super::answers::page;
use super::body::Body;

/// The name of a host's own cookie, and the start of the others'.
pub const NAME: &str = "hearth_token";

/// Those that came with a request, each as `NAME=TOKEN`.
#[derive(Default)]
pub struct Cookies(Vec<String>);

impl Cookies {
    pub fn take(headers: &mut HeaderMap) -> Self {
        let lines = headers.get_all(header::COOKIE);
        if !lines.iter().any(|line| memchr::memmem::find(line.as_bytes(), NAME.as_bytes()).is_some()) {
            return Self::default();
        }
        let pairs = lines.iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let (ours, others): (Vec<&[u8]>, Vec<&[u8]>) =
            pairs.map(<[u8]>::trim_ascii).partition(|pair| pair.starts_with(NAME.as_bytes()));
        let ours = ours.iter().map(|pair| String::from_utf8_lossy(pair).into()).collect();
        let rest = HeaderValue::from_bytes(&others.join(&b"; "[..])).ok().filter(|rest| !rest.is_empty());
        headers.remove(header::COOKIE);
        headers.extend(rest.map(|rest| (header::COOKIE, rest)));
        Self(ours)
    }

    /// What they claim to be the token of the object with this UID.
    pub fn tokens(&self, uid: &str) -> impl Iterator<Item = &str> {
        let shared = shared_name(uid);
        let pairs = self.0.iter().filter_map(|pair| pair.split_once('='));
        pairs.filter(move |(name, _)| *name == NAME || *name == shared).map(|(_, token)| token)
    }
}

fn shared_name(uid: &str) -> String {
    format!("{NAME}_{}", uid.get(..8).unwrap_or(uid))
}

/// Moves a browser's token from its address bar into a cookie. With `shared_as`, a UID, the other ports get one too.
pub fn sign_in(head: &Parts, token: &str, shared_as: Option<&str>) -> Response<Body> {
    // With two slashes at its start it would name another host.
    let location = format!("/{}", head.uri.to_string().trim_start_matches(['/', '\\']));
    let is_framed = head.headers.get("sec-fetch-dest").is_some_and(|place| place != "document");
    // After a redirect, a frame's request would still count as the other site's. After a refresh it is this page's own.
    let (status, next) = match is_framed {
        true => (StatusCode::OK, (header::REFRESH, format!("0; url={location}"))),
        false => (StatusCode::SEE_OTHER, (header::LOCATION, location)),
    };
    let scope = if is_framed { "SameSite=None; Secure; Partitioned" } else { "SameSite=Lax" };
    let attributes = format!("Path=/; HttpOnly; {scope}");
    let mut added = vec![
        next,
        (header::CACHE_CONTROL, "no-store".into()),
        (header::REFERRER_POLICY, "no-referrer".into()),
        (header::SET_COOKIE, format!("{NAME}={token}; {attributes}")),
    ];
    if let Some((uid, parent)) = shared_as.zip(parent_domain(head)) {
        added.push((
            header::SET_COOKIE,
            format!("{}={token}; Domain={parent}; {attributes}", shared_name(uid)),
        ));
    }
    let mut response = page(status, "");
    for (name, value) in added {
        if let Ok(value) = HeaderValue::try_from(value) {
            response.headers_mut().append(name, value);
        }
    }
    response
}

fn parent_domain(head: &Parts) -> Option<String> {
    let authority = super::headers::authority(head)?;
    Some(authority.host().split_once('.')?.1.into())
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    #[test]
    fn signing_in_never_leads_to_another_host() {
        let head = Request::get("//other.test/a").body(()).unwrap().into_parts().0;
        assert_eq!(sign_in(&head, "t", None).headers()[header::LOCATION], "/other.test/a");
    }

    #[test]
    fn the_cookies_of_other_machines_are_taken_out_and_open_nothing() {
        let line = HeaderValue::from_static("a=1; hearth_token_ours=x; hearth_token_theirs=y; b=2");
        let mut headers = HeaderMap::from_iter([(header::COOKIE, line)]);
        assert_eq!(Vec::from_iter(Cookies::take(&mut headers).tokens("ours")), ["x"]);
        assert_eq!(headers[header::COOKIE], "a=1; b=2");
    }
}
