//! The answers that a client gets: a Machine's, or the gateway's own.

use std::any::Any;

use http::header::{self, HeaderValue};
use http::uri::Authority;
use http::{Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::body::Body;
use super::headers;

/// Makes a Machine's answer the client's. `held` lasts as long as the answer does, or the protocol that it switches to.
pub fn hand_back(
    mut response: Response<Incoming>,
    client_side: Option<OnUpgrade>,
    held: impl Any + Send + Sync,
) -> Response<Body> {
    // An HTTP/1.0 app must not cost the client its own connection.
    *response.version_mut() = Version::HTTP_11;
    let Some(client_side) = client_side.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
    else {
        headers::remove_hop_headers(response.headers_mut());
        return response.map(|body| Body::holding(body, held));
    };
    let machine_side = hyper::upgrade::on(&mut response);
    // It ends when either side closes.
    tokio::spawn(async move {
        if let (Ok(client), Ok(machine)) = (client_side.await, machine_side.await) {
            let _ =
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(machine)).await;
        }
        drop(held);
    });
    response.map(Body::from)
}

/// A client that has named no port came to port 80, whatever lies between, and so is sent to 443.
pub fn to_https(authority: &Authority, target: &Uri, tls_port: u16) -> Response<Body> {
    let is_default = authority.port_u16().is_none_or(|port| port == 80) || tls_port == 443;
    let port = if is_default { String::new() } else { format!(":{tls_port}") };
    let rest = target.path_and_query().map(|rest| rest.as_str()).filter(|rest| rest.starts_with('/'));
    let location = format!("https://{}{port}{}", authority.host(), rest.unwrap_or("/"));
    let mut response = page(StatusCode::PERMANENT_REDIRECT, "This name is served over HTTPS.");
    response
        .headers_mut()
        .extend(HeaderValue::try_from(location).map(|location| (header::LOCATION, location)));
    response
}

pub fn abandoned() -> Response<Body> {
    page(StatusCode::REQUEST_TIMEOUT, "The rest of the request did not come.")
}

/// Plain text, because it quotes the request.
pub fn page(status: StatusCode, text: &str) -> Response<Body> {
    let mut response = Response::new(format!("{text}\n").into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
