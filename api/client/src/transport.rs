//! The connection to a cluster. kube's own client cannot stream a request's body, which files and relays need.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;

use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

pub(crate) use crate::body::{ANSWER_DEADLINE, Body, ByteStream, broken, chunks, streamed, whole};
use crate::retry::Backoff;
use crate::servers::{Prompt, Servers};
use crate::{Error, Result};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);
/// A server that has never answered is more likely to be the wrong one than to be restarting.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);
/// A poll's two streams, each with every byte escaped.
const MAX_ANSWER_BYTES: usize = 100 << 20;

#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    service: BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>,
    patience: Duration,
    has_connected: Arc<AtomicBool>,
}

impl Client {
    /// It connects directly, and heeds no proxy setting.
    pub fn new(config: kube::Config) -> kube::Result<Self> {
        Ok(Self::over(Servers::new(config, &[])?))
    }

    /// A client that fails over between the servers of a cluster.
    pub fn over(servers: Servers) -> Self {
        let namespace = servers.namespace();
        Self::from_service(tower::service_fn(move |request| servers.call(request)), &namespace)
    }

    /// A client that calls `service`, with requests whose URIs are only a path and a query.
    pub fn from_service<S, B>(service: S, default_namespace: &str) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let has_connected = Arc::new(AtomicBool::new(false));
        let witness = has_connected.clone();
        let service = service.map_err(Into::into).map_response(move |response: Response<B>| {
            witness.store(true, Relaxed);
            response.map(|body| body.map_err(|error| broken(error.into())).boxed_unsync())
        });
        let service = BoxCloneSyncService::new(service);
        let for_kube = service.clone().map_request(|mut request: Request<kube::client::Body>| {
            request.extensions_mut().insert(Prompt);
            request.map(|body| body.map_err(io::Error::other).boxed_unsync())
        });
        Self {
            kube: kube::Client::new(for_kube, default_namespace),
            service,
            patience: DEFAULT_PATIENCE,
            has_connected,
        }
    }

    /// For objects. It shares this client's connections.
    pub fn kube(&self) -> kube::Client {
        self.kube.clone()
    }

    /// How long what is safe to repeat is tried while it fails for a passing reason. The default is 10 minutes.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// A server that has not answered yet is then waited for like one that is restarting.
    pub fn known_to_exist(self) -> Self {
        self.has_connected.store(true, Relaxed);
        self
    }

    /// A client that acts as another user, as with `kubectl --as`.
    pub fn acting_as(&self, user: http::HeaderValue) -> Self {
        let service = self.service.clone().map_request(move |mut request: Request<Body>| {
            request.headers_mut().insert("impersonate-user", user.clone());
            request
        });
        Self::from_service(service, self.kube.default_namespace()).with_patience(self.patience)
    }

    /// A client that has the rights of this `Authorization` header, and not its own.
    #[doc(hidden)]
    pub fn showing(&self, credentials: http::HeaderValue) -> Self {
        let service = self.service.clone().map_request(move |mut request: Request<Body>| {
            request.headers_mut().insert(header::AUTHORIZATION, credentials.clone());
            request
        });
        Self::from_service(service, self.kube.default_namespace())
            .with_patience(self.patience)
            .known_to_exist()
    }

    /// Sends once, and gives the body of an answer that is not a refusal.
    pub(crate) async fn send(
        &self,
        method: Method,
        target: &str,
        body: Body,
        length: Option<u64>,
    ) -> Result<Body> {
        let mut request = Request::builder().method(method).uri(target);
        if let Some(length) = length {
            request = request.header(header::CONTENT_LENGTH, length);
        }
        let request = request
            .body(body)
            .map_err(|error| Error::refused(400, "malformed_request", error.to_string()))?;
        let (head, body) =
            self.call(request).await.map_err(|error| Error::unreachable(&*error))?.into_parts();
        if head.status.is_success() {
            Ok(body)
        } else {
            Err(Error::from_answer(head.status.as_u16(), &collect(body).await?))
        }
    }

    /// Sends any request once. Its URI is only a path and a query.
    // Boxed, because the compiler cannot see that the service's own future may be sent between threads.
    pub fn call(&self, request: Request<Body>) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        Box::pin(self.service.clone().oneshot(request))
    }

    /// Repeats `attempt`, with jittered pauses, for as long as it fails for a passing reason.
    pub async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));
        let mut failing_since = None;
        loop {
            let patience = || {
                if self.has_connected.load(Relaxed) {
                    self.patience
                } else {
                    self.patience.min(FIRST_PATIENCE)
                }
            };
            match attempt().await {
                Err(error)
                    if error.is_passing()
                        && failing_since.get_or_insert_with(Instant::now).elapsed() < patience() =>
                {
                    backoff.wait().await
                }
                result => return result,
            }
        }
    }
}

pub(crate) fn path_of(plural: &str, namespace: &str, name: &str) -> String {
    format!("/apis/{}/v1/namespaces/{}/{plural}/{}", hearth_types::GROUP, encoded(namespace), encoded(name))
}

/// Text as one step of a path, or one value of a query.
pub(crate) fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub(crate) async fn collect(body: Body) -> Result<Vec<u8>> {
    let mut chunks = chunks(body);
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await.map_err(|error| Error::unreachable(&error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_ANSWER_BYTES {
            return Err(Error::Garbled("it is too large".into()));
        }
    }
    Ok(bytes)
}

/// An empty body reads as `null`, and so as `()`.
pub(crate) async fn json<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = collect(body).await?;
    serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
        .map_err(|error| Error::Garbled(error.to_string()))
}

pub(crate) async fn within<T>(deadline: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, request)
        .await
        .unwrap_or_else(|_| Err(Error::Unreachable(format!("no answer within {deadline:?}"))))
}
