//! The routes under `/v1/exec`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::stream;
use hearth_sandbox::exec::{self, Exit, Killed, Listing, Phase, Poll, Stdin, StdinWritten, Summary};
use hearth_sandbox::limits::STDIN_WRITE_BYTES;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::poll::Finished;
use super::replay::{Piece, ReaderId};
use super::{Exec, Execs};
use crate::daemon::Shared;
use crate::daemon::refusal::{Answer, Refused, json_body};
use crate::signal;

const KEEPALIVE: Duration = Duration::from_secs(5);
/// How long a reader whose connection has broken keeps its place.
const COMEBACK: Duration = Duration::from_secs(5);
/// About how much is sent in one write.
const BURST_BYTES: usize = 64 << 10;

type Id = Path<String>;
type Payload = Result<Bytes, BytesRejection>;

pub async fn start(State(daemon): Shared, body: Payload) -> Answer<Json<Summary>> {
    let request = json_body(body)?;
    daemon.wait_until_prepared().await;
    Ok(Json(Execs::start(&daemon, &request)?.summary()))
}

#[derive(Deserialize)]
pub struct ListQuery {
    pid: Option<i32>,
    /// `false` leaves out those whose result has been freed.
    acked: Option<bool>,
}

pub async fn list(
    State(daemon): Shared,
    query: Result<Query<ListQuery>, QueryRejection>,
) -> Answer<Json<Listing>> {
    let Query(ListQuery { pid, acked }) = query?;
    let mut all = daemon.execs.all();
    all.retain(|exec| pid.is_none_or(|pid| pid == exec.facts.pid));
    all.retain(|exec| acked != Some(false) || exec.phase() != Phase::Acked);
    let mut execs: Vec<Summary> = all.iter().map(|exec| exec.summary()).collect();
    execs.sort_by(|a, b| (a.started_at, &a.exec_id).cmp(&(b.started_at, &b.exec_id)));
    Ok(Json(Listing { execs }))
}

fn without_result(exec: &Exec) -> Response {
    Json(Poll { exec_id: exec.facts.exec_id.clone(), phase: exec.phase(), result: None }).into_response()
}

fn with_result(finished: Finished, phase: Phase) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], finished.into_body(phase)).into_response()
}

pub async fn poll(State(daemon): Shared, Path(id): Id) -> Answer<Response> {
    let exec = daemon.execs.get(&id)?;
    let finished = Finished::of(&exec).filter(|_| exec.phase() == Phase::Exited);
    Ok(finished.map_or_else(|| without_result(&exec), |finished| with_result(finished, Phase::Exited)))
}

#[derive(Deserialize)]
pub struct AckQuery {
    /// A client that has streamed the output has no use for it again.
    output: Option<bool>,
}

pub async fn ack(
    State(daemon): Shared,
    Path(id): Id,
    query: Result<Query<AckQuery>, QueryRejection>,
) -> Answer<Response> {
    let exec = daemon.execs.get(&id)?;
    let wants_output = query?.output != Some(false);
    let conflict = |error, detail| Refused::new(StatusCode::CONFLICT, error, detail);
    let finished =
        Finished::of(&exec).ok_or_else(|| conflict("still_running", "the command is still running"))?;
    if !daemon.execs.acknowledge(&exec) {
        return Err(conflict("already_acked", "its result has been acknowledged, and its output freed"));
    }
    Ok(if wants_output { with_result(finished, Phase::Acked) } else { without_result(&exec) })
}

pub async fn kill(State(daemon): Shared, Path(id): Id) -> Answer<Json<Killed>> {
    let exec = daemon.execs.get(&id)?;
    exec.must_end.notify_one();
    let killed = exec.ending.get().is_none() || exec.child.end_family();
    Ok(Json(Killed { exec_id: id, killed }))
}

pub async fn send_signal(State(daemon): Shared, Path(id): Id, body: Payload) -> Answer<Json<Killed>> {
    let exec = daemon.execs.get(&id)?;
    let exec::Signal { signal: name } = json_body(body)?;
    let signal = signal::parse(&name)
        .ok_or_else(|| Refused::malformed(format_args!("there is no signal {name:?}")))?;
    let killed = exec.ending.get().is_none() && exec.child.signal_group(signal);
    if signal == rustix::process::Signal::KILL {
        exec.child.kill_family().await;
    }
    Ok(Json(Killed { exec_id: id, killed }))
}

pub async fn resize(State(daemon): Shared, Path(id): Id, body: Payload) -> Answer<StatusCode> {
    let exec = daemon.execs.get(&id)?;
    let size = json_body(body)?;
    if !exec.input.as_ref().is_some_and(|input| input.resize(size)) {
        return Err(Refused::new(
            StatusCode::CONFLICT,
            "no_terminal",
            "the command has no terminal, or has ended",
        ));
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn stdin(State(daemon): Shared, Path(id): Id, body: Payload) -> Answer<Json<StdinWritten>> {
    let exec = daemon.execs.get(&id)?;
    let too_large =
        || Refused::new(StatusCode::PAYLOAD_TOO_LARGE, "stdin_write_too_large", "one write may hold 1 MiB");
    let request: Stdin = json_body(body)
        .map_err(|refused| if refused.0 == StatusCode::PAYLOAD_TOO_LARGE { too_large() } else { refused })?;
    let eof = match (request.signal.as_deref(), &request.data_b64) {
        (Some("eof"), _) => true,
        (None, Some(_)) => false,
        _ => return Err(Refused::malformed(r#"send data_b64, or the signal "eof", or both"#)),
    };
    let data = BASE64_STANDARD
        .decode(request.data_b64.unwrap_or_default())
        .map_err(|_| Refused::malformed("data_b64 is not base64"))?;
    if data.len() > STDIN_WRITE_BYTES {
        return Err(too_large());
    }
    let not_requested = || {
        Refused::new(StatusCode::CONFLICT, "stdin_not_requested", "the command was started without `stdin`")
    };
    let written = exec.input.as_ref().ok_or_else(not_requested)?.write(request.offset, &data, eof).await?;
    Ok(Json(StdinWritten { exec_id: id, written, eof }))
}

#[derive(Deserialize)]
pub struct StreamQuery {
    offset: Option<u64>,
}

pub async fn stream(
    State(daemon): Shared,
    Path(id): Id,
    query: Result<Query<StreamQuery>, QueryRejection>,
) -> Answer<Response> {
    let exec = daemon.execs.get(&id)?;
    let offset = query?.offset.unwrap_or(0);
    let mut replay = exec.replay.lock();
    if offset > replay.end() {
        return Err(Refused::malformed(format_args!(
            "offset is past the end: the command has printed {} bytes",
            replay.end()
        )));
    }
    let reader =
        Reader { id: replay.attach(offset), grew: exec.grew.subscribe(), exec: exec.clone(), is_done: false };
    let events = stream::unfold(reader, |mut reader| async {
        Some((Ok::<_, Infallible>(reader.next().await?), reader))
    });
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(events)).into_response())
}

/// One attached client. It moves on only when the connection has taken what it gave before.
struct Reader {
    exec: Arc<Exec>,
    id: ReaderId,
    grew: watch::Receiver<()>,
    is_done: bool,
}

impl Reader {
    /// The next server-sent events, or `None` at the end.
    async fn next(&mut self) -> Option<String> {
        let mut events = String::new();
        while !self.is_done && events.len() < BURST_BYTES {
            self.grew.mark_unchanged();
            let piece = self.exec.replay.lock().take(self.id);
            self.exec.read.notify_waiters();
            match (piece, self.exec.ending.get()) {
                (Piece::Output { offset, stream, bytes }, _) => {
                    // By hand, since base64 needs no escaping and this is nearly all of the daemon's work.
                    events += &format!(
                        "event: output\ndata: {{\"offset\":{offset},\"stream\":{},\"output\":\"",
                        json!(stream)
                    );
                    BASE64_STANDARD.encode_string(bytes, &mut events);
                    events += "\"}\n\n";
                }
                (Piece::Gap(gap), _) => events += &format!("event: gap\ndata: {}\n\n", json!(gap)),
                (Piece::CaughtUp, Some(&ending)) => {
                    events += &format!(
                        "event: exit\ndata: {}\n\n",
                        json!(Exit { ending, offset: self.exec.replay.lock().end() })
                    );
                    self.is_done = true;
                }
                (Piece::CaughtUp, None) if !events.is_empty() => break,
                (Piece::CaughtUp, None) => {
                    if tokio::time::timeout(KEEPALIVE, self.grew.changed()).await.is_err() {
                        return Some(": keepalive\n\n".into());
                    }
                }
                (Piece::Evicted, _) => self.is_done = true,
            }
        }
        Some(events).filter(|events| !events.is_empty())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let exec = self.exec.clone();
        let id = self.id;
        let pause = if self.is_done { Duration::ZERO } else { COMEBACK };
        exec.replay.lock().depart(id);
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            exec.replay.lock().detach(id);
            exec.read.notify_waiters();
        });
    }
}
