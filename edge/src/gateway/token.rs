//! Lets in only the requests that show the token of an App or a Machine.

use hearth_client::Client;
use hearth_types::machine::Preview;
use hearth_types::preview;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode, Uri};
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;

use super::answers::page;
use super::body::Body;
use super::table::Identity;

const HEADER: &str = "x-hearth-token";
/// The name of both the query parameter and the cookie.
const PARAMETER: &str = "hearth_token";

/// The token of one object. It is fetched as soon as the object is known, and then outlasts the API server's absence.
pub struct Gate {
    pub id: Identity,
    is_of_app: bool,
    keys: OnceCell<Preview>,
}

impl Gate {
    pub fn new(id: Identity, is_of_app: bool) -> Self {
        Self { id, is_of_app, keys: OnceCell::new() }
    }

    /// An object made again under the same name has another token, which must not open this route.
    fn is_ours(&self, keys: &Preview) -> bool {
        keys.uid == self.id.uid && keys.rotation == self.id.rotation
    }

    pub fn known_keys(&self) -> Option<&Preview> {
        self.keys.get()
    }

    pub fn restore(&self, keys: Preview) {
        if self.is_ours(&keys) {
            let _ = self.keys.set(keys);
        }
    }

    /// `None` if they cannot be had now.
    pub async fn keys(&self, cluster: &Client) -> Option<&Preview> {
        let Identity { namespace, name, .. } = &self.id;
        let fetch = async || {
            let fetched = if self.is_of_app {
                cluster.app_preview(namespace, name).await
            } else {
                cluster.guest(namespace, name).preview().await
            };
            fetched.ok().filter(|keys| self.is_ours(keys)).ok_or(())
        };
        self.keys.get_or_try_init(fetch).await.ok()
    }

    /// The gateway's own answer, unless the request may pass.
    pub async fn stop(&self, head: &mut Parts, cluster: &Client) -> Option<Response<Body>> {
        let Some(Preview { token, .. }) = self.keys(cluster).await else {
            return Some(page(StatusCode::SERVICE_UNAVAILABLE, "The token cannot be checked now."));
        };
        let kind = if self.is_of_app { "app/" } else { "" };
        match take_token(head, token) {
            None => Some(page(
                StatusCode::UNAUTHORIZED,
                &format!(
                    "This needs its token. `hearth url {kind}{}` prints a link that has it.",
                    self.id.name
                ),
            )),
            Some(Shown::InQuery(shown))
                if head.method == Method::GET
                    && !head.headers.contains_key(header::UPGRADE)
                    && wants_page(head) =>
            {
                Some(sign_in(&head.uri, &shown))
            }
            Some(_) => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Shown {
    /// It may be one that expires, and so is all that a cookie may have.
    InQuery(String),
    InHeader,
}

/// Takes every copy of the token out of the request, so that the Machine never sees it, and says where one was.
fn take_token(head: &mut Parts, token: &str) -> Option<Shown> {
    let is_token = |shown: &[u8]| {
        let expected = str::from_utf8(shown).ok().and_then(|shown| preview::expected(token, shown));
        expected.is_some_and(|expected| shown.ct_eq(expected.as_bytes()).into())
    };
    let value_of = |pair: &str| {
        pair.strip_prefix(PARAMETER)
            .and_then(|rest| rest.strip_prefix('='))
            .map(|value| is_token(value.as_bytes()))
    };
    let mut in_header = head.headers.remove(HEADER).is_some_and(|shown| is_token(shown.as_bytes()));
    // Any other credentials in this header are the app's own.
    if head
        .headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
        .is_some_and(is_token)
    {
        in_header = head.headers.remove(header::AUTHORIZATION).is_some();
    }
    let cookies: Vec<String> = head
        .headers
        .get_all(header::COOKIE)
        .iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()).into())
        .collect();
    let (ours, others): (Vec<&str>, Vec<&str>) = cookies
        .iter()
        .flat_map(|line| line.split(';'))
        .map(str::trim)
        .partition(|pair| value_of(pair).is_some());
    if !ours.is_empty() {
        in_header |= is_from_own_pages(&head.headers) && ours.iter().any(|pair| value_of(pair) == Some(true));
        head.headers.remove(header::COOKIE);
        head.headers.extend(
            HeaderValue::try_from(others.join("; "))
                .ok()
                .filter(|rest| !rest.is_empty())
                .map(|rest| (header::COOKIE, rest)),
        );
    }
    let (ours, others): (Vec<&str>, Vec<&str>) =
        head.uri.query().unwrap_or_default().split('&').partition(|pair| value_of(pair).is_some());
    let good = ours.iter().find(|pair| value_of(pair) == Some(true));
    let in_query = good.map(|pair| Shown::InQuery(pair[PARAMETER.len() + 1..].into()));
    if !ours.is_empty() {
        head.uri =
            format!("{}{}{}", head.uri.path(), if others.is_empty() { "" } else { "?" }, others.join("&"))
                .parse()
                .ok()?;
    }
    in_query.or(in_header.then_some(Shown::InHeader))
}

/// To a browser all previews are one site, so it sends this one's cookie with another sandbox's requests too.
fn is_from_own_pages(headers: &http::HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_own_origin = text("origin").is_none_or(|origin| {
        origin.split_once("://").map(|(_, host)| host) == text("host") && origin != "null"
    });
    is_own_origin
        && (text("sec-fetch-site") != Some("same-site") || text("sec-fetch-dest") == Some("document"))
}

fn wants_page(head: &Parts) -> bool {
    head.headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("text/html"))
}

/// Moves a browser's token from its address bar into a cookie.
fn sign_in(uri: &Uri, token: &str) -> Response<Body> {
    let mut response = page(StatusCode::SEE_OTHER, "Signed in.");
    // With two slashes at its start it would name another host.
    let location = format!("/{}", uri.to_string().trim_start_matches(['/', '\\']));
    for (name, value) in [
        (header::LOCATION, location),
        (header::SET_COOKIE, format!("{PARAMETER}={token}; Path=/; HttpOnly; SameSite=Lax")),
    ] {
        response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (name, value)));
    }
    response
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn check(uri: &str, name: &str, value: &str) -> (Option<Shown>, String) {
        let mut head = Request::get(uri).header(name, value).body(()).unwrap().into_parts().0;
        (take_token(&mut head, "secret"), format!("{} {:?}", head.uri, head.headers))
    }

    #[test]
    fn the_token_opens_from_any_place_and_goes_no_further() {
        assert_eq!(
            check("/a?x=1&hearth_token=secret", "authorization", "Bearer app"),
            (Some(Shown::InQuery("secret".into())), r#"/a?x=1 {"authorization": "Bearer app"}"#.into())
        );
        assert_eq!(
            check("/", "cookie", "a=1; hearth_token=secret; b=2"),
            (Some(Shown::InHeader), r#"/ {"cookie": "a=1; b=2"}"#.into())
        );
        for (name, value) in [("authorization", "Bearer secret"), (HEADER, "secret")] {
            assert_eq!(check("/", name, value), (Some(Shown::InHeader), "/ {}".into()));
        }
    }

    #[test]
    fn nothing_else_opens() {
        for (uri, name, value) in [
            ("/?hearth_token=", HEADER, ""),
            ("/?x=secret", "cookie", "x=secret"),
            ("/", "authorization", "Bearer secret2"),
        ] {
            assert_eq!(check(uri, name, value).0, None);
        }
    }

    #[test]
    fn the_cookie_does_not_open_for_another_sandboxs_page() {
        for (origin, expected) in
            [("http://80--a.x", Some(Shown::InHeader)), ("http://80--b.x", None), ("null", None)]
        {
            let request = Request::post("/")
                .header("host", "80--a.x")
                .header("origin", origin)
                .header("cookie", "hearth_token=secret");
            assert_eq!(take_token(&mut request.body(()).unwrap().into_parts().0, "secret"), expected);
        }
    }

    #[test]
    fn signing_in_never_leads_to_another_host() {
        assert_eq!(
            sign_in(&"//other.test/a".parse().unwrap(), "t").headers()[header::LOCATION],
            "/other.test/a"
        );
    }
}
