//! Who calls the REST API, and what they send.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use bytes::Bytes;
use hearth_client::Client;
use hearth_client::lifecycle::Namespaced;
use hearth_types::{Digest, Site, name};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use kube::Api;
use serde::de::DeserializeOwned;

use super::tickets::Tickets;
use crate::failure::{Failure, Result};
use crate::key;

/// How long what is safe to repeat is tried while the API server is away.
const PATIENCE: Duration = Duration::from_secs(20);
/// Leaves room for the suffixes of the objects that go with it.
const MAX_ID_BYTES: usize = 40;

pub struct Shared {
    pub(super) gateway: Client,
    pub(super) site: Site,
    pub(super) scratch: PathBuf,
    pub(super) tickets: Tickets,
}

impl Shared {
    pub fn new(gateway: Client, site: Site, scratch: PathBuf) -> Self {
        Self { tickets: Tickets::new(gateway.clone()), gateway, site, scratch }
    }
}

/// How the client has reached us.
#[derive(Clone, Default)]
pub struct Origin {
    /// Of the REST API.
    pub url: String,
    /// The gateway's, unless it is the usual one for its scheme.
    pub port: Option<u16>,
}

#[derive(Clone)]
pub struct Caller {
    /// It has the rights of the API key, and no others.
    pub client: Client,
    pub namespace: String,
    pub key: String,
    pub origin: Origin,
    pub shared: Arc<Shared>,
}

impl Caller {
    pub fn new(shared: &Arc<Shared>, key: &str, origin: Origin) -> Result<Self> {
        let unknown = || {
            Failure::new(StatusCode::UNAUTHORIZED, "the API key is not one that `hearth e2b env` has made")
        };
        let (token, namespace) = key::read(key).ok_or_else(unknown)?;
        let mut credentials = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| unknown())?;
        credentials.set_sensitive(true);
        let client = shared.gateway.showing(credentials).with_patience(PATIENCE);
        Ok(Self { client, namespace, key: key.into(), origin, shared: shared.clone() })
    }

    pub fn api<K: Namespaced>(&self) -> Api<K> {
        self.client.api(&self.namespace)
    }

    /// `None` also for what can be no name.
    pub async fn find<K: Namespaced>(&self, name: &str) -> Result<Option<K>> {
        if name::dns_subdomain(name).is_err() {
            return Ok(None);
        }
        let found = self.api::<K>().get_opt(name).await?;
        Ok(found.filter(|found| found.meta().deletion_timestamp.is_none()))
    }

    /// What clients put after `PORT-ID.`.
    pub fn domain(&self) -> String {
        let domain = &self.shared.site.domain;
        self.origin.port.map_or_else(|| domain.clone(), |port| format!("{domain}:{port}"))
    }
}

impl FromRequestParts<Arc<Shared>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, shared: &Arc<Shared>) -> Result<Self> {
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let key = text("x-api-key").or_else(|| text("authorization")?.strip_prefix("Bearer "));
        Self::new(shared, key.unwrap_or_default(), head.extensions.get().cloned().unwrap_or_default())
    }
}

/// A request's JSON. No body reads as an empty object.
pub struct Sent<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Sent<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|rejection| Failure::new(rejection.status(), rejection.body_text()))?;
        serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
            .map(Self)
            .map_err(Failure::invalid)
    }
}

/// A request's query.
pub struct Asked<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Asked<T> {
    type Rejection = Failure;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self> {
        let query =
            Query::try_from_uri(&head.uri).map_err(|rejection| Failure::invalid(rejection.body_text()))?;
        Ok(Self(query.0))
    }
}

/// E2B's names are freer than those of objects. One that fits is its own ID, and so is each ID.
pub fn id_of(name: &str) -> String {
    if name.len() <= MAX_ID_BYTES && name::dns_label(name).is_ok() {
        return name.into();
    }
    let letters = name.chars().filter(char::is_ascii_alphanumeric).take(MAX_ID_BYTES / 2);
    format!("{}{}", String::from_iter(letters).to_ascii_lowercase(), &Digest::of(name.as_bytes()).hex()[..12])
}
