//! A Pod's `exec`: Kubernetes' WebSocket protocol on one side, and an exec of the Machine's daemon on the other.
//!
//! The first byte of each message is its channel. Unlike `hearth exec`, the command belongs to its connection, and is
//! stopped when that ends.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use bytes::Bytes;
use futures::stream::{BoxStream, SplitSink};
use futures::{SinkExt, StreamExt, TryStreamExt, future, stream};
use hearth_client::guest::{Event, Exec, Guest, Start, Stream, TerminalSize};
use hearth_types::limits;
use http::request::Parts;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{container, locate};
use crate::api::Api;
use crate::auth::Identity;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::{Call, Standing};

const PROTOCOLS: [&str; 2] = ["v5.channel.k8s.io", "v4.channel.k8s.io"];
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

/// How long a Machine may be out of reach.
const PATIENCE: Duration = Duration::from_secs(20);
/// A client with a terminal sends its size first, and a program may read that only once.
const SIZE_WAIT: Duration = Duration::from_millis(250);
const DEFAULT_SIZE: TerminalSize = TerminalSize { rows: 24, cols: 80 };
/// For a command that has been told to stop, and for a client that has been told the result.
const LAST_WAIT: Duration = Duration::from_secs(15);

struct Session {
    guest: Guest,
    start: Start,
    shows_stdout: bool,
    shows_stderr: bool,
    standing: Option<Standing>,
}

pub async fn start(api: &Arc<Api>, call: &Call, query: &Query, head: &Parts) -> Result<Response> {
    let client = api.client(Identity::Part("pod-exec")).with_patience(PATIENCE);
    let guest = match container::find(api, call, query.text("container")).await? {
        Some(container) => client.container(&call.namespace, &call.name, &container.status.name),
        None => {
            locate::container(call, query)?;
            locate::machine(api, call).await?;
            client.guest(&call.namespace, &call.name)
        }
    };
    let start = Start {
        command: query.all("command"),
        stdin: query.flag("stdin"),
        tty: query.flag("tty").then_some(DEFAULT_SIZE),
        ..Default::default()
    };
    if start.command.is_empty() {
        return Err(ApiError::bad_request("you must specify at least one command"));
    }
    // Before the upgrade is looked at: kubectl tries again without WebSocket, and shows only the second refusal.
    guest.wake().await.map_err(ApiError::bad_request)?;
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head.clone(), &())
        .await
        .ok()
        .map(|upgrade| upgrade.protocols(PROTOCOLS));
    let upgrade = upgrade.filter(|upgrade| upgrade.selected_protocol().is_some()).ok_or_else(|| {
        ApiError::bad_request("exec needs a WebSocket with the protocol v5.channel.k8s.io, as kubectl has used since 1.30; or use `hearth exec`")
    })?;
    let session = Session {
        guest,
        start,
        shows_stdout: query.flag("stdout"),
        shows_stderr: query.flag("stderr"),
        standing: call.standing.clone(),
    };
    Ok(upgrade.max_message_size(limits::REQUEST_BYTES).on_upgrade(|socket| session.run(socket)))
}

impl Session {
    async fn run(mut self, socket: WebSocket) {
        let (mut out, messages) = socket.split();
        let is_open =
            |message: &Result<Message, _>| future::ready(!matches!(message, Err(_) | Ok(Message::Close(_))));
        let binary = |message| {
            future::ready(if let Ok(Message::Binary(bytes)) = message { Some(bytes) } else { None })
        };
        let mut input = messages.take_while(is_open).filter_map(binary).fuse().boxed();
        if self.start.tty.is_some()
            && let Ok(Some(first)) = timeout(SIZE_WAIT, input.next()).await
        {
            self.start.tty = size(&first).or(self.start.tty);
            input = stream::iter([first]).chain(input).boxed();
        }
        let revoked = self.standing.as_ref().map(|standing| standing.ended.clone()).unwrap_or_default();
        let status = match self.guest.start(self.start.clone()).await {
            Err(error) => failure(&error),
            Ok(exec) => {
                let ended = tokio::select! {
                    ended = self.show(&exec, &mut out) => ended,
                    () = feed(&exec, &mut input) => None,
                    () = revoked.cancelled() => None,
                };
                if !matches!(ended, Some(Ok(_))) {
                    let _ = timeout(LAST_WAIT, self.stop(&exec)).await;
                }
                let _ = exec.discard().await;
                match ended {
                    Some(ended) => ended.map_or_else(|error| failure(&error), exited),
                    None => return,
                }
            }
        };
        let closing = async {
            send(&mut out, STATUS, status.to_string().as_bytes()).await?;
            out.send(Message::Close(Some(axum::extract::ws::CloseFrame {
                code: axum::extract::ws::close_code::NORMAL,
                reason: "".into(),
            })))
            .await
            .ok()?;
            // Closing with input unread would reset the connection, and lose the result.
            Some(input.count().await)
        };
        let _ = timeout(LAST_WAIT, closing).await;
    }

    /// Gives the exit code, or `None` if the client has gone.
    async fn show(
        &self,
        exec: &Exec,
        out: &mut SplitSink<WebSocket, Message>,
    ) -> Option<hearth_client::Result<i32>> {
        let mut events = exec.attach(0);
        loop {
            match events.try_next().await {
                Ok(Some(Event::Output { stream: Stream::Stdout, bytes, .. })) if self.shows_stdout => {
                    send(out, STDOUT, &bytes).await?
                }
                Ok(Some(Event::Output { stream: Stream::Stderr, bytes, .. })) if self.shows_stderr => {
                    send(out, STDERR, &bytes).await?
                }
                Ok(Some(Event::Output { .. })) => {}
                Ok(Some(Event::Exit(exit))) => return Some(Ok(exit.ending.code())),
                // The protocol has no word for a gap, and half a `kubectl cp` must not pass for a whole one.
                Ok(Some(Event::Gap(_)) | None) => {
                    return Some(Err(hearth_client::Error::Garbled("part of the output was lost".into())));
                }
                Err(error) => return Some(Err(error)),
            }
        }
    }

    async fn stop(&self, exec: &Exec) -> hearth_client::Result<()> {
        if self.start.tty.is_some() {
            exec.signal("HUP").await?;
        }
        exec.kill().await?;
        exec.attach(exec.summary().await?.offset).try_for_each(|_| future::ok(())).await
    }
}

/// Until the client has gone. A command that no longer takes input is no failure.
async fn feed(exec: &Exec, input: &mut BoxStream<'static, Bytes>) {
    let mut offset = Some(0);
    while let Some(message) = input.next().await {
        match (&message[..], offset) {
            ([STDIN, data @ ..], Some(at)) => {
                offset = exec.write(at, data, false).await.ok().map(|()| at + data.len() as u64)
            }
            ([CLOSE, STDIN], Some(at)) => drop((exec.write(at, &[], true).await, offset.take())),
            _ => {
                if let Some(size) = size(&message) {
                    let _ = exec.resize(size).await;
                }
            }
        }
    }
}

fn size(message: &[u8]) -> Option<TerminalSize> {
    let size: Value = serde_json::from_slice(message.strip_prefix(&[RESIZE])?).ok()?;
    let [rows, cols] = ["Height", "Width"].map(|side| size[side].as_u64()?.try_into().ok());
    Some(TerminalSize { rows: rows?, cols: cols? })
}

async fn send(out: &mut SplitSink<WebSocket, Message>, channel: u8, bytes: &[u8]) -> Option<()> {
    out.send(Message::binary([&[channel], bytes].concat())).await.ok()
}

fn exited(code: i32) -> Value {
    if code == 0 {
        return json!({"metadata": {}, "status": "Success"});
    }
    let cause = json!({"reason": "ExitCode", "message": code.to_string()});
    let message = format!("command terminated with exit code {code}");
    json!({"metadata": {}, "status": "Failure", "reason": "NonZeroExitCode", "message": message, "details": {"causes": [cause]}})
}

fn failure(error: &hearth_client::Error) -> Value {
    ApiError::internal(error).to_status()
}
