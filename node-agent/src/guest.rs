//! A client for one machine's daemon. The workload may have taken the daemon over, so every answer is
//! bounded, and is only believed about that machine.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use hearth_guest::log::{self, mirror};
use hearth_guest::mux::Duplex;
use hearth_guest::pod_protocol;
use hearth_guest::protocol::{Bootstrap, LogQuery, MainStatus, Moment, Renewal, SegmentQuery};
use hearth_sandbox::Health;
use hearth_sandbox::exec::{Poll, PollResult, Start};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::folder::Folder;
use crate::{random, sockets, threads};

/// A constant would be in the program once for each part that uses it.
pub static DAEMON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hearth-guest"));
const SOCKET: &str = "guest.sock";
const DEADLINE: Duration = Duration::from_secs(30);
/// What a daemon gets beyond the grace period, to end the command and answer.
const STOP_MARGIN: Duration = Duration::from_secs(8);
/// Writing out a large guest's files takes as long as the disk needs.
const FREEZE_DEADLINE: Duration = Duration::from_secs(300);
/// Twice as many as a whole log is sent in.
const MAX_LOG_PIECES: usize = 32;
/// Between two copies of a growing log.
const LOG_PAUSE: Duration = Duration::from_millis(200);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Guest {
    folder: Folder,
    token: String,
    deadline: Duration,
    /// For a container in a Pod's microVM: the folder of that Pod.
    pod: Option<Folder>,
}

#[derive(Debug, thiserror::Error)]
#[error("the guest daemon gave no answer within {0:?}")]
struct Silence(Duration);

#[derive(Debug, thiserror::Error)]
#[error("the guest daemon answered {0}: {1}")]
struct Refusal(StatusCode, String);

/// The guest has answered, but the host's copy of its log cannot take that.
#[derive(Debug, thiserror::Error)]
#[error("cannot copy its log: {0}")]
pub struct CopyFailed(io::Error);

pub fn is_silence(error: &anyhow::Error) -> bool {
    error.is::<Silence>()
}

/// The status with which the daemon refused, if that is what `error` is.
pub fn refusal(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref().map(|Refusal(status, _)| *status)
}

/// Now, for a guest that has stood still.
pub fn moment() -> Result<Moment> {
    Ok(Moment { unix_micros: Timestamp::now().as_microsecond(), entropy: random::bytes()? })
}

/// Makes the socket that a new daemon inherits. It lies outside the container, where the workload cannot connect.
pub fn listen(folder: &Folder) -> io::Result<UnixListener> {
    let (_open, path) = sockets::short_path(&folder.run(), SOCKET)?;
    UnixListener::bind(path)
}

impl Guest {
    pub fn new(folder: Folder, token: &str) -> Self {
        Self { folder, token: token.into(), deadline: DEADLINE, pod: None }
    }

    /// For a container in the microVM of this Pod. Both daemons have the same token.
    pub fn inside(self, pod: Folder) -> Self {
        Self { pod: Some(pod), ..self }
    }

    pub fn is_inside(&self) -> bool {
        self.pod.is_some()
    }

    /// The daemon of that microVM, and this container's path there.
    fn outer(&self) -> Option<(Self, String)> {
        let path = format!("/v1/pod/containers/{}", self.folder.0.file_name()?.display());
        Some((Self::new(self.pod.clone()?, &self.token).within(self.deadline), path))
    }

    /// With another deadline for the requests that are answered at once.
    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    async fn connect(&self) -> io::Result<Box<dyn Duplex>> {
        let socket = sockets::connect(&self.pod.as_ref().unwrap_or(&self.folder).run(), SOCKET).await?;
        let Some((_, path)) = self.outer() else { return Ok(Box::new(socket)) };
        let request = Request::post(format!("{path}/connection"))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, pod_protocol::CONNECTION)
            .body(Default::default())
            .map_err(io::Error::other)?;
        let answer = within(self.deadline, self.exchange_on(Box::new(socket), request))
            .await
            .map_err(io::Error::other)?;
        match answer.status() {
            StatusCode::SWITCHING_PROTOCOLS => {}
            StatusCode::NOT_FOUND => return Err(ErrorKind::NotFound.into()),
            status => return Err(io::Error::other(format!("its microVM has answered {status}"))),
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(answer).await.map_err(io::Error::other)?)))
    }

    /// Has the Pod's microVM end this container, and erase its disk. Safe to repeat.
    pub async fn remove_container(&self, linger: Duration) -> Result<()> {
        let Some((outer, path)) = self.outer() else { return Ok(()) };
        if outer.is_up().await? {
            let path = format!("{path}?linger_ms={}", linger.as_millis());
            outer.within(FREEZE_DEADLINE).call(Method::DELETE, &path, Vec::new()).await?;
        }
        Ok(())
    }

    /// For such a container: the files of its cgroup that say what it uses, by name.
    pub async fn usage_files(&self) -> Result<HashMap<String, String>> {
        let Some((outer, path)) = self.outer() else { bail!("it is not in a microVM") };
        Ok(serde_json::from_slice(&outer.call(Method::GET, &format!("{path}/usage"), Vec::new()).await?)?)
    }

    /// Any request that is answered at once.
    pub async fn call(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Bytes> {
        within(self.deadline, async { read(self.send(method, path, body).await?).await }).await
    }

    /// Only the daemon, or its VM's shim, holds the listening socket, so this is false exactly when it has ended.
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
        within(self.deadline, self.ask(Method::GET, "/v1/health", Vec::new())).await
    }

    pub async fn bootstrap(&self, bootstrap: &Bootstrap) -> Result<()> {
        within(self.deadline, self.send(Method::POST, "/v1/bootstrap", serde_json::to_vec(bootstrap)?))
            .await
            .map(drop)
    }

    /// Waits, for as long as it takes, for a status newer than `version`.
    pub async fn main_after(&self, version: u64) -> Result<MainStatus> {
        self.ask(Method::GET, &format!("/v1/main?after={version}"), Vec::new()).await
    }

    /// Stops the command, and waits until it has ended. Its connections and then the command get the grace period.
    pub async fn stop(&self, grace_seconds: u64) -> Result<MainStatus> {
        let deadline = 2 * Duration::from_secs(grace_seconds) + STOP_MARGIN;
        within(deadline, self.ask(Method::POST, "/v1/main/stop", Vec::new())).await
    }

    /// Runs a command of a probe or a hook. It fails unless that exits with 0.
    pub async fn run(&self, command: &[String], limit: Option<Duration>) -> Result<()> {
        let start = Start {
            exec_id: format!("check-{:016x}", fastrand::u64(..)),
            command: command.into(),
            timeout_sec: limit.map(|limit| limit.as_secs_f64()),
            background: true,
            ..Default::default()
        };
        let path = format!("/v1/exec/{}", start.exec_id);
        let run = async {
            drop(self.send(Method::POST, "/v1/exec/start", serde_json::to_vec(&start)?).await?);
            let mut output = self.send(Method::GET, &format!("{path}/stream"), Vec::new()).await?;
            while output.frame().await.transpose()?.is_some() {}
            self.ask::<Poll>(Method::POST, &format!("{path}/ack"), Vec::new()).await
        };
        let poll = within(limit.map_or(Duration::MAX, |limit| limit + self.deadline), run).await?;
        let Some(PollResult { ending, stdout, stderr }) = poll.result else {
            bail!("its command gave no result")
        };
        match ending.code() {
            0 => Ok(()),
            _ if ending.timed_out => bail!("its command timed out"),
            code => bail!("its command exited with {code}: {:.500}", (stdout + &stderr).trim()),
        }
    }

    pub async fn freeze(&self) -> Result<()> {
        // First something quick, so that a guest that has hung does not get the long deadline.
        self.health().await?;
        within(FREEZE_DEADLINE, self.send(Method::POST, "/v1/freeze", Vec::new())).await.map(drop)
    }

    pub async fn renew(&self, identity: Option<Bootstrap>) -> Result<()> {
        let body = serde_json::to_vec(&Renewal { moment: moment()?, identity })?;
        within(self.deadline, self.send(Method::POST, "/v1/renew", body)).await.map(drop)
    }

    /// Brings the host's copy of a microVM's log up to date. False if the log grows too fast for that.
    pub async fn copy_log(&self) -> Result<bool> {
        for _ in 0..MAX_LOG_PIECES {
            if !self.copy_log_piece(Duration::ZERO).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same for a guest that is frozen or stopped, so that the copy is whole afterwards. A copy that a full
    /// disk keeps short is no error: it stays open, and so its readers are told.
    pub async fn copy_whole_log(&self) -> Result<()> {
        match self.copy_log().await {
            Ok(true) => {
                let state = self.folder.state();
                let _ = threads::blocking(move || Ok(log::close(&state)?)).await;
                Ok(())
            }
            Err(error) if !error.is::<CopyFailed>() => Err(error),
            Ok(false) | Err(_) => Ok(()),
        }
    }

    /// Keeps that copy up to date until the guest fails to answer, which it is asked to even with nothing to say.
    pub async fn keep_copying_log(&self) -> anyhow::Error {
        loop {
            tokio::time::sleep(LOG_PAUSE).await;
            match self.copy_log_piece(self.deadline / 4).await {
                Ok(true) => drop(self.copy_log().await),
                Err(error) if refusal(&error).is_none() && !error.is::<CopyFailed>() => return error,
                Ok(false) | Err(_) => {}
            }
        }
    }

    /// Whether the copy has grown. The guest waits this long for something to send.
    pub async fn copy_log_piece(&self, wait: Duration) -> Result<bool> {
        let after = mirror::position(&self.folder.state()).map_err(CopyFailed)?;
        let SegmentQuery { number, offset, .. } = after;
        let path = format!("/v1/main/segment?number={number}&offset={offset}&wait_ms={}", wait.as_millis());
        let piece = self.call(Method::GET, &path, Vec::new()).await?;
        if piece.is_empty() {
            return Ok(false);
        }
        mirror::add_piece(&self.folder.state(), after, &piece).map_err(CopyFailed)?;
        Ok(true)
    }

    pub async fn log(&self, query: LogQuery) -> Result<Incoming> {
        let LogQuery { follow, tail_lines, timestamps, since_micros, previous, positions } = query;
        let mut path = format!(
            "/v1/main/log?follow={follow}&timestamps={timestamps}&previous={previous}&positions={positions}"
        );
        path.extend(tail_lines.map(|lines| format!("&tail_lines={lines}")));
        path.extend(since_micros.map(|micros| format!("&since_micros={micros}")));
        within(self.deadline, self.send(Method::GET, &path, Vec::new())).await
    }

    /// What a microVM has written, or only the folder with its `source`, as a tar archive.
    pub async fn changes(&self, source: Option<&str>) -> Result<Incoming> {
        let path = format!(
            "/v1/main/changes{}",
            source.map(|folder| format!("?source={folder}")).unwrap_or_default()
        );
        within(self.deadline, self.send(Method::GET, &path, Vec::new())).await
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<T> {
        Ok(serde_json::from_slice(&read(self.send(method, path, body).await?).await?)?)
    }

    /// Sends any request, with the machine's token, and gives whatever comes back.
    pub async fn exchange(&self, request: Request<hearth_client::Body>) -> Result<Response<Incoming>> {
        self.exchange_on(self.connect().await?, request).await
    }

    async fn exchange_on(
        &self,
        stream: Box<dyn Duplex>,
        mut request: Request<hearth_client::Body>,
    ) -> Result<Response<Incoming>> {
        request.headers_mut().insert(header::HOST, HeaderValue::from_static("guest"));
        request.headers_mut().insert(header::AUTHORIZATION, format!("Bearer {}", self.token).try_into()?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        // It ends when the answer has been read or dropped.
        tokio::spawn(connection.with_upgrades());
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
            bail!(Refusal(head.status, String::from_utf8_lossy(&read(body).await?).into()));
        }
        Ok(body)
    }
}

async fn read(body: Incoming) -> Result<Bytes> {
    Ok(Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}

async fn within<T>(deadline: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, request).await.map_err(|_| Silence(deadline))?
}
