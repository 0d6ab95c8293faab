//! Bounds what clients on the network can make the server hold: requests in flight, and answers that are not read.

use std::io;
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, stream};
use hearth_listener::{Share, Shares};
use http::StatusCode;
use http_body_util::BodyExt;
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::auth::Identity;
use crate::error::{ApiError, Result};
use crate::request::Call;
use crate::verb::{Subresource, Verb};

/// Streams wait on a machine or a slow link, and hold little meanwhile.
const STREAMS_PER_REQUEST: usize = 10;
/// An upload to the blob store holds a few of its parts.
const REQUESTS_PER_UPLOAD: usize = 4;
/// A stream may pause for this many client deadlines, since what it sends may be made or shown as it goes.
const STREAM_PATIENCE: u32 = 15;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Requests in flight, in each lane.
    pub requests: usize,
    /// How long a client may take over the body of a request, or over reading the next part of a list or a watch.
    pub client_deadline: Duration,
}

impl Limits {
    /// How long a client may pause in an upload, or in reading any answer.
    pub(crate) fn patience(self) -> Duration {
        self.client_deadline * STREAM_PATIENCE
    }
}

/// A place in a lane.
pub type Place = Share<String>;

/// The lanes of one class of clients.
struct Class {
    leases: Shares<String>,
    streams: Shares<String>,
    watches: Shares<String>,
    uploads: Shares<String>,
    rest: Shares<String>,
}

impl Class {
    fn new(requests: usize) -> Self {
        Self {
            leases: Shares::new(requests),
            streams: Shares::new(requests * STREAMS_PER_REQUEST),
            watches: Shares::new(requests * STREAMS_PER_REQUEST),
            uploads: Shares::new((requests / REQUESTS_PER_UPLOAD).max(REQUESTS_PER_UPLOAD)),
            rest: Shares::new(requests),
        }
    }
}

/// Hearth's own parts, administrators and other users each have their own lanes. So no flood holds up a host's Lease, or the
/// administrator who comes to end it. Among the other users, each gets only a share of a lane.
pub struct Lanes {
    ours: Class,
    masters: Class,
    users: Class,
    signing_in: Shares<String>,
}

impl Lanes {
    pub fn new(requests: usize) -> Self {
        Self {
            ours: Class::new(requests),
            masters: Class::new(requests),
            users: Class::new(requests),
            signing_in: Shares::new(requests * STREAMS_PER_REQUEST),
        }
    }

    /// `real` is who has signed in, and may be acting as another.
    pub fn enter(&self, call: &Call, real: &Identity) -> Result<Place> {
        let tenant = real.tenant();
        let class = if real.is_ours() {
            &self.ours
        } else if real.is_master() {
            &self.masters
        } else {
            &self.users
        };
        let lane = match call.subresource {
            _ if call.verb == Verb::Watch && tenant.is_some() => &class.watches,
            _ if call.resource.is_heartbeat => &class.leases,
            Some(Subresource::Blobs) if call.verb == Verb::Update && tenant.is_some() => &class.uploads,
            Some(subresource) if subresource.is_stream() => &class.streams,
            _ => &class.rest,
        };
        take(lane, tenant)
    }

    /// For a stream that is of no one object.
    pub fn enter_stream(&self, real: &Identity) -> Result<Option<Place>> {
        real.tenant().map(|tenant| take(&self.users.streams, Some(tenant))).transpose()
    }

    /// For a user's request whose rights are not known yet.
    pub fn sign_in(&self, real: &Identity) -> Result<Place> {
        take(&self.signing_in, real.tenant())
    }
}

fn take(lane: &Shares<String>, tenant: Option<String>) -> Result<Place> {
    lane.take(tenant).ok_or_else(|| {
        let message = "too many requests are in flight; try again in a second";
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
            .with_details(json!({"retryAfterSeconds": 1}))
    })
}

/// The body of an answer, which has `held` for as long as it lasts.
pub fn holding(body: Body, held: impl Send + 'static) -> Body {
    Body::new(body.map_err(move |error| {
        let _ = &held;
        error
    }))
}

/// A request's `body`, which fails if no part of it comes for `deadline`.
pub fn unless_silent(body: Body, deadline: Duration) -> Body {
    Body::new(tower_http::timeout::TimeoutBody::new(deadline, body))
}

/// `body`, which is let go of if the client takes no part of it for `deadline`. It then ends in an error, so that half a list
/// cannot pass for a whole one. Its connection is closed after `linger` more, unless the client has come back for that error.
pub fn unless_stalled(
    body: Body,
    deadline: Duration,
    hang_up: CancellationToken,
    linger: Duration,
    dropped: Counter,
) -> Body {
    let (sender, receiver) = mpsc::channel(1);
    let pump = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            if let Err(mpsc::error::SendTimeoutError::Timeout(_)) =
                sender.send_timeout(chunk.map_err(io::Error::other), deadline).await
            {
                dropped.inc();
                drop(chunks);
                if tokio::time::timeout(linger, sender.reserve()).await.is_err() {
                    hang_up.cancel();
                }
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        Ok::<(), io::Error>(())
    }));
    Body::from_stream(stream::try_unfold((receiver, pump), |(mut receiver, pump)| async {
        match receiver.recv().await {
            Some(chunk) => Ok(Some((chunk?, (receiver, pump)))),
            None => pump.await?.map(|()| None),
        }
    }))
}
