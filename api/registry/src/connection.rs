//! Requests to one repository of a registry, with the login that it asks for.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{self, HeaderMap};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response, Url};
use serde::Deserialize;

use crate::Error;
use crate::web::{self, Judge, Web};

/// For a manifest, a configuration or a token.
pub const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const REGISTRY: &str = "its registry";

pub enum Credentials {
    Password {
        user: String,
        password: String,
    },
    /// It is traded for a token.
    IdentityToken(String),
}

/// Where to ask.
pub struct Endpoint {
    /// With its port, and for a mirror perhaps a path.
    pub server: String,
    pub repository: String,
    /// For a mirror: the registry that it stands for.
    pub upstream: Option<String>,
    /// Its certificate is not checked, and it may have no TLS at all.
    pub is_insecure: bool,
    pub credentials: Option<Credentials>,
}

pub struct Connection {
    web: Web,
    endpoint: Endpoint,
    is_plain: AtomicBool,
    authorization: Mutex<Option<String>>,
}

/// Where a registry sends us for a token.
struct Challenge {
    realm: String,
    service: String,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

pub fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether a server answered a handshake with something else, such as plain HTTP.
fn lacks_tls(error: &(dyn std::error::Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return matches!(error, rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType));
    }
    // An I/O error does not give what it wraps as its source.
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => lacks_tls(wrapped),
        None => error.source().is_some_and(lacks_tls),
    }
}

impl Challenge {
    fn of(refusal: &HeaderMap) -> Option<Self> {
        let offered =
            refusal.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = offered.flat_map(http_auth::ChallengeParser::new).flatten();
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        Some(Self { realm: parameter("realm"), service: parameter("service") })
    }
}

impl Connection {
    pub fn new(endpoint: Endpoint, judge: Option<Judge>) -> Result<Self, Error> {
        let web = Web::new(endpoint.is_insecure, judge)?;
        Ok(Self { web, endpoint, is_plain: AtomicBool::new(false), authorization: Mutex::default() })
    }

    /// `path` is under the repository. Any request may be the first to need a login, and a token may have expired.
    pub async fn send(&self, method: Method, path: &str, headers: HeaderMap) -> Result<Response, Error> {
        let mut response = self.send_once(&method, path, &headers).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.is_own(response.url()) {
            let authorization = self.log_in(Challenge::of(response.headers())).await?;
            *self.authorization.lock() = Some(authorization);
            response = self.send_once(&method, path, &headers).await?;
        }
        if !response.status().is_success() && !self.is_own(response.url()) {
            return Err(web::trouble("the server that has its layers", &response));
        }
        web::accepted(REGISTRY, response)
    }

    fn url(&self, path: &str) -> String {
        let Endpoint { server, repository, upstream, .. } = &self.endpoint;
        let scheme = if self.is_plain.load(Relaxed) { "http" } else { "https" };
        let (host, prefix) = server.split_at(server.find('/').unwrap_or(server.len()));
        let query = upstream.as_ref().map(|upstream| format!("?ns={upstream}")).unwrap_or_default();
        format!("{scheme}://{host}/v2{prefix}/{repository}/{path}{query}")
    }

    /// False for wherever the registry has sent us.
    fn is_own(&self, url: &Url) -> bool {
        Url::parse(&self.url(""))
            .is_ok_and(|own| own.origin() == url.origin() && url.path().starts_with("/v2/"))
    }

    fn request(&self, method: &Method, path: &str, headers: &HeaderMap) -> RequestBuilder {
        let request = self.web.client.request(method.clone(), self.url(path)).headers(headers.clone());
        match &*self.authorization.lock() {
            Some(authorization) => request.header(header::AUTHORIZATION, authorization),
            None => request,
        }
    }

    async fn send_once(&self, method: &Method, path: &str, headers: &HeaderMap) -> Result<Response, Error> {
        let mut sent = self.web.send(self.request(method, path, headers))?.await;
        if sent.as_ref().is_err_and(reqwest::Error::is_connect)
            && self.endpoint.is_insecure
            && !self.is_plain.swap(true, Relaxed)
        {
            sent = self.web.send(self.request(method, path, headers))?.await;
        }
        sent.map_err(|error| if lacks_tls(&error) { Error::NoTls } else { web::unreachable(REGISTRY, error) })
    }

    /// Gives the header that the next requests need.
    async fn log_in(&self, challenge: Option<Challenge>) -> Result<String, Error> {
        let Some(challenge) = challenge else {
            let Some(Credentials::Password { user, password }) = &self.endpoint.credentials else {
                return Err(Error::Denied);
            };
            return Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
        };
        let who = "its registry's token service";
        let sent = self.web.send(self.token_request(&challenge)?)?.await;
        let response = web::accepted(who, sent.map_err(|error| web::unreachable(who, error))?)?;
        let answer: Option<Token> =
            serde_json::from_slice(&web::read(response, MAX_DOCUMENT_BYTES).await?).ok();
        let token = answer.and_then(|answer| answer.token.or(answer.access_token));
        Ok(format!("Bearer {}", token.ok_or_else(|| Error::Failed(format!("{who} gave no token")))?))
    }

    fn token_request(&self, challenge: &Challenge) -> Result<RequestBuilder, Error> {
        let is_allowed = |url: &Url| url.scheme() == "https" || self.endpoint.is_insecure;
        let Some(url) = Url::parse(&challenge.realm).ok().filter(is_allowed) else {
            return Err(Error::Failed("its registry names no token service that has TLS".into()));
        };
        let prefix =
            self.endpoint.server.split_once('/').map(|(_, path)| format!("{path}/")).unwrap_or_default();
        let scope = format!("repository:{prefix}{}:pull", self.endpoint.repository);
        let mut fields = vec![("service", challenge.service.as_str()), ("scope", &scope)];
        let client = &self.web.client;
        Ok(match &self.endpoint.credentials {
            None => client.get(url).query(&fields),
            Some(Credentials::Password { user, password }) => {
                client.get(url).query(&fields).basic_auth(user, Some(password))
            }
            Some(Credentials::IdentityToken(token)) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("client_id", "hearth"),
                    ("refresh_token", token),
                ]);
                client.post(url).form(&fields)
            }
        })
    }
}
