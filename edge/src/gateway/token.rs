//! Lets in only the requests that show the token of an App or a Machine.

use hearth_client::Client;
use hearth_types::machine::Preview;
use hearth_types::preview;
use http::request::Parts;
use http::{Method, Response, StatusCode, header};
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;

use super::answers::page;
use super::body::Body;
use super::cookies::{self, Cookies};
use super::table::Identity;

const HEADER: &str = "x-hearth-token";
const E2B_HEADER: &str = "e2b-traffic-access-token";
const PARAMETER: &str = cookies::NAME;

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
    pub async fn stop(&self, head: &mut Parts, visit: &Visit, cluster: &Client) -> Option<Response<Body>> {
        let Some(Preview { token, .. }) = self.keys(cluster).await else {
            return Some(page(StatusCode::SERVICE_UNAVAILABLE, "The token cannot be checked now."));
        };
        let may_use_cookies = visit.is_from_sibling || is_from_own_pages(&head.headers);
        let has_cookie =
            may_use_cookies && visit.cookies.tokens(&self.id.uid).any(|shown| opens(token, shown.as_bytes()));
        let wants_page =
            head.method == Method::GET && !head.headers.contains_key(header::UPGRADE) && accepts_html(head);
        match take_token(head, token) {
            Some(Shown::InQuery(shown)) if wants_page => {
                Some(cookies::sign_in(head, &shown, visit.has_siblings.then_some(&self.id.uid)))
            }
            None if !has_cookie => {
                let kind = if self.is_of_app { "app/" } else { "" };
                let hint = format!("`hearth url {kind}{}` prints a link that has it.", self.id.name);
                Some(page(StatusCode::UNAUTHORIZED, &format!("This needs its token. {hint}")))
            }
            _ => None,
        }
    }
}

/// What a browser's request brings, beside its head.
#[derive(Default)]
pub struct Visit {
    pub cookies: Cookies,
    /// The Machine exposes other ports.
    pub has_siblings: bool,
    /// A page on one of those has made the request.
    pub is_from_sibling: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Shown {
    /// It may be one that expires, and so is all that a cookie may have.
    InQuery(String),
    InHeader,
}

fn opens(token: &str, shown: &[u8]) -> bool {
    let expected = str::from_utf8(shown).ok().and_then(|shown| preview::expected(token, shown));
    expected.is_some_and(|expected| shown.ct_eq(expected.as_bytes()).into())
}

/// Takes every copy of the token out of the request, so that the Machine never sees it, and says where one was.
fn take_token(head: &mut Parts, token: &str) -> Option<Shown> {
    let is_token = |shown: &[u8]| opens(token, shown);
    let value_of = |pair: &str| {
        pair.strip_prefix(PARAMETER)
            .and_then(|rest| rest.strip_prefix('='))
            .map(|value| is_token(value.as_bytes()))
    };
    let mut in_header = false;
    for name in [HEADER, E2B_HEADER] {
        in_header |= head.headers.remove(name).is_some_and(|shown| is_token(shown.as_bytes()));
    }
    // Any other credentials in this header are the app's own.
    if head
        .headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
        .is_some_and(is_token)
    {
        in_header = head.headers.remove(header::AUTHORIZATION).is_some();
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
    let is_from_elsewhere = matches!(text("sec-fetch-site"), Some("same-site" | "cross-site"));
    is_own_origin && (!is_from_elsewhere || text("sec-fetch-dest") == Some("document"))
}

fn accepts_html(head: &Parts) -> bool {
    head.headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("text/html"))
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
        let opens = |headers: &[(&str, &str)]| {
            let request = Request::post("/").header("host", "80--a.x");
            let request =
                headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            is_from_own_pages(request.headers_ref().unwrap())
        };
        assert!(opens(&[("origin", "http://80--a.x")]));
        assert!(!opens(&[("origin", "http://80--b.x")]) && !opens(&[("origin", "null")]));
        for site in ["same-site", "cross-site"] {
            assert!(opens(&[("sec-fetch-site", site), ("sec-fetch-dest", "document")]));
            assert!(!opens(&[("sec-fetch-site", site), ("sec-fetch-dest", "iframe")]));
        }
    }
}
