//! A Pod's `exec` and `attach`: Kubernetes' WebSocket protocol on one side, and an exec of the Machine's daemon on the other.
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
use hearth_client::guest::{Event, Exec, Guest, Start, Stream, Summary, TerminalSize};
use hearth_sandbox::exec::MAIN_EXEC;
use hearth_types::kubernetes::container::Container;
use hearth_types::limits;
use http::request::Parts;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::container;
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::{Call, Standing};
use crate::verb::Subresource;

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
    /// The container to whose own command it attaches, if it starts none.
    attached: Option<Container>,
    shows_stdout: bool,
    shows_stderr: bool,
    standing: Option<Standing>,
}

pub async fn start(api: &Arc<Api>, call: &Call, query: &Query, head: &Parts) -> Result<Response> {
    let (guest, container) = container::daemon(api, call, query, PATIENCE).await?;
    let attached = match container {
        _ if call.subresource == Some(Subresource::Exec) => None,
        Some(container) => Some(container.spec),
        None => {
            return Err(ApiError::bad_request(
                "a Machine's command takes no input; use `kubectl logs -f`, or `kubectl exec -it`",
            ));
        }
    };
    let start = Start {
        command: query.all("command"),
        stdin: query.flag("stdin"),
        tty: query.flag("tty").then_some(DEFAULT_SIZE),
        ..Default::default()
    };
    if start.command.is_empty() && attached.is_none() {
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
        attached,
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
        let status = match self.begin().await {
            Err(error) => failure(&error),
            Ok((exec, from)) => {
                let ended = tokio::select! {
                    ended = self.show(&exec, from.offset, &mut out) => ended,
                    () = self.feed(&exec, from.stdin_offset, &mut input) => None,
                    () = revoked.cancelled() => None,
                };
                let _ = timeout(LAST_WAIT, self.leave(&exec, matches!(ended, Some(Ok(_))))).await;
                match ended {
                    // kubectl learns of that exit code from the Pod.
                    Some(Ok(_)) if self.attached.is_some() => exited(0),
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

    /// Gives the command, and how far its output and its input have got.
    async fn begin(&self) -> hearth_client::Result<(Exec, Summary)> {
        if self.attached.is_none() {
            let exec = self.guest.start(self.start.clone()).await?;
            return Ok((exec, Summary { stdin_offset: Some(0), ..Default::default() }));
        }
        let exec = self.guest.exec(MAIN_EXEC);
        let mut summary = exec.summary().await?;
        summary.stdin_offset.take_if(|_| !self.start.stdin);
        if let Some(size) = self.start.tty {
            let _ = exec.resize(size).await;
        }
        Ok((exec, summary))
    }

    /// Gives the exit code, or `None` if the client has gone.
    async fn show(
        &self,
        exec: &Exec,
        offset: u64,
        out: &mut SplitSink<WebSocket, Message>,
    ) -> Option<hearth_client::Result<i32>> {
        let mut events = exec.attach(offset);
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

    /// A command of its own ends with the session. A container's goes on.
    async fn leave(&self, exec: &Exec, has_ended: bool) -> hearth_client::Result<()> {
        if let Some(container) = &self.attached {
            if container.stdin_once && self.start.stdin && !has_ended {
                exec.write(exec.summary().await?.stdin_offset.unwrap_or(0), &[], true).await?;
            }
            return Ok(());
        }
        if !has_ended {
            let _ = self.stop(exec).await;
        }
        exec.discard().await
    }

    async fn stop(&self, exec: &Exec) -> hearth_client::Result<()> {
        if self.start.tty.is_some() {
            exec.signal("HUP").await?;
        }
        exec.kill().await?;
        exec.attach(exec.summary().await?.offset).try_for_each(|_| future::ok(())).await
    }

    /// Until the client has gone. A command that no longer takes input is no failure.
    async fn feed(&self, exec: &Exec, mut offset: Option<u64>, input: &mut BoxStream<'static, Bytes>) {
        let may_close = self.attached.as_ref().is_none_or(|container| container.stdin_once);
        while let Some(message) = input.next().await {
            match (&message[..], offset) {
                ([STDIN, data @ ..], Some(at)) => {
                    offset = match exec.write(at, data, false).await {
                        Ok(()) => Some(at + data.len() as u64),
                        // Another client is attached too.
                        Err(error) if error.code() == "stdin_conflict" => rewrite(exec, data).await,
                        Err(_) => None,
                    }
                }
                ([CLOSE, STDIN], Some(at)) if may_close => {
                    drop((exec.write(at, &[], true).await, offset.take()))
                }
                _ => {
                    if let Some(size) = size(&message) {
                        let _ = exec.resize(size).await;
                    }
                }
            }
        }
    }
}

/// Writes at the end of the input, and gives the new end.
async fn rewrite(exec: &Exec, data: &[u8]) -> Option<u64> {
    let at = exec.summary().await.ok()?.stdin_offset?;
    exec.write(at, data, false).await.ok().map(|()| at + data.len() as u64)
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
