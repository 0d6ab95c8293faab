//! Lets a page on one port of a Machine call its other ports, which to a browser are other origins.

use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode, Uri};

use super::body::Body;
use super::exposed::Port;
use super::routes::Routes;

/// Whether a browser says that a page on another of this Machine's ports has made the request. That opens nothing without a token.
pub fn is_from_sibling(head: &Parts, port: &Port, routes: &Routes) -> bool {
    let page = head.headers.get(header::ORIGIN).or(head.headers.get(header::REFERER));
    let page = page.and_then(|page| Uri::try_from(page.as_bytes()).ok());
    let Some(other) = page.and_then(|page| routes.port(page.host()?)) else { return false };
    other.number != port.number && other.machine.entry.id.uid == port.machine.entry.id.uid
}

/// A browser asks before it sends, and without its cookies. The Machine sees no request without a token, so the gateway answers.
pub fn preflight(head: &Parts) -> Option<Response<Body>> {
    let method =
        head.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD).filter(|_| head.method == Method::OPTIONS)?;
    let mut response = Response::new(Body::default());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    if let Some(names) = head.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    Some(response)
}

/// A server's own `*` would not do, since the request has cookies.
pub fn allow(headers: &mut HeaderMap, origin: HeaderValue) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    headers.append(header::VARY, HeaderValue::from_static("origin"));
}
