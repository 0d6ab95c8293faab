//! Serves a Machine's exposed ports. Requests go through its daemon, so a server on localhost works, an idle
//! Machine wakes, and an open request keeps it awake.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::guest::Guest;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri};

use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;

use crate::body::Body;
use crate::proxy::{hand_back, page};

const HEADER: &str = "x-hearth-token";
/// The name of both the query parameter and the cookie.
const PARAMETER: &str = "hearth_token";
/// How long a request waits for a Machine that is starting.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// One exposed port.
#[derive(Clone)]
pub struct Port {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub number: u16,
    /// `None` if anyone may connect. The cell is filled on first use.
    pub token: Option<Arc<OnceCell<String>>>,
}

///  `head` has been prepared for the next hop.
pub async fn answer(guest: &Guest, port: &Port, mut head: Parts, body: Incoming) -> Response<Body> {
    if let Some(cell) = &port.token {
        // A Machine made again under the same name has another token, which must not open this route.
        let fetch = async || {
            guest
                .preview()
                .await
                .ok()
                .filter(|preview| preview.uid == port.uid)
                .map(|preview| preview.token)
                .ok_or(())
        };
        let Ok(token) = cell.get_or_try_init(fetch).await else {
            return page(StatusCode::SERVICE_UNAVAILABLE, "The token cannot be checked now.");
        };
        match take_token(&mut head, token) {
            None => {
                return page(
                    StatusCode::UNAUTHORIZED,
                    &format!("This needs its token. `hearth url {}` prints a link that has it.", port.name),
                );
            }
            Some(Shown::InQuery)
                if head.method == Method::GET
                    && !head.headers.contains_key(header::UPGRADE)
                    && wants_page(&head) =>
            {
                return sign_in(&head.uri, token);
            }
            Some(_) => {}
        }
    }
    let connection = match guest.connect(port.number).await {
        Ok(connection) => connection,
        Err(hearth_client::Error::Refused { status, refusal }) => {
            return page(
                StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
                &format!("{}: {}", refusal.error, refusal.detail),
            );
        }
        Err(error) => return page(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
    };
    let client_side = head.extensions.remove::<OnUpgrade>();
    let exchange = async {
        let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
        // It ends with the response, or hands the connection over to the upgrade.
        tokio::spawn(driver.with_upgrades());
        sender.send_request(Request::from_parts(head, body)).await
    };
    match exchange.await {
        Ok(response) => hand_back(response, client_side, ()),
        Err(_) => page(StatusCode::BAD_GATEWAY, &format!("Port {} gave no HTTP answer.", port.number)),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Shown {
    InQuery,
    InHeader,
}

/// Takes every copy of the token out of the request, so that the Machine never sees it, and says where one was.
fn take_token(head: &mut Parts, token: &str) -> Option<Shown> {
    let is_token = |shown: &[u8]| bool::from(shown.ct_eq(token.as_bytes()));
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
    let in_query = ours.iter().any(|pair| value_of(pair) == Some(true));
    if !ours.is_empty() {
        head.uri =
            format!("{}{}{}", head.uri.path(), if others.is_empty() { "" } else { "?" }, others.join("&"))
                .parse()
                .ok()?;
    }
    if in_query { Some(Shown::InQuery) } else { in_header.then_some(Shown::InHeader) }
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
    use super::*;

    fn check(uri: &str, name: &str, value: &str) -> (Option<Shown>, String) {
        let mut head = Request::get(uri).header(name, value).body(()).unwrap().into_parts().0;
        (take_token(&mut head, "secret"), format!("{} {:?}", head.uri, head.headers))
    }

    #[test]
    fn the_token_opens_from_any_place_and_goes_no_further() {
        assert_eq!(
            check("/a?x=1&hearth_token=secret", "authorization", "Bearer app"),
            (Some(Shown::InQuery), r#"/a?x=1 {"authorization": "Bearer app"}"#.into())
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
