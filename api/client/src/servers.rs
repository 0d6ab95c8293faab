//! The servers of one cluster, of which a client uses one at a time.
//!
//! It moves on when a connection cannot be made, which loses no request. It also moves on when a server fails, is slow to answer or
//! has lost its store, and then repeats the request if that only reads.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use hearth_types::fleet;
use http::{Method, Request, Response, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use crate::Body;
use crate::body::{ANSWER_DEADLINE, broken, chunks, streamed, whole};

const USER_AGENT: &str = concat!("hearth/", env!("CARGO_PKG_VERSION"));
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// While there is another server to try.
const FAILOVER_DEADLINE: Duration = Duration::from_secs(1);
/// A connection that the network has dropped is given up after 10 s of silence.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(4);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEPALIVE_PROBES: u32 = 3;
/// A request for an object that is given up after this long counts against its server.
const SLOW: Duration = Duration::from_millis(2500);

/// On a request for objects, which a sound server answers at once.
#[derive(Clone)]
pub(crate) struct Prompt;

/// On a small request that every server is to get. The answer is that of any one of them.
#[derive(Clone)]
pub(crate) struct ToAll;

type Service = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

#[derive(Clone)]
pub struct Servers(Arc<Mutex<Connections>>, Arc<tokio::sync::Notify>);

#[derive(Clone)]
struct Connections {
    config: Arc<kube::Config>,
    urls: Arc<[Uri]>,
    /// Where in `urls` the next connection starts to look.
    first: Arc<AtomicUsize>,
    service: Service,
    /// One for each of `urls`, which goes to no other.
    each: Arc<OnceLock<Vec<Service>>>,
    /// Ends the watches that are on these connections.
    left: CancellationToken,
}

/// The other servers that a kubeconfig's current cluster lists.
pub fn listed_in(kubeconfig: &Kubeconfig) -> Vec<String> {
    let urls = || {
        let context = kubeconfig
            .contexts
            .iter()
            .find(|context| Some(&context.name) == kubeconfig.current_context.as_ref())?
            .context
            .as_ref()?;
        let cluster =
            kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
        let listed = cluster
            .extensions
            .iter()
            .flatten()
            .find(|extension| extension.name == fleet::KUBECONFIG_SERVERS)?;
        serde_json::from_value(listed.extension["urls"].clone()).ok()
    };
    urls().unwrap_or_default()
}

impl Servers {
    /// `config` names the first.
    pub fn new(config: kube::Config, others: &[String]) -> kube::Result<Self> {
        Ok(Self(Arc::new(Connections::to(config, others)?.into()), Arc::default()))
    }

    /// For new credentials, or a new list. Requests that have begun go on as they are.
    pub fn change(&self, config: kube::Config, others: &[String]) -> kube::Result<()> {
        let next = Connections::to(config, others)?;
        let mut current = self.0.lock();
        let in_use = &current.urls[current.first.load(Relaxed) % current.urls.len()];
        next.first.store(next.urls.iter().position(|url| url == in_use).unwrap_or(0), Relaxed);
        *current = Connections { left: current.left.clone(), ..next };
        Ok(())
    }

    /// Waits until a server has not accepted the credentials.
    pub async fn refused(&self) {
        self.1.notified().await
    }

    pub(crate) fn namespace(&self) -> String {
        self.0.lock().config.default_namespace.clone()
    }

    pub(crate) fn call(
        &self,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        let servers = self.clone();
        let connections = self.0.lock().clone();
        if request.extensions().get::<ToAll>().is_some() {
            return Box::pin(connections.tell_all(request));
        }
        let Connections { service, urls, .. } = connections;
        if request.extensions().get::<Prompt>().is_none() {
            return Box::pin(service.oneshot(request));
        }
        Box::pin(async move {
            let (head, body) = request.into_parts();
            // A read is safe to repeat, so each server but the last gets only a short while for it.
            for _ in (1..urls.len()).filter(|_| head.method == Method::GET) {
                match servers.ask(Request::from_parts(head.clone(), Body::default()), SLOW).await {
                    Ok(answer) if answer.status() != StatusCode::SERVICE_UNAVAILABLE => return Ok(answer),
                    Ok(_) | Err(_) => {}
                }
            }
            servers.ask(Request::from_parts(head, body), ANSWER_DEADLINE).await
        })
    }

    fn ask(
        &self,
        request: Request<Body>,
        deadline: Duration,
    ) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        let Connections { service, left, urls, .. } = self.0.lock().clone();
        let refused = self.1.clone();
        let trial = Trial {
            servers: (urls.len() > 1).then(|| self.clone()),
            left: left.clone(),
            since: Instant::now(),
            has_failed: None,
        };
        Box::pin(async move {
            let mut trial = trial;
            let answer = timeout(deadline, service.oneshot(request))
                .await
                .unwrap_or_else(|_| Err(format!("no answer within {deadline:?}").into()));
            trial.has_failed =
                Some(!answer.as_ref().is_ok_and(|answer| answer.status() != StatusCode::SERVICE_UNAVAILABLE));
            let answer = answer?;
            if answer.status() == StatusCode::UNAUTHORIZED {
                refused.notify_one();
            }
            // Only a watch or a list has no length.
            if trial.servers.is_none() || answer.headers().contains_key(header::CONTENT_LENGTH) {
                return Ok(answer);
            }
            Ok(answer
                .map(|body| streamed(futures::StreamExt::take_until(chunks(body), left.cancelled_owned()))))
        })
    }

    /// Of all who find fault with one server, only the first moves on.
    fn leave(&self, left: &CancellationToken) {
        let mut current = self.0.lock();
        if !left.is_cancelled()
            && let Ok(next) = Connections::open(
                current.config.clone(),
                current.urls.clone(),
                current.first.load(Relaxed) + 1,
            )
        {
            std::mem::replace(&mut *current, next).left.cancel();
        }
    }
}

/// One request's verdict on its server. It is given on drop, since the caller may have a deadline of its own.
struct Trial {
    servers: Option<Servers>,
    left: CancellationToken,
    since: Instant,
    has_failed: Option<bool>,
}

impl Drop for Trial {
    fn drop(&mut self) {
        if let Some(servers) =
            self.servers.as_ref().filter(|_| self.has_failed.unwrap_or_else(|| self.since.elapsed() > SLOW))
        {
            servers.leave(&self.left);
        }
    }
}

impl Connections {
    fn to(mut config: kube::Config, others: &[String]) -> kube::Result<Self> {
        let others = others
            .iter()
            .filter_map(|url| url.parse::<Uri>().ok())
            .filter(|url| url.authority() != config.cluster_url.authority());
        let urls: Arc<[Uri]> = std::iter::once(config.cluster_url.clone()).chain(others).collect();
        if urls.len() > 1 {
            config.tls_server_name = Some(fleet::TLS_NAME.into());
        }
        Self::open(config.into(), urls, 0)
    }

    async fn tell_all(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let only = |url: &Uri| Some(Self::open(self.config.clone(), [url.clone()].into(), 0).ok()?.service);
        let (head, body) = request.into_parts();
        let bytes = body.collect().await?.to_bytes();
        let mut calls: Vec<BoxFuture<'static, _>> = Vec::new();
        for service in self.each.get_or_init(|| self.urls.iter().filter_map(only).collect()) {
            let request = Request::from_parts(head.clone(), whole(bytes.clone()));
            calls.push(Box::pin(timeout(FAILOVER_DEADLINE, service.clone().oneshot(request))));
        }
        let answers = futures::future::join_all(calls).await;
        answers.into_iter().flatten().flatten().next().ok_or_else(|| "no server answers".into())
    }

    fn open(config: Arc<kube::Config>, urls: Arc<[Uri]>, first: usize) -> kube::Result<Self> {
        let mut tcp = HttpConnector::new();
        let first = Arc::new(AtomicUsize::new(first));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(if urls.len() > 1 { FAILOVER_DEADLINE } else { CONNECT_DEADLINE }));
        tcp.set_keepalive(Some(KEEPALIVE_IDLE));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        let shared = (tcp, urls.clone(), first.clone());
        let any_server = tower::service_fn(move |_: Uri| -> BoxFuture<'static, Result<_, BoxError>> {
            let (tcp, urls, first) = shared.clone();
            Box::pin(async move {
                let start = first.load(Relaxed);
                let mut failure = BoxError::from("there is no server");
                for index in start..start + urls.len() {
                    match tcp.clone().oneshot(urls[index % urls.len()].clone()).await {
                        Ok(stream) => {
                            first.store(index % urls.len(), Relaxed);
                            return Ok(stream);
                        }
                        Err(error) => failure = error.into(),
                    }
                }
                Err(failure)
            })
        });
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(any_server)?);
        let layers = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_request(|mut request: Request<Body>| {
                // The server records it as the manager of the fields that a write sets.
                request
                    .headers_mut()
                    .entry(header::USER_AGENT)
                    .or_insert(header::HeaderValue::from_static(USER_AGENT));
                request
            });
        let service = layers.map_err(BoxError::from).service(http).map_response(|response| {
            response.map(|body| body.map_err(|error| broken(error.into())).boxed_unsync())
        });
        Ok(Self {
            service: BoxCloneSyncService::new(service),
            each: Arc::default(),
            config,
            urls,
            first,
            left: CancellationToken::new(),
        })
    }
}
