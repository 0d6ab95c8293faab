//! A Pod's `portforward`: SPDY inside a WebSocket on one side, and connections through the daemon on the other.
//!
//! For each connection the client opens two streams with one request ID. One carries the data, and the other why it has failed.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use hearth_client::guest::Guest;
use hearth_types::limits;
use http::request::Parts;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::io::{ReaderStream, StreamReader};

use super::container;
use super::spdy::{Decoder, Encoder, Frame, StreamId};
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;

const PROTOCOL: &str = "SPDY/3.1+portforward.k8s.io";
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_CONNECTIONS: usize = 256;
const QUEUED_FRAMES: usize = 8;
const CHUNK_BYTES: usize = 32 << 10;

pub async fn start(api: &Arc<Api>, call: &Call, query: &Query, head: &Parts) -> Result<Response> {
    let (guest, _) = container::daemon(api, call, query, PATIENCE).await?;
    guest.wake().await.map_err(ApiError::bad_request)?;
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head.clone(), &()).await.ok();
    let upgrade = upgrade.map(|upgrade| upgrade.protocols([PROTOCOL]));
    let upgrade = upgrade.filter(|upgrade| upgrade.selected_protocol().is_some()).ok_or_else(|| {
        ApiError::bad_request(format_args!(
            "this needs a WebSocket with the protocol {PROTOCOL}, as kubectl has used since 1.31"
        ))
    })?;
    let standing = call.standing.clone();
    Ok(upgrade.max_message_size(limits::REQUEST_BYTES).on_upgrade(async move |socket| {
        let revoked = standing.as_ref().map(|standing| standing.ended.clone()).unwrap_or_default();
        revoked.run_until_cancelled(serve(socket, guest)).await;
    }))
}

async fn serve(socket: WebSocket, guest: Guest) {
    let (mut out, messages) = socket.split();
    let (replies, mut queued) = mpsc::channel(QUEUED_FRAMES);
    let writing = async {
        let mut encoder = Encoder::default();
        while let Some(frame) = queued.recv().await {
            out.send(Message::binary(encoder.encode(frame)?)).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let chunks = messages.map_err(io::Error::other).map_ok(|message| match message {
        Message::Binary(bytes) => bytes,
        _ => Bytes::new(),
    });
    let ended: io::Result<()> = tokio::select! {
        ended = writing => ended,
        ended = read(Decoder::new(StreamReader::new(chunks)), &guest, replies) => ended,
    };
    if let Err(error) = ended {
        tracing::debug!("a port forward has ended: {error}");
    }
}

async fn read(
    mut frames: Decoder<impl tokio::io::AsyncRead + Unpin>,
    guest: &Guest,
    replies: mpsc::Sender<Frame>,
) -> io::Result<()> {
    let mut error_streams: HashMap<String, StreamId> = HashMap::new();
    let mut inputs: HashMap<StreamId, mpsc::Sender<Bytes>> = HashMap::new();
    let mut connections = JoinSet::new();
    let mut aborts = HashMap::new();
    while let Some(frame) = frames.next().await? {
        while let Some(ended) = connections.try_join_next() {
            if let Ok(stream) = ended {
                inputs.remove(&stream);
                aborts.remove(&stream);
            }
        }
        match frame {
            Frame::Open { stream, .. } if connections.len().max(error_streams.len()) >= MOST_CONNECTIONS => {
                replies.send(Frame::Reset(stream)).await.map_err(io::Error::other)?;
            }
            Frame::Open { stream, headers } => {
                replies.send(Frame::Accept(stream)).await.map_err(io::Error::other)?;
                let header = |name: &str| headers.get(name).cloned().unwrap_or_default();
                if header("streamtype") == "error" {
                    error_streams.insert(header("requestid"), stream);
                    continue;
                }
                let errors = error_streams.remove(&header("requestid"));
                let port = header("port").parse().map_err(io::Error::other)?;
                let (input, received) = mpsc::channel(QUEUED_FRAMES);
                inputs.insert(stream, input);
                let connection =
                    Connection { guest: guest.clone(), port, stream, errors, replies: replies.clone() };
                aborts.insert(stream, connections.spawn(connection.run(received)));
            }
            Frame::Data { stream, bytes, is_last } => {
                if let Some(input) = inputs.get(&stream) {
                    // The other end has closed, and the client is being told.
                    let _ = input.send(bytes).await;
                }
                if is_last {
                    inputs.remove(&stream);
                }
            }
            Frame::Reset(stream) => {
                inputs.remove(&stream);
                if let Some(connection) = aborts.remove(&stream) {
                    connection.abort();
                }
            }
            Frame::Ping(id) => replies.send(Frame::Ping(id)).await.map_err(io::Error::other)?,
            Frame::Accept(_) => {}
        }
    }
    Ok(())
}

struct Connection {
    guest: Guest,
    port: u16,
    stream: StreamId,
    errors: Option<StreamId>,
    replies: mpsc::Sender<Frame>,
}

impl Connection {
    async fn run(mut self, input: mpsc::Receiver<Bytes>) -> StreamId {
        let failure = self.relay(input).await.err().map(|error| format!("{error:#}")).unwrap_or_default();
        let last = [(Some(self.stream), Bytes::new()), (self.errors.take(), failure.into())];
        for (stream, bytes) in last {
            if let Some(stream) = stream {
                let _ = self.replies.send(Frame::Data { stream, bytes, is_last: true }).await;
            }
        }
        self.stream
    }

    /// Until the port has no more to say.
    async fn relay(&self, mut input: mpsc::Receiver<Bytes>) -> anyhow::Result<()> {
        let (from_port, mut to_port) = tokio::io::split(self.guest.connect(self.port).await?);
        let sending = async move {
            while let Some(bytes) = input.recv().await
                && to_port.write_all(&bytes).await.is_ok()
            {}
            drop(input);
            let _ = to_port.shutdown().await;
            std::future::pending().await
        };
        let receiving = async {
            let mut chunks = ReaderStream::with_capacity(from_port, CHUNK_BYTES);
            while let Some(bytes) = chunks.try_next().await? {
                self.replies.send(Frame::Data { stream: self.stream, bytes, is_last: false }).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = receiving => ended,
            ended = sending => ended,
        }
    }
}

impl Drop for Connection {
    /// After a reset, the client still waits for the end of the stream for errors.
    fn drop(&mut self) {
        if let Some(stream) = self.errors {
            let replies = self.replies.clone();
            tokio::spawn(async move {
                replies.send(Frame::Data { stream, bytes: Bytes::new(), is_last: true }).await
            });
        }
    }
}
