//! A Machine's log: from the agent of its host, and from the blob store once the Machine or its host is gone.

mod follow;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use hearth_proto::LogsRequest;
use hearth_sandbox::log::{self, Reader};
use hearth_types::Machine;
use hearth_types::app::{self, KeptLog};
use http::{StatusCode, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use self::follow::Subject;
use super::container::{self, Container};
use super::locate::{self, Located};
use crate::api::Api;
use crate::blobs::Space;
use crate::blobs::logs::Log;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;
use crate::wire::body::Payload;

pub async fn stream(api: &Arc<Api>, call: &Call, query: &Query) -> Result<Response> {
    let Some(limit) = query.number::<usize>("limitBytes")? else {
        return Ok(text(whole(api, call, query).await?));
    };
    let start = stream::try_unfold(
        (whole(api, call, query).await?.into_data_stream(), limit),
        |(mut chunks, left)| async move {
            let chunk = if left > 0 { chunks.try_next().await? } else { None };
            Ok::<_, axum::Error>(chunk.map(|chunk| {
                (chunk.slice(..left.min(chunk.len())), (chunks, left.saturating_sub(chunk.len())))
            }))
        },
    );
    Ok(text(Body::from_stream(start)))
}

async fn whole(api: &Arc<Api>, call: &Call, query: &Query) -> Result<Body> {
    if let Some(container) = container::find(api, call, query.text("container")).await? {
        return of_container(api, call, container, parse(query)?).await;
    }
    locate::container(call, query)?;
    let meant = query.text("uid").map(String::from);
    let mut query = parse(query)?;
    let follows = std::mem::take(&mut query.follow) && !query.previous;
    let is_meant = |machine: &Machine| meant.is_none() || meant == machine.metadata.uid;
    let gone = ApiError::not_found(&call.resource, &call.name);
    let live = match locate::machine(api, call).await {
        Err(error) if error.code() != StatusCode::NOT_FOUND => return Err(error),
        found => found.ok().filter(is_meant),
    };
    let has_restarted =
        live.as_ref().and_then(|machine| machine.status.as_ref()).is_some_and(|status| status.restarts > 0);
    let (uid, refusal) = match live {
        Some(machine) if query.previous && !has_restarted => {
            let message =
                format!("the Machine {} has not restarted, and no log of an earlier one is kept", call.name);
            (latest_kept(api, call, machine.uid()).await?, ApiError::bad_request(message))
        }
        Some(machine) if follows && !machine.phase().is_finished() => {
            let query = log::Query { follow: true, ..query };
            return Ok(follow::until_finished(Subject::machine(api, call, &machine), query));
        }
        Some(machine) => match async { from_host(locate::agent(api, &machine)?, query).await }.await {
            Ok(Some(body)) => return Ok(body),
            Ok(None) => (machine.uid(), not_started(&machine)),
            Err(refusal) => (machine.uid(), refusal),
        },
        None if meant.is_some() => (meant, gone),
        None => (latest_kept(api, call, None).await?, gone),
    };
    let uid = uid.ok_or_else(|| refusal.clone())?;
    // Of a Machine that is gone, all is previous.
    query.previous &= has_restarted;
    from_blobs(api, call, &uid, query).await?.ok_or(refusal)
}

/// A container's log is only on its host, and goes with its Pod.
async fn of_container(
    api: &Arc<Api>,
    call: &Call,
    container: Container,
    mut query: log::Query,
) -> Result<Body> {
    let status = &container.status;
    let has_ended_before = status.last_state.terminated.is_some();
    if query.previous && !has_ended_before {
        let message =
            format!("previous terminated container {:?} in pod {:?} not found", status.name, call.name);
        return Err(ApiError::bad_request(message));
    }
    let is_between_runs = status.state.waiting.is_some() && has_ended_before;
    query.previous &= !is_between_runs;
    query.follow &= !query.previous && !is_between_runs && status.state.terminated.is_none();
    if query.follow {
        return Ok(follow::until_finished(Subject::container(api, call, container), query));
    }
    let log = from_host(container.agent(api, call)?, query).await?;
    log.ok_or_else(|| ApiError::bad_request(container.not_running(call)))
}

/// `None` if nothing of it has been shipped.
async fn from_blobs(api: &Api, call: &Call, uid: &str, query: log::Query) -> Result<Option<Body>> {
    let space = Space::of(&api.cache.read(), &call.namespace)?;
    let Some(mut entries) = api.blobs.read_log(Log { space: &space, machine: &call.name, uid }).await? else {
        return Ok(None);
    };
    // Who follows gets the rest once the host is back, so the open end of the copy is no gap.
    if query.follow {
        entries.pop_if(|last| matches!(last, log::Entry::Gap(_)));
    }
    let chunks = hearth_sandbox::pipe::produce(move |out| {
        let mut reader = Reader::open(|| entries.iter().cloned().map(Ok), query)?;
        while let text = reader.read()?
            && !text.is_empty()
        {
            out.write_all(&text)?;
        }
        out.write_all(&reader.flush())
    });
    Ok(Some(Body::from_stream(chunks)))
}

fn parse(query: &Query) -> Result<log::Query> {
    let time = query.text("sinceTime").map(str::parse::<Timestamp>).transpose();
    let time =
        time.map_err(|_| ApiError::bad_request("sinceTime must be a time such as 2030-01-01T00:00:00Z"))?;
    let ago = |seconds: u32| Timestamp::now().as_microsecond() - i64::from(seconds) * 1_000_000;
    Ok(log::Query {
        follow: query.flag("follow"),
        tail_lines: query.number("tailLines")?,
        timestamps: query.flag("timestamps"),
        since_micros: query.number("sinceSeconds")?.map(ago).max(time.map(Timestamp::as_microsecond)),
        previous: query.flag("previous"),
        positions: query.flag("positions"),
    })
}

/// A browser must not take what a workload printed for a page.
fn text(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "text/plain"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], body)
        .into_response()
}

fn not_started(machine: &Machine) -> ApiError {
    let why = machine.outcome().map(|outcome| outcome.message).unwrap_or_default();
    ApiError::bad_request(format_args!("the Machine {} has no log yet: {why}", machine.name_any()))
}

/// `None` if no host has a log of it.
async fn from_host(located: Option<Located>, query: log::Query) -> Result<Option<Body>> {
    let Some(Located { mut agent, uid }) = located else { return Ok(None) };
    let log::Query { follow, tail_lines, timestamps, since_micros, previous, positions } = query;
    let request =
        LogsRequest { machine_uid: uid, follow, tail_lines, timestamps, since_micros, previous, positions };
    match agent.logs(request).await {
        Ok(chunks) => Ok(Some(Body::from_stream(chunks.into_inner().map_ok(|chunk| chunk.text)))),
        Err(status) if status.code() == tonic::Code::NotFound => Ok(None),
        Err(status) => {
            Err(ApiError::unavailable(format_args!("cannot reach its host: {}", status.message())))
        }
    }
}

/// The UID of the last Machine of this name whose log is kept.
async fn latest_kept(api: &Api, call: &Call, except: Option<String>) -> Result<Option<String>> {
    let Ok(space) = Space::of(&api.cache.read(), &call.namespace) else { return Ok(None) };
    let logs = api.blobs.logs_of(&space, &call.name).await?;
    Ok(logs.into_iter().map(|(uid, _)| uid).rfind(|uid| Some(uid) != except.as_ref()))
}

/// Takes one piece of a log from the Machine's host.
pub async fn keep(api: &Api, call: &Call, query: &Query, payload: Payload) -> Result<Response> {
    let uid = locate::machine(api, call).await?.uid().filter(|uid| Some(uid.as_str()) == query.text("uid"));
    let uid = uid.ok_or_else(|| ApiError::not_found(&call.resource, &call.name))?;
    // What is added to a piece names that differently, so that no server can take it for the whole piece.
    let start: u32 = query.number("start")?.unwrap_or(0);
    let place = query.number("segment")?.zip(query.number(if start == 0 { "offset" } else { "piece" })?);
    let place =
        place.ok_or_else(|| ApiError::bad_request("a piece of a log needs its segment and its offset"))?;
    if start as usize + payload.bytes.len() > 2 * log::PIECE_BYTES || u64::from(place.1) >= log::SEGMENT_BYTES
    {
        return Err(ApiError::too_large(
            "a piece of a log is at most 128 KiB, and starts in the first 4 MiB of its segment",
        ));
    }
    let space = Space::of(&api.cache.read(), &call.namespace)?;
    api.blobs
        .put_log_piece(Log { space: &space, machine: &call.name, uid: &uid }, place, start, payload.bytes)
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// An App's subresource `logs`: which of its Machines have a log in the blob store. The App may be gone too.
pub async fn of_replicas(api: &Api, call: &Call) -> Result<Response> {
    api.cache.catch_up().await?;
    let space = Space::of(&api.cache.read(), &call.namespace)?;
    let mut kept = Vec::new();
    for machine in api.blobs.logged_machines(&space).await? {
        let Some(template) = app::template_of_replica(&call.name, &machine) else { continue };
        for (uid, written) in api.blobs.logs_of(&space, &machine).await? {
            let last_written = MicroTime(written.try_into().unwrap_or_default());
            kept.push(KeptLog { machine: machine.clone(), uid, template: template.into(), last_written });
        }
    }
    Ok(Json(json!({"items": kept})).into_response())
}
