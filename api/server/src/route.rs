//! The way of every request: read what it asks for, learn who asks, authorise, then answer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use hearth_store::StoreError;
use hearth_types::labels::DEFAULT_NAMESPACE;
use hearth_types::traffic::Sample;
use http::request::Parts;
use http::{Method, Version, header};
use tower::ServiceExt;

use crate::api::Api;
use crate::auth::{Access, Identity, Peer, revocation};
use crate::authorise::authorise;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::{Call, Standing};
use crate::subresources::dispatch;
use crate::verb::{Subresource, Verb};
use crate::{
    audit, auth, backup, discovery, join, metrics, overload, sandbox_options, sessions, webhook, wire,
};

/// What anyone may read.
const PUBLIC_PATHS: [&str; 5] = ["healthz", "livez", "readyz", "version", "ca.crt"];
/// These need a right of their own. The other paths without a resource, such as discovery's, are for all who have signed in.
const GUARDED_PATHS: [&str; 3] = ["metrics", "backup", "join-token"];
const POSTED_BYTES: usize = 16 << 10;
/// Until the response starts. A watch or a log may go on after that.
const DEADLINE: Duration = Duration::from_secs(30);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(12 * 3600);
const READINESS_DEADLINE: Duration = Duration::from_secs(2);

pub fn router(api: &Arc<Api>) -> Router {
    Router::new().fallback(handle).with_state(api.clone())
}

/// A client for this process. It uses no socket, and is authorised like any other.
pub fn client(api: &Arc<Api>, identity: Identity) -> hearth_client::Client {
    let service = router(api).map_request(move |mut request: http::Request<hearth_client::Body>| {
        request.extensions_mut().insert(identity.clone());
        if request.headers().contains_key(header::AUTHORIZATION) {
            // It is someone else's request, and is bounded as theirs are on the network.
            let address = (std::net::Ipv4Addr::LOCALHOST, 0).into();
            request.extensions_mut().insert(Peer { address, certificate: None, hang_up: Default::default() });
        }
        request
    });
    hearth_client::Client::from_service(service, DEFAULT_NAMESPACE)
}

async fn handle(State(api): State<Arc<Api>>, request: Request) -> Response {
    let (head, mut body) = request.into_parts();
    let response = answer(&api, &head, &mut body).await.into_response();
    if response.status().is_client_error() || response.status().is_server_error() {
        wire::body::drain(body).await;
    }
    response
}

async fn answer(api: &Arc<Api>, head: &Parts, body: &mut Body) -> Result<Response> {
    let path = head.uri.path().trim_matches('/');
    let real = auth::authenticate(&api.keys, head)?;
    if PUBLIC_PATHS.contains(&path) {
        return plain_path(api, head, path).await;
    }
    api.cache.require_valid()?;
    if let Some(target) = path.strip_prefix("webhooks/").filter(|_| head.method == Method::POST) {
        return within(DEADLINE, Box::pin(webhook::answer(api, target, &head.headers, body))).await;
    }
    let peer = head.extensions.get::<Peer>();
    let certificate = peer.and_then(|peer| peer.certificate.as_ref());
    if certificate.is_some_and(|shown| revocation::has_certificate(&api.cache.read(), shown)) {
        return Err(auth::unauthorised("the certificate has been revoked"));
    }
    let member = certificate.and_then(|shown| shown.member.as_ref());
    if let Some(member) = member {
        within(DEADLINE, join::confirm(api, member)).await?;
    }
    if path == "join" && head.method == Method::POST {
        return within(DEADLINE, async {
            Ok(Json(join::admit(api, posted(api, head, body).await?, member).await?).into_response())
        })
        .await;
    }
    {
        // This waits for the store, so it counts as a request too.
        let _place =
            peer.filter(|_| real.needs_confirming()).map(|_| api.lanes.sign_in(&real)).transpose()?;
        within(DEADLINE, auth::confirm(&api.cache, &real)).await?;
    }
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let acting = auth::impersonated(head)?;
    let may_act =
        || acting.iter().try_for_each(|acting| auth::may_impersonate(&api.cache.read(), &real, acting));
    let identity = acting.clone().unwrap_or_else(|| real.clone());
    let group = path.strip_prefix("apis/").and_then(|rest| rest.split('/').next());
    if group.is_some_and(|group| !api.registry.is_built_in(group)) {
        // Its kinds may have been defined or changed through another server a moment ago.
        within(DEADLINE, async { Ok(api.cache.catch_up().await?) }).await?;
    }
    let find = |group: &str, version: &str, plural: &str| {
        api.registry.find(&api.cache.read(), group, version, plural)
    };
    let Some(call) = Call::parse(&identity, head, &query, &find)? else {
        may_act()?;
        match (path, &head.method, &identity) {
            ("traffic", &Method::POST, Identity::Part("gateway")) => {
                let report = wire::body::Payload::read(&head.headers, body, api.limits.client_deadline)
                    .await?
                    .json()?;
                let gateway = member.map_or("", |member| &member.host);
                api.traffic.note(gateway, serde_json::from_value(report).map_err(ApiError::bad_request)?);
                return Ok(http::StatusCode::NO_CONTENT.into_response());
            }
            ("traffic", &Method::GET, _) if query.flag("once") => {
                let sample = traffic_for(api, &identity, query.text("namespace").unwrap_or_default())?;
                return Ok(Json(sample).into_response());
            }
            ("traffic", &Method::GET, _) => {
                let session = api.sessions.open(
                    &api.cache,
                    &real,
                    certificate,
                    None,
                    api.lanes.enter_stream(&real)?,
                )?;
                let samples =
                    follow_traffic(api, identity, query.text("namespace").unwrap_or_default()).await?;
                return Ok(samples.map(|body| session.guard(body)));
            }
            ("sandbox-options", &Method::GET, _) => {
                within(DEADLINE, async { Ok(api.cache.catch_up().await?) }).await?;
                let namespace = query.text("namespace").unwrap_or(DEFAULT_NAMESPACE);
                return Ok(Json(sandbox_options::answer(api, &identity, namespace)?).into_response());
            }
            ("gateway-key", &Method::GET, Identity::Part("gateway")) => {
                return Ok(Json(api.keys.seal.gateway_key()).into_response());
            }
            ("traffic" | "sandbox-options", ..) => return Err(ApiError::wrong_method()),
            _ => {}
        }
        if !GUARDED_PATHS.contains(&path) {
            return plain_path(api, head, path).await;
        }
        let access = Access {
            verb: if head.method == Method::POST { "post" } else { "get" },
            path: &format!("/{path}"),
            ..Access::default()
        };
        let allowed = auth::require(&api.cache.read(), &identity, &access);
        if path != "metrics" {
            api.audit.note(&identity, acting.as_ref().map(|_| &real), &access, allowed.is_ok());
        }
        allowed?;
        return match path {
            "join-token" if head.method == Method::POST => {
                Ok(Json(join::token(api, posted(api, head, body).await?)).into_response())
            }
            _ => {
                let session = api.sessions.open(&api.cache, &real, certificate, None, None)?;
                Ok(plain_path(api, head, path).await?.map(|body| session.guard(body)))
            }
        };
    };

    let started = Instant::now();
    let entry = audit::Entry {
        audit: &api.audit,
        call: &call,
        impersonator: acting.as_ref().map(|_| &real),
        source: peer.map(|peer| peer.address),
        is_dry: !matches!(call.verb, Verb::Get | Verb::List | Verb::Watch)
            && call.subresource.is_none_or(|subresource| !subresource.is_stream())
            && query.dry_run().unwrap_or_default(),
        outcome: None,
    };
    let is_upload = call.verb == Verb::Update
        && matches!(call.subresource, Some(Subresource::Guest | Subresource::Data | Subresource::Blobs));
    // These answer only once a Volume has been copied.
    let is_copy =
        matches!(call.subresource, Some(Subresource::Data | Subresource::Backups | Subresource::Transfer));
    let answer = async {
        may_act()?;
        if acting.is_some() {
            auth::confirm(&api.cache, &identity).await?;
        }
        authorise(api, &call).await?;
        // Those in this process bound their own work.
        let Some(peer) = peer else { return dispatch(api, &call, &query, head, body).await };
        if is_upload {
            *body = overload::unless_silent(std::mem::take(body), api.limits.patience());
        }
        answer_peer(api, peer, &real, &call, &query, head, body).await
    };
    let mut response =
        within(if is_upload || is_copy { UPLOAD_DEADLINE } else { DEADLINE }, answer).await.into_response();
    if let Some(warning) = &call.resource.warning {
        wire::add_warning(&mut response, warning);
    }
    api.metrics.observe(&call, response.status(), started.elapsed());
    entry.finish(&response);
    Ok(response)
}

/// Answers an authorised client on the network, within the bounds on what that may hold.
async fn answer_peer(
    api: &Arc<Api>,
    peer: &Peer,
    real: &Identity,
    call: &Call,
    query: &Query,
    head: &Parts,
    body: &mut Body,
) -> Result<Response> {
    let mut place = Some(api.lanes.enter(call, real)?);
    let is_stream = call.verb == Verb::Watch || call.subresource.is_some_and(Subresource::is_stream);
    let mut response = if is_stream {
        // A user's stream counts for as long as it is open, and any other until it has started.
        let kept = place.take_if(|_| real.tenant().is_some());
        let session = api.sessions.open(&api.cache, real, peer.certificate.as_ref(), Some(call), kept)?;
        let standing = Standing { ended: session.ended.clone(), _held: session.clone() };
        let call = Call { standing: Some(standing), ..call.clone() };
        let answer =
            session.ended.run_until_cancelled(Box::pin(dispatch(api, &call, query, head, body))).await;
        answer.ok_or_else(sessions::revoked)??.map(|body| session.guard(body))
    } else {
        dispatch(api, call, query, head, body).await?
    };
    if call.verb == Verb::List && real.tenant().is_some() {
        response = response.map(|body| overload::holding(body, place));
    }
    let is_one_of_many = head.version >= Version::HTTP_2;
    let deadline = match call.verb {
        Verb::List | Verb::Watch => api.limits.client_deadline,
        // Any other client that stops reading blocks its whole connection, which notices that.
        Verb::Get if is_stream && is_one_of_many => api.limits.patience(),
        _ => return Ok(response),
    };
    let linger = if is_one_of_many { api.limits.patience() } else { Duration::ZERO };
    let dropped = api.metrics.dropped_readers.clone();
    Ok(response.map(|body| overload::unless_stalled(body, deadline, peer.hang_up.clone(), linger, dropped)))
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| {
        Err(ApiError::timeout(format_args!("no answer within {deadline:?}; a write may still take effect")))
    };
    tokio::time::timeout(deadline, work).await.unwrap_or_else(late)
}

/// A small body of JSON.
async fn posted<T: serde::de::DeserializeOwned>(api: &Api, head: &Parts, body: &mut Body) -> Result<T> {
    let mut body = Body::new(http_body_util::Limited::new(std::mem::take(body), POSTED_BYTES));
    serde_json::from_value(
        wire::body::Payload::read(&head.headers, &mut body, api.limits.client_deadline).await?.json()?,
    )
    .map_err(ApiError::bad_request)
}

/// Answers a path that names no resource.
async fn plain_path(api: &Arc<Api>, head: &Parts, path: &str) -> Result<Response> {
    let accepted =
        head.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    let response = match path {
        "healthz" | "livez" => "ok\n".into_response(),
        "readyz" => readiness(api).await?.into_response(),
        "ca.crt" => api.keys.authority.certificate().to_owned().into_response(),
        "backup" if head.method == Method::GET => {
            ([(header::CONTENT_TYPE, "application/zstd")], backup::stream(api.clone()).await?).into_response()
        }
        "version" => Json(discovery::version()).into_response(),
        "metrics" => {
            let api = api.clone();
            let render = move || api.metrics.render(&api.cache, &api.registry, &api.traffic);
            let text = tokio::task::spawn_blocking(render).await.map_err(ApiError::internal)??;
            ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response()
        }
        _ => {
            // While the store is away, clients are still told what was last known.
            let _ = tokio::time::timeout(READINESS_DEADLINE, api.cache.catch_up()).await;
            let served = api.registry.all(&api.cache.read());
            discovery::answer(&served, &api.documents, path, accepted)?
        }
    };
    if matches!(head.method, Method::GET | Method::HEAD) {
        Ok(response)
    } else {
        Err(ApiError::wrong_method())
    }
}

async fn readiness(api: &Api) -> Result<&'static str> {
    if !api.is_ready.load(Ordering::Relaxed) {
        return Err(ApiError::unavailable("Hearth is still starting"));
    }
    let check = async {
        api.cache.catch_up().await?;
        api.store_health.probe(&*api.store).await
    };
    match tokio::time::timeout(READINESS_DEADLINE, check).await {
        Ok(Ok(())) => Ok("ok\n"),
        Ok(Err(error @ (StoreError::WentBack | StoreError::OverQuota))) => Err(error.into()),
        // Anyone may ask, so the store's own error, which names its address, stays in the log.
        Ok(Err(_)) | Err(_) => Err(ApiError::unavailable("the store does not answer")),
    }
}

/// For those who may list the Apps, and for as long as they may.
async fn follow_traffic(api: &Arc<Api>, identity: Identity, namespace: &str) -> Result<Response> {
    let api = api.clone();
    let namespace = namespace.to_owned();
    wire::samples::each_second(move || std::future::ready(traffic_for(&api, &identity, &namespace))).await
}

fn traffic_for(api: &Api, identity: &Identity, namespace: &str) -> Result<Sample> {
    let listing = |group, resource| Access { verb: "list", group, resource, namespace, ..Access::default() };
    auth::require(&api.cache.read(), identity, &listing(hearth_types::GROUP, "apps"))?;
    let mut sample = api.traffic.sample(namespace);
    if auth::require(&api.cache.read(), identity, &listing("", "services")).is_err() {
        sample.services.clear();
    }
    Ok(sample)
}
