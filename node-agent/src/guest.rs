//! A client for one machine's daemon. The workload may have taken the daemon over, so every answer is
//! bounded, and is only believed about that machine.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use hearth_guest::protocol::{Bootstrap, LogQuery, MainStatus};
use hearth_sandbox::Health;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::ledger::Folder;

const SOCKET: &str = "guest.sock";
const DEADLINE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Guest {
    folder: Folder,
    token: String,
}

/// A socket's path is limited to 107 bytes, and a data folder's is not. This one is short while the file is open.
fn socket_path(folder: &Folder) -> io::Result<(File, String)> {
    let run = File::open(folder.run())?;
    let path = format!("/proc/self/fd/{}/{SOCKET}", run.as_raw_fd());
    Ok((run, path))
}

/// Makes the socket that a new daemon inherits. It lies outside the container, where the workload cannot connect.
pub fn listen(folder: &Folder) -> io::Result<UnixListener> {
    let (_open, path) = socket_path(folder)?;
    UnixListener::bind(path)
}

impl Guest {
    pub fn new(folder: Folder, token: &str) -> Self {
        Self { folder, token: token.into() }
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        let (_open, path) = socket_path(&self.folder)?;
        UnixStream::connect(path).await
    }

    /// Only the daemon holds the listening socket, so this is false exactly when it has ended.
    /// Any other failure proves nothing, and is an error.
    pub async fn is_up(&self) -> io::Result<bool> {
        match self.connect().await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn health(&self) -> Result<Health> {
        within(DEADLINE, self.ask(Method::GET, "/v1/health", Vec::new())).await
    }

    pub async fn bootstrap(&self, bootstrap: &Bootstrap) -> Result<()> {
        within(DEADLINE, self.send(Method::POST, "/v1/bootstrap", serde_json::to_vec(bootstrap)?))
            .await
            .map(drop)
    }

    /// Waits, for as long as it takes, for a status newer than `version`.
    pub async fn main_after(&self, version: u64) -> Result<MainStatus> {
        self.ask(Method::GET, &format!("/v1/main?after={version}"), Vec::new()).await
    }

    /// Stops the command, and waits until it has ended.
    pub async fn stop(&self, deadline: Duration) -> Result<()> {
        within(deadline, self.send(Method::POST, "/v1/main/stop", Vec::new())).await.map(drop)
    }

    pub async fn log(&self, LogQuery { follow, tail_lines, timestamps }: LogQuery) -> Result<Incoming> {
        let tail = tail_lines.map(|lines| format!("&tail_lines={lines}")).unwrap_or_default();
        let path = format!("/v1/main/log?follow={follow}&timestamps={timestamps}{tail}");
        within(DEADLINE, self.send(Method::GET, &path, Vec::new())).await
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<T> {
        Ok(serde_json::from_slice(&read(self.send(method, path, body).await?).await?)?)
    }

    /// Sends any request, with the machine's token, and gives whatever comes back.
    pub async fn exchange(&self, mut request: Request<hearth_client::Body>) -> Result<Response<Incoming>> {
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("guest"));
        request.headers_mut().insert(header::AUTHORIZATION, format!("Bearer {}", self.token).try_into()?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await?)).await?;
        // It ends when the answer has been read or dropped.
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Incoming> {
        let body = Full::new(Bytes::from(body)).map_err(io::Error::other).boxed_unsync();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)?;
        let (head, body) = self.exchange(request).await?.into_parts();
        if !head.status.is_success() {
            bail!(
                "the guest daemon answered {}: {}",
                head.status,
                String::from_utf8_lossy(&read(body).await?)
            );
        }
        Ok(body)
    }
}

async fn read(body: Incoming) -> Result<Bytes> {
    Ok(Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}

async fn within<T>(deadline: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, request)
        .await
        .with_context(|| format!("the guest daemon gave no answer within {deadline:?}"))?
}
