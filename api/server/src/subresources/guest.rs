//! A Machine's subresources `guest`, `wake`, `usage` and `preview`. What passes here never enters the store.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, future, stream};
use hearth_proto::{GuestRequest, RequestHead, UsageRequest, WakeRequest, guest_request, guest_response};
use hearth_sandbox::Refusal;
use hearth_sandbox::pipe::Lingering;
use hearth_types::machine::{Phase, Preview, State, Usage};
use hearth_types::{App, Machine, Reason, preview};
use http::request::Parts;
use http::{StatusCode, header};
use kube::ResourceExt;

use super::locate::{self, Located};
use crate::api::Api;
use crate::auth::{self, Access, Identity};
use crate::authorise::authorise;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;
use crate::{sandbox_options, wire};

/// A browser runs none of these. The daemon may have been taken over, and must not serve pages from our address.
const SAFE_TYPES: [&str; 4] = ["application/json", "application/x-tar", "text/event-stream", "text/plain"];

/// Relays a request to the Machine's daemon. Once the Machine is found, refusals have the daemon's form.
pub async fn relay(api: &Api, call: &Call, head: &Parts, body: &mut Body) -> Result<Response> {
    let machine = locate::machine(api, call).await?;
    if is_gateway(call) && !is_open_to_e2b(&machine) && call.access().subresource != "portforward" {
        return Err(auth::denied(&call.identity, &call.access()));
    }
    let located = match reach(api, &machine) {
        Ok(located) => located,
        Err(refusal) => return Ok(refusal.into_response()),
    };
    Ok(pass_on(located, &call.tail, head, body)
        .await
        .map_err(|status| from_status(&machine, &status))
        .into_response())
}

fn is_gateway(call: &Call) -> bool {
    matches!(call.identity, Identity::Part("gateway"))
}

fn is_open_to_e2b(machine: &Machine) -> bool {
    machine.spec.expose.as_ref().is_some_and(|exposure| exposure.e2b)
}

/// Sends a request to one of a daemon's routes, through its agent.
pub async fn pass_on(
    mut located: Located,
    route: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Response, tonic::Status> {
    let body = std::mem::take(body);
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let first = guest_request::Part::Head(RequestHead {
        machine_uid: located.uid.clone(),
        method: head.method.to_string(),
        target: format!("/{route}{query}"),
        length: body.size_hint().exact(),
    });
    // The end is said aloud, so that an upload that breaks off cannot pass for a whole one.
    let chunks = Body::new(Lingering::new(body)).into_data_stream().map_ok(guest_request::Part::Chunk);
    let rest = chunks
        .chain(stream::iter([Ok(guest_request::Part::End(true))]))
        .take_while(|part| future::ready(part.is_ok()));
    let parts = stream::iter([Some(first)]).chain(rest.map(Result::ok)).map(|part| GuestRequest { part });

    let mut parts = located.agent.guest(parts).await?.into_inner();
    let Some(guest_response::Part::Head(head)) = parts.message().await?.and_then(|first| first.part) else {
        return Err(tonic::Status::unavailable("its agent gave no answer"));
    };
    let chunks = parts.map_ok(|response| match response.part {
        Some(guest_response::Part::Chunk(chunk)) => chunk,
        _ => Default::default(),
    });
    let status = u16::try_from(head.status).ok().and_then(|code| StatusCode::from_u16(code).ok());
    let status = status
        .filter(|status| !status.is_informational() && !status.is_redirection())
        .unwrap_or(StatusCode::BAD_GATEWAY);
    let headers = [
        (
            header::CONTENT_TYPE.as_str(),
            SAFE_TYPES
                .into_iter()
                .find(|safe| *safe == head.content_type)
                .unwrap_or("application/octet-stream"),
        ),
        ("x-content-type-options", "nosniff"),
        ("x-accel-buffering", "no"),
        ("cache-control", "no-store"),
        (
            "x-hearth-guest-version",
            if head.version.bytes().all(|byte| byte.is_ascii_graphic()) { &head.version } else { "" },
        ),
    ];
    Ok((
        status,
        headers,
        if status == StatusCode::NO_CONTENT { Body::empty() } else { Body::from_stream(chunks) },
    )
        .into_response())
}

/// Answers once the Machine takes requests.
pub async fn wake(api: &Api, call: &Call) -> Result<Response> {
    let machine = locate::machine(api, call).await?;
    let woken = async {
        let Located { mut agent, uid } = reach(api, &machine)?;
        agent.wake(WakeRequest { machine_uid: uid }).await.map_err(|status| from_status(&machine, &status))
    };
    Ok(woken.await.map(|_| StatusCode::NO_CONTENT).into_response())
}

/// It wakes nothing. With `follow` it is measured each second, for as long as the caller has the right.
pub async fn usage(api: &Arc<Api>, call: &Call, query: &Query) -> Result<Response> {
    if !query.flag("follow") {
        return Ok(Json(measure(api, call).await?).into_response());
    }
    let shared = Arc::new((api.clone(), call.clone()));
    wire::samples::each_second(move || {
        let shared = shared.clone();
        async move {
            let (api, call) = &*shared;
            authorise(api, call).await?;
            let mut sample = serde_json::json!(measure(api, call).await?);
            sample["time"] = k8s_openapi::jiff::Timestamp::now().to_string().into();
            Ok(sample)
        }
    })
    .await
}

async fn measure(api: &Api, call: &Call) -> Result<Usage> {
    let Some(Located { mut agent, uid }) = locate::agent(api, &locate::machine(api, call).await?)? else {
        return Ok(Usage::default());
    };
    let used = agent.usage(UsageRequest { machine_uid: uid }).await;
    let used = used
        .map_err(|status| ApiError::unavailable(format_args!("cannot reach its host: {}", status.message())))?
        .into_inner();
    Ok(Usage { cpu_seconds: used.cpu_seconds, memory_bytes: used.memory_bytes })
}

/// With `expirationSeconds`, the token that it gives works for only so long.
pub async fn preview(api: &Api, call: &Call, query: &Query) -> Result<Response> {
    let mut any_port_url = String::new();
    let mut gives_access = false;
    let (metadata, urls) = if call.resource.is::<App>() {
        let app: App = locate::object(api, call).await?;
        (app.metadata.clone(), Vec::from_iter(api.settings.site.url(&app)))
    } else {
        let machine = locate::machine(api, call).await?;
        let site = &api.settings.site;
        let exposure = machine.spec.expose.clone().unwrap_or_default();
        let has_tls = sandbox_options::has_domain_certificate(api);
        if exposure.any_port {
            any_port_url = site.any_port_url(&machine, has_tls);
        }
        let to_exec = Access { verb: "create", subresource: "exec", ..call.access() };
        gives_access = exposure.e2b && auth::require(&api.cache.read(), &call.identity, &to_exec).is_ok();
        let urls = if has_tls {
            exposure.ports.iter().map(|port| site.flat_url(&machine, &port.to_string(), true)).collect()
        } else {
            site.preview_urls(&machine)
        };
        (machine.metadata, urls)
    };
    let rotation = preview::rotation(&metadata).to_owned();
    let uid = metadata.uid.ok_or_else(|| ApiError::internal("it has no UID"))?;
    let mut token = api.keys.seal.preview_token(&uid, &rotation);
    if let Some(seconds) = query.number::<u32>("expirationSeconds")? {
        token = preview::expiring(&token, std::time::Duration::from_secs(seconds.into()));
    }
    let access_token = if gives_access { api.keys.seal.access_token(&uid, &rotation) } else { String::new() };
    let relay_key = if is_gateway(call) { api.keys.seal.relay_key(&uid) } else { String::new() };
    Ok(Json(Preview { urls, token, any_port_url, access_token, uid, rotation, relay_key }).into_response())
}

pub type Refused = (StatusCode, Json<Refusal>);

pub fn refuse(status: StatusCode, error: &str, detail: String) -> Refused {
    (status, Json(Refusal { error: error.into(), detail, exit_code: None }))
}

fn reach(api: &Api, machine: &Machine) -> Result<Located, Refused> {
    let name = machine.name_any();
    let why = machine.outcome().map(|outcome| outcome.message).unwrap_or_default();
    let conflict = |error, detail| Err(refuse(StatusCode::CONFLICT, error, detail));
    if machine.metadata.deletion_timestamp.is_some() {
        return conflict("terminating", format!("the Machine {name} is being deleted"));
    }
    if machine.phase().is_finished() {
        return conflict("finished", format!("the Machine {name} has finished, and never runs again: {why}"));
    }
    // One that could not be saved runs on, and its user may need to get in.
    let runs_on = machine.phase() == Phase::Running && machine.is_stalled() && machine.is_observed();
    if machine.spec.state == Some(State::Suspended) && !runs_on {
        return conflict("suspended", format!("the Machine {name} was suspended by its user"));
    }
    if machine.spec.state == Some(State::Stopped) {
        return conflict("stopped", format!("the Machine {name} was stopped by its user"));
    }
    if machine.has_reason(Reason::Unplaceable) && machine.waits_for_host() {
        return conflict("unplaceable", format!("the Machine {name} waits for room on a host: {why}"));
    }
    if machine.address().is_none() && machine.is_stalled() && machine.is_observed() {
        return conflict("stalled", format!("the Machine {name} cannot start: {why}"));
    }
    match locate::agent(api, machine) {
        Ok(Some(located)) => Ok(located),
        Ok(None) => Err(refuse(
            StatusCode::SERVICE_UNAVAILABLE,
            "starting",
            format!("the Machine {name} is not running yet: {why}"),
        )),
        Err(error) => Err(refuse(StatusCode::SERVICE_UNAVAILABLE, "host_unreachable", error.to_string())),
    }
}

/// The Machine's own state has been judged already, so what the agent refuses is passing: it has not caught up.
fn from_status(machine: &Machine, status: &tonic::Status) -> Refused {
    match status.code() {
        tonic::Code::PermissionDenied => refuse(StatusCode::FORBIDDEN, "forbidden", status.message().into()),
        tonic::Code::NotFound | tonic::Code::FailedPrecondition => {
            let why = machine
                .outcome()
                .filter(|_| !machine.is_ready())
                .map(|outcome| format!(": {}", outcome.message));
            refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "starting",
                format!("{}{}", status.message(), why.unwrap_or_default()),
            )
        }
        _ => refuse(StatusCode::SERVICE_UNAVAILABLE, "host_unreachable", status.message().into()),
    }
}
