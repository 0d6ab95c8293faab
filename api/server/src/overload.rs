//! Bounds what clients on the network can make the server hold: requests in flight, and answers that are not read.

use std::io;
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{ApiError, Result};
use crate::request::Call;

/// Streams wait on a machine or a slow link, and hold little meanwhile.
const STREAMS_PER_REQUEST: usize = 10;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Requests in flight, in each lane.
    pub requests: usize,
    /// How long a client may take over the body of a request, or over reading the next part of a list or a watch.
    pub client_deadline: Duration,
}

/// Hearth's own parts, administrators and other users each have a lane for Leases, one for streams and one for the rest.
/// So no flood holds up a host's Lease, or the administrator who comes to end it.
pub struct Lanes([[Semaphore; 3]; 3], Semaphore);

impl Lanes {
    pub fn new(requests: usize) -> Self {
        Self(
            [(); 3].map(|()| [requests, requests * STREAMS_PER_REQUEST, requests].map(Semaphore::new)),
            Semaphore::new(requests * STREAMS_PER_REQUEST),
        )
    }

    /// The place is held until the response starts.
    pub fn enter(&self, call: &Call) -> Result<SemaphorePermit<'_>> {
        let [ours, masters, others] = &self.0;
        let [leases, streams, rest] = match &call.identity {
            identity if identity.is_ours() => ours,
            identity if identity.is_master() => masters,
            _ => others,
        };
        let lane = match call.subresource {
            _ if call.resource.is::<Lease>() => leases,
            Some(subresource) if subresource.is_stream() => streams,
            _ => rest,
        };
        take(lane)
    }

    /// For a user's request whose rights are not known yet.
    pub fn sign_in(&self) -> Result<SemaphorePermit<'_>> {
        take(&self.1)
    }
}

fn take(lane: &Semaphore) -> Result<SemaphorePermit<'_>> {
    lane.try_acquire().map_err(|_| {
        ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "TooManyRequests",
            "too many requests are in flight; try again in a second",
        )
        .with_details(json!({"retryAfterSeconds": 1}))
    })
}

/// A request's `body`, which fails if no part of it comes for `deadline`.
pub fn unless_silent(body: Body, deadline: Duration) -> Body {
    Body::new(tower_http::timeout::TimeoutBody::new(deadline, body))
}

/// `body`, which is let go of if the client takes no part of it for `deadline`. It then ends in an error, so that half a list
/// cannot pass for a whole one. `hang_up` is for a connection that carries nothing else.
pub fn unless_stalled(
    body: Body,
    deadline: Duration,
    hang_up: Option<CancellationToken>,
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
                hang_up.iter().for_each(CancellationToken::cancel);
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
