//! The edge's way to a machine's exposed ports: through the machine's own socket, whether or not the agent is there.
//!
//! While it is, the edge also holds a visit with it for each connection. That wakes an idle machine, and keeps it awake.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use hearth_sandbox::Refusal;
use http::Request;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::guest::Guest;
use crate::handle::Handles;
use crate::ledger::{Ledger, Life};
use crate::sockets;
use crate::uid::Uid;

const VISITS: &str = "visits.sock";
const UID_BYTES: usize = 36;
/// An agent that is stopped or still starting must not hold up a machine that runs.
const AGENT_PATIENCE: Duration = Duration::from_millis(500);
const DAEMON_PATIENCE: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 64 << 10;

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Unreached {
    /// Its daemon has answered with this status.
    Refused(u16, Refusal),
    /// It does not take requests here and now. The API server can say why.
    Absent,
}

#[derive(Clone)]
pub struct Ports(PathBuf);

impl Ports {
    pub fn of(agent_folder: &Path) -> Self {
        Self(agent_folder.into())
    }

    /// Whoever calls this has checked that the port is exposed.
    pub async fn connect(&self, uid: &str, port: u16) -> Result<Box<dyn Connection>, Unreached> {
        let uid = Uid::parse(uid).ok_or(Unreached::Absent)?;
        let mut visit = sockets::connect(&self.0, VISITS).await.ok();
        if let Some(visit) = &mut visit {
            let admitted =
                async { visit.write_all(uid.to_string().as_bytes()).await.and(visit.read_u8().await) };
            let mut admitted = std::pin::pin!(admitted);
            if timeout(AGENT_PATIENCE, &mut admitted).await.is_err() && self.awake(&uid).is_none() {
                let _ = timeout(DAEMON_PATIENCE, admitted).await;
            }
        }
        let guest = self.awake(&uid).ok_or(Unreached::Absent)?;
        timeout(DAEMON_PATIENCE, open(&guest, port, visit)).await.unwrap_or(Err(Unreached::Absent))
    }

    fn awake(&self, uid: &Uid) -> Option<Guest> {
        let ledger = Ledger::at(&self.0);
        let record = ledger.load(uid).ok()?;
        (record.life == Life::Started && record.suspension.is_none())
            .then(|| Guest::new(ledger.folder(uid), &record.token))
    }
}

async fn open(guest: &Guest, port: u16, visit: Option<UnixStream>) -> Result<Box<dyn Connection>, Unreached> {
    let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
    let sent = StreamBody::new(ReaderStream::with_capacity(theirs, BUFFER_BYTES).map_ok(Frame::data));
    let request = Request::post(format!("/v1/tcp?port={port}"))
        .body(sent.boxed_unsync())
        .map_err(|_| Unreached::Absent)?;
    let answer = guest.exchange(request).await.map_err(|_| Unreached::Absent)?;
    let status = answer.status();
    if !status.is_success() {
        let body =
            Limited::new(answer.into_body(), BUFFER_BYTES).collect().await.map_err(|_| Unreached::Absent)?;
        let refusal =
            serde_json::from_slice(&body.to_bytes()).ok().filter(|_| status == http::StatusCode::BAD_GATEWAY);
        return Err(refusal.map_or(Unreached::Absent, |refusal| Unreached::Refused(status.as_u16(), refusal)));
    }
    let received = answer.into_body().into_data_stream().map_err(move |error| {
        // The closure owns the visit, which so lasts as long as the connection does.
        let _ = &visit;
        io::Error::other(error)
    });
    Ok(Box::new(tokio::io::join(StreamReader::new(received), ours)))
}

/// The agent's side. It returns only if it cannot listen.
pub(crate) async fn serve_visits(agent_folder: &Path, handles: Arc<Handles>) -> Result<()> {
    let listener = sockets::listen(agent_folder, VISITS)?;
    let mut visits = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = visits.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(visits.spawn(hold_visit(stream, handles.clone()))),
                // Descriptors have run out, and would have again at once.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn hold_visit(mut edge: UnixStream, handles: Arc<Handles>) -> Option<()> {
    let mut uid = [0; UID_BYTES];
    edge.read_exact(&mut uid).await.ok()?;
    let _visit = handles.wait_for(&Uid::parse(str::from_utf8(&uid).ok()?)?).await?.visit().await?;
    edge.write_u8(0).await.ok()?;
    edge.read_u8().await.ok().map(drop)
}
