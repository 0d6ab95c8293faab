//! `POST /v1/tcp?port=N`: a connection to a port of this machine. The request's body is what is sent to
//! it, the response's is what comes back, and the end of either is the end of that direction.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Shared;
use super::refusal::{Answer, Refused};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 32 << 10;

#[derive(Deserialize)]
pub struct Target {
    port: u16,
}

/// The connections that are passed on. The host's agent may know nothing of them.
#[derive(Default)]
pub struct Relays(Mutex<Activity>);

#[derive(Default)]
struct Activity {
    open: usize,
    last_closed: Option<Instant>,
}

struct Open(Arc<Relays>);

impl Relays {
    /// `None` while one is open.
    pub fn idle_for(&self) -> Option<Duration> {
        let activity = self.0.lock();
        (activity.open == 0).then(|| activity.last_closed.map_or(Duration::MAX, |time| time.elapsed()))
    }

    fn open(self: Arc<Self>) -> Open {
        self.0.lock().open += 1;
        Open(self)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let mut activity = self.0.0.lock();
        activity.open -= 1;
        activity.last_closed = Some(Instant::now());
    }
}

pub async fn open(
    State(daemon): Shared,
    target: Result<Query<Target>, QueryRejection>,
    body: Body,
) -> Answer<Response> {
    let port = target?.port;
    let open = daemon.relays.clone().open();
    // Development servers listen on either kind of localhost, and some only on the machine's own address.
    let addresses =
        [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into(), daemon.bootstrap()?.address.into()];
    let connection = tokio::time::timeout(
        CONNECT_DEADLINE,
        TcpStream::connect(&addresses.map(|address| (address, port).into())[..]),
    )
    .await;
    let closed = || {
        Refused::new(StatusCode::BAD_GATEWAY, "port_closed", format_args!("nothing listens on port {port}"))
    };
    let connection = connection
        .ok()
        .and_then(Result::ok)
        .filter(|connection| connection.local_addr().ok() != connection.peer_addr().ok());
    let connection = connection.ok_or_else(closed)?;
    let _ = connection.set_nodelay(true);

    let (reader, mut writer) = connection.into_split();
    // It ends with the request's body. Dropping the writer then closes that direction.
    tokio::spawn(async move {
        let mut chunks = body.into_data_stream();
        while let Some(Ok(chunk)) = chunks.next().await
            && writer.write_all(&chunk).await.is_ok()
        {}
    });
    let chunks = stream::try_unfold((reader, open), |(mut reader, open)| async {
        let mut chunk = Vec::with_capacity(READ_BYTES);
        std::io::Result::Ok((reader.read_buf(&mut chunk).await? > 0).then_some((chunk, (reader, open))))
    });
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}
