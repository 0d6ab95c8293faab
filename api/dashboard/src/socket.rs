//! Carries all of a tab's requests over one WebSocket. A browser allows a site six connections, and each watch would
//! hold one.
//!
//! The page sends `{id, method, path, accept?, contentType?, body?}`, or `{id, cancel: true}`. It gets `{id, status}`,
//! then the body in binary frames that start with the ID as four bytes, and last `{id, end: true}` or `{id, error}`.
//! Unasked, it gets a `{pulse}` every few seconds.
//!
//! A request whose body is not text comes as a binary message: its JSON, a newline, and then the body.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Query, State};
use axum::response::Response;
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::{Session, actions, pulse};

const MOST_EXCHANGES: usize = 256;
/// Frames that wait for the browser. When it lags, the answers are read more slowly.
const QUEUED_FRAMES: usize = 64;
/// Chunks of a body that are at hand go in one frame, up to this many.
const CHUNKS_IN_A_FRAME: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    id: u32,
    cancel: bool,
    method: String,
    path: String,
    accept: Option<String>,
    content_type: Option<String>,
    body: String,
    /// The body of a binary message.
    #[serde(skip)]
    bytes: Option<Bytes>,
}

impl Asked {
    fn from_binary(message: &[u8]) -> serde_json::Result<Self> {
        let mut parts = message.splitn(2, |byte| *byte == b'\n');
        let mut asked: Self = serde_json::from_slice(parts.next().unwrap_or_default())?;
        asked.bytes = parts.next().map(Bytes::copy_from_slice);
        Ok(asked)
    }
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    watch: bool,
}

pub async fn open(State(session): State<Arc<Session>>, upgrade: WebSocketUpgrade) -> Response {
    let limit = hearth_types::limits::MANIFEST_BYTES;
    upgrade.max_message_size(limit).max_frame_size(limit).on_upgrade(|socket| carry(socket, session))
}

async fn carry(mut socket: WebSocket, session: Arc<Session>) {
    let (frames, mut outgoing) = mpsc::channel(QUEUED_FRAMES);
    let mut tasks = JoinSet::new();
    let mut open = HashMap::<u32, AbortHandle>::new();
    tasks.spawn(send_pulses(session.client.kube(), frames.clone()));
    loop {
        let frame = tokio::select! {
            Some(frame) = outgoing.recv() => frame,
            Some(_) = tasks.join_next() => {
                open.retain(|_, task| !task.is_finished());
                continue;
            }
            incoming = socket.recv() => {
                let asked: Asked = match incoming {
                    Some(Ok(Message::Text(text))) => match serde_json::from_str(&text) {
                        Ok(asked) => asked,
                        Err(_) => return,
                    },
                    Some(Ok(Message::Binary(message))) => match Asked::from_binary(&message) {
                        Ok(asked) => asked,
                        Err(_) => return,
                    },
                    Some(Ok(_)) => continue,
                    Some(Err(_)) | None => return,
                };
                open.remove(&asked.id).iter().for_each(AbortHandle::abort);
                if asked.cancel {
                    continue;
                }
                if open.len() < MOST_EXCHANGES {
                    open.insert(asked.id, tasks.spawn(exchange(asked, session.clone(), frames.clone())));
                    continue;
                }
                text(json!({"id": asked.id, "error": format!("a tab can have {MOST_EXCHANGES} requests open")}))
            }
        };
        if socket.send(frame).await.is_err() {
            return;
        }
    }
}

async fn send_pulses(client: kube::Client, frames: mpsc::Sender<Message>) {
    while frames.send(text(json!({"pulse": pulse::take(&client).await}))).await.is_ok() {
        tokio::time::sleep(pulse::INTERVAL).await;
    }
}

async fn exchange(asked: Asked, session: Arc<Session>, frames: mpsc::Sender<Message>) {
    let id = asked.id;
    let relay = async {
        let (head, body) = answer(asked, session).await?.into_parts();
        frames.send(text(json!({"id": id, "status": head.status.as_u16()}))).await?;
        let mut batches = body.into_data_stream().ready_chunks(CHUNKS_IN_A_FRAME);
        while let Some(batch) = batches.next().await {
            let mut frame = id.to_be_bytes().to_vec();
            let mut broken = Ok(());
            for chunk in batch {
                match chunk {
                    Ok(chunk) => frame.extend_from_slice(&chunk),
                    Err(error) => broken = Err(error),
                }
            }
            frames.send(Message::Binary(frame.into())).await?;
            broken?;
        }
        anyhow::Ok(())
    };
    let last = match relay.await {
        Ok(()) => json!({"id": id, "end": true}),
        Err(error) => json!({"id": id, "error": error.root_cause().to_string()}),
    };
    let _ = frames.send(text(last)).await;
}

async fn answer(asked: Asked, session: Arc<Session>) -> Result<Response> {
    let mut request = Request::builder().method(&*asked.method).uri(&asked.path);
    for (name, value) in [(header::ACCEPT, asked.accept), (header::CONTENT_TYPE, asked.content_type)] {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }
    let request = request.body(asked.bytes.unwrap_or(Bytes::from(asked.body)))?;
    // The credentials go to the cluster, and nowhere else.
    ensure!(asked.path.starts_with('/') && request.uri().authority().is_none(), "the path must start with /");
    if asked.path.starts_with("/dashboard/") {
        // An action that has begun is finished, though the tab is closed.
        return Ok(tokio::spawn(actions::answer(session, request).boxed()).await?);
    }
    let Query(Options { watch }) = Query::try_from_uri(request.uri())?;
    if watch {
        // This client ends a watch when it leaves a server that has failed, so that the page asks the next.
        let answer = session.client.kube().send(request.map(kube::client::Body::from)).await?;
        return Ok(answer.map(axum::body::Body::new));
    }
    let request = request.map(|body| Full::new(body).map_err(std::io::Error::other).boxed_unsync());
    Ok(session.client.call(request).await.map_err(|error| anyhow!(error))?.map(axum::body::Body::new))
}

fn text(value: Value) -> Message {
    Message::Text(value.to_string().into())
}
