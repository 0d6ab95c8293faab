//! The service `process.Process`. Each process is an exec, and its note keeps what clients may ask about it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, TryStreamExt, future, stream};
use hearth_client::guest::{Ending, Event, Exec, NameOrId, Phase, Start, Stream, Summary, TerminalSize};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connect::{self, Answer, CallError, Messages, Unary};
use super::{Sandbox, user_of};
use crate::failure::Failure;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    config: Config,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
}

impl Note {
    /// One that was not started through this API shows the start of its command.
    fn of(exec: &Summary) -> Self {
        exec.note.as_deref().and_then(|note| serde_json::from_str(note).ok()).unwrap_or_else(|| {
            let mut words = exec.command.iter().cloned();
            let config =
                Config { cmd: words.next().unwrap_or_default(), args: words.collect(), ..Default::default() };
            Self { config, tag: None }
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

impl From<Terminal> for TerminalSize {
    fn from(Terminal { size }: Terminal) -> Self {
        Self { rows: size.rows, cols: size.cols }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StartRequest {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: Option<i32>,
    tag: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    #[serde(alias = "pty")]
    stdin: String,
}

/// The fields of every call about one process.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Call {
    process: Selector,
    pty: Option<Terminal>,
    input: Input,
    signal: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InputEvent {
    start: Option<Call>,
    data: Option<Call>,
}

impl Sandbox {
    /// One that has exited is found for as long as no client has had its end.
    async fn find(&self, selector: &Selector) -> Answer<Summary> {
        let mut found = self.guest.unacked_execs(selector.pid).await?;
        if selector.pid.is_none() {
            found.retain(|exec| selector.tag.is_some() && Note::of(exec).tag == selector.tag);
        }
        let latest = found.into_iter().max_by_key(|exec| (exec.phase == Phase::Running, exec.started_at));
        Ok(latest.ok_or_else(|| no_process(selector))?)
    }

    async fn find_running(&self, selector: &Selector) -> Answer<Summary> {
        let found = self.find(selector).await?;
        if found.phase == Phase::Running { Ok(found) } else { Err(no_process(selector).into()) }
    }
}

fn no_process(selector: &Selector) -> Failure {
    match selector.pid {
        Some(pid) => Failure::not_found(format_args!("process with pid {pid} not found")),
        None => Failure::not_found(format_args!(
            "process with tag {:?} not found",
            selector.tag.as_deref().unwrap_or_default()
        )),
    }
}

pub async fn list(Extension(sandbox): Extension<Sandbox>) -> Answer {
    let mut processes = Vec::new();
    for exec in sandbox.guest.unacked_execs(None).await? {
        if exec.phase == Phase::Running {
            let mut process = json!(Note::of(&exec));
            process["pid"] = exec.pid.into();
            processes.push(process);
        }
    }
    Ok(Json(json!({"processes": processes})))
}

pub async fn start(Extension(sandbox): Extension<Sandbox>, headers: HeaderMap, body: Body) -> Response {
    let started = async {
        let StartRequest { process: config, pty, tag, stdin } = connect::only_message(body).await?;
        let note = json!(Note { config: config.clone(), tag }).to_string();
        let request = Start {
            command: std::iter::once(config.cmd).chain(config.args).collect(),
            cwd: config.cwd.filter(|cwd| !cwd.is_empty()),
            env: config.envs,
            user: user_of(&headers).map(NameOrId::Name),
            timeout_sec: connect::timeout(&headers).map(|timeout| timeout.as_secs_f64()),
            stdin: stdin.unwrap_or(true),
            tty: pty.map(Into::into),
            // It is an open stream that keeps a sandbox awake.
            background: true,
            login: true,
            note: Some(note).filter(|note| note.len() <= hearth_client::guest::limits::NOTE_BYTES),
            ..Default::default()
        };
        let exec = sandbox.guest.launch(request).await?;
        Ok(follow(&sandbox, &exec, 0, &headers))
    };
    connect::respond(started.await)
}

/// It goes on from the last byte that any client was sent, so that what was written meanwhile is not lost.
pub async fn attach(Extension(sandbox): Extension<Sandbox>, headers: HeaderMap, body: Body) -> Response {
    let attached = async {
        let call: Call = connect::only_message(body).await?;
        let exec = sandbox.find(&call.process).await?;
        Ok(follow(&sandbox, &exec, exec.read_offset, &headers))
    };
    connect::respond(attached.await)
}

fn follow(sandbox: &Sandbox, summary: &Summary, offset: u64, headers: &HeaderMap) -> Messages {
    let exec = sandbox.guest.exec(&summary.exec_id);
    let has_terminal = summary.tty;
    let data = move |stream: Stream, bytes: &[u8]| {
        let name = match stream {
            _ if has_terminal => "pty",
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        };
        json!({"data": {name: BASE64_STANDARD.encode(bytes)}})
    };
    let output = exec.attach(offset).then(move |event| {
        let exec = exec.clone();
        async move {
            match event.map_err(broken_off)? {
                Event::Output { stream, bytes, .. } => Ok(data(stream, &bytes)),
                Event::Gap(gap) => {
                    let notice =
                        format!("\r\nhearth: {} bytes of output are no longer kept\r\n", gap.to - gap.from);
                    Ok(data(Stream::Stderr, notice.as_bytes()))
                }
                Event::Exit(exit) => end(exec, exit.ending).await,
            }
        }
    });
    let first = stream::once(future::ok(json!({"start": {"pid": summary.pid}})));
    let events = first.chain(output).map_ok(|event| json!({"event": event}));
    connect::kept_alive(events.boxed(), headers, json!({"event": {"keepalive": {}}}))
}

/// An exec is unknown only to a sandbox that has started afresh.
fn broken_off(error: hearth_client::Error) -> CallError {
    if ["not_found", "unknown_exec"].contains(&error.code()) {
        Failure::sandbox_gone().into()
    } else {
        error.into()
    }
}

async fn end(exec: Exec, ending: Ending) -> Answer<Value> {
    if ending.exit_code == Some(0) {
        // Nobody needs to wait for this.
        tokio::spawn(async move { exec.discard().await });
    } else {
        // This fails if it was ended with its sandbox, and then it has no result of its own.
        exec.discard().await.map_err(broken_off)?;
    }
    if ending.timed_out {
        return Err(
            Failure::new(StatusCode::REQUEST_TIMEOUT, "the command ran out of time, and was killed").into()
        );
    }
    let mut status = match ending.exit_code {
        Some(code) => format!("exit status {code}"),
        None => format!("signal: {}", ending.signal.unwrap_or_default()),
    };
    if ending.out_of_memory {
        status += "; the sandbox ran out of memory, and a process was killed";
    }
    let mut event = json!({"exitCode": ending.exit_code.unwrap_or(-1), "exited": ending.exit_code.is_some(), "status": status});
    if ending.exit_code != Some(0) {
        event["error"] = status.into();
    }
    Ok(json!({"end": event}))
}

pub async fn update(Extension(sandbox): Extension<Sandbox>, Unary(call): Unary<Call>) -> Answer {
    let exec = sandbox.find_running(&call.process).await?;
    if let Some(terminal) = call.pty {
        sandbox.guest.exec(&exec.exec_id).resize(terminal.into()).await?;
    }
    Ok(Json(json!({})))
}

pub async fn send_signal(Extension(sandbox): Extension<Sandbox>, Unary(call): Unary<Call>) -> Answer {
    let exec = sandbox.guest.exec(&sandbox.find_running(&call.process).await?.exec_id);
    let signal = match &call.signal {
        Value::String(name) => name.trim_start_matches("SIGNAL_").to_owned(),
        number => number.to_string(),
    };
    exec.signal(&signal).await?;
    Ok(Json(json!({})))
}

/// Lets the writers to one sandbox's process take turns, since each must know where its bytes go in the input.
#[derive(Default)]
pub struct Writers(parking_lot::Mutex<HashMap<Process, Weak<tokio::sync::Mutex<()>>>>);

/// The ID of a sandbox, and a PID in it.
type Process = (String, Option<i32>);

impl Writers {
    async fn write(&self, sandbox: &Sandbox, process: &Selector, input: &Input, is_last: bool) -> Answer<()> {
        let bytes =
            BASE64_STANDARD.decode(&input.stdin).map_err(|_| Failure::invalid("the input is not base64"))?;
        let turn = {
            let mut turns = self.0.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let known = turns.entry((sandbox.id.clone(), process.pid)).or_default();
            let turn = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&turn);
            turn
        };
        let _alone = turn.lock().await;
        let exec = sandbox.find_running(process).await?;
        let closed =
            || Failure::new(StatusCode::PRECONDITION_FAILED, "the command was started without stdin");
        let offset = exec.stdin_offset.ok_or_else(closed)?;
        Ok(sandbox.guest.exec(&exec.exec_id).write(offset, &bytes, is_last).await?)
    }
}

type Turns = State<Arc<Writers>>;

pub async fn send_input(
    State(writers): Turns,
    Extension(sandbox): Extension<Sandbox>,
    Unary(call): Unary<Call>,
) -> Answer {
    writers.write(&sandbox, &call.process, &call.input, false).await?;
    Ok(Json(json!({})))
}

pub async fn close_input(
    State(writers): Turns,
    Extension(sandbox): Extension<Sandbox>,
    Unary(call): Unary<Call>,
) -> Answer {
    writers.write(&sandbox, &call.process, &Input::default(), true).await?;
    Ok(Json(json!({})))
}

pub async fn stream_input(
    State(writers): Turns,
    Extension(sandbox): Extension<Sandbox>,
    body: Body,
) -> Response {
    let written = async {
        let mut events = connect::messages::<InputEvent>(body);
        let mut process = Selector::default();
        while let Some(event) = events.try_next().await? {
            if let Some(start) = event.start {
                sandbox.find_running(&start.process).await?;
                process = start.process;
            }
            if let Some(data) = event.data {
                writers.write(&sandbox, &process, &data.input, false).await?;
            }
        }
        Ok(stream::once(future::ok(json!({}))).boxed())
    };
    connect::respond(written.await)
}
