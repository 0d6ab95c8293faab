//! Follows a log from before its Machine starts until that has finished or is gone.
//!
//! The answer ends cleanly only then, and only after one last read that began later. Until then its host may come
//! and go, and the caller notices nothing.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use futures::{StreamExt, stream};
use hearth_client::retry::Backoff;
use hearth_sandbox::log::{Part, Printer, Query, Resume};
use hearth_types::Machine;
use hearth_types::kubernetes::Pod;
use kube::ResourceExt;

use super::{from_blobs, from_host};
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::names::Names;
use crate::request::Call;
use crate::subresources::container::Container;
use crate::subresources::locate;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub fn until_finished(subject: Subject, query: Query) -> Body {
    let follower = Follower {
        subject,
        resume: Resume::new(query),
        source: Source::Closed,
        backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
        has_read: false,
    };
    let chunks = stream::try_unfold((follower, Printer::new(query)), |(mut follower, mut printer)| async {
        let parts = follower.next().await?;
        Ok::<_, ApiError>(parts.map(|parts| (printer.print(&parts), (follower, printer))))
    });
    Body::from_stream(chunks)
}

/// The Machine or the Pod that is followed, and no later one of its name.
#[derive(Clone)]
pub struct Subject {
    api: Arc<Api>,
    call: Call,
    uid: String,
    /// Of a Pod: the container, as it was when the following began.
    container: Option<Arc<Container>>,
}

impl Subject {
    pub fn machine(api: &Arc<Api>, call: &Call, machine: &Machine) -> Self {
        Self { api: api.clone(), call: call.clone(), uid: machine.uid().unwrap_or_default(), container: None }
    }

    pub fn container(api: &Arc<Api>, call: &Call, container: Container) -> Self {
        Self {
            api: api.clone(),
            call: call.clone(),
            uid: container.pod_uid.clone(),
            container: Some(container.into()),
        }
    }

    fn kind(&self) -> Names {
        if self.container.is_some() { Names::of::<Pod>() } else { Names::of::<Machine>() }
    }

    fn has_finished(&self) -> Result<bool> {
        let Some(object) = self.api.cache.read().get(&self.kind(), &self.call.key()) else { return Ok(true) };
        let Some(container) = &self.container else {
            let machine: Machine = object.typed()?;
            return Ok(machine.metadata.uid.as_ref() != Some(&self.uid) || machine.phase().is_finished());
        };
        let pod: Pod = object.typed()?;
        let has_run_ended = pod.status.of_container(&container.status.name).is_some_and(|now| {
            now.state.terminated.is_some() || now.last_state != container.status.last_state
        });
        Ok(pod.metadata.uid.as_ref() != Some(&self.uid) || pod.is_finished() || has_run_ended)
    }

    async fn finished(&self) -> Result<()> {
        let (_topic, mut changes) = self.api.cache.subscribe_to(&self.kind(), &self.call.name);
        while !self.has_finished()? {
            changes.changed().await.map_err(ApiError::unavailable)?;
        }
        Ok(())
    }

    async fn on_host(&self, query: Query) -> Result<Option<Body>> {
        let located = match &self.container {
            Some(container) => container.agent(&self.api, &self.call)?,
            None => locate::agent_of(&self.api, &self.call.key(), &self.uid)?,
        };
        from_host(located, query).await
    }

    /// All that is left of the log of one that prints no more.
    async fn rest(&self, query: Query) -> Result<Option<Body>> {
        let query = Query { follow: false, ..query };
        let on_host = self.on_host(query).await;
        if let Ok(Some(body)) = on_host {
            return Ok(Some(body));
        }
        match from_blobs(&self.api, &self.call, &self.uid, query).await? {
            Some(body) => Ok(Some(body)),
            None => on_host,
        }
    }
}

enum Source {
    Closed,
    /// With a future that tells when the Machine has finished.
    Live(BodyDataStream, futures::future::BoxFuture<'static, Result<()>>),
    Last(BodyDataStream),
    Ended,
}

struct Follower {
    subject: Subject,
    resume: Resume,
    source: Source,
    backoff: Backoff,
    /// From the host or from the blob store.
    has_read: bool,
}

impl Follower {
    /// `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<Part>>> {
        loop {
            let parts = match &mut self.source {
                Source::Closed => self.open().await?,
                Source::Live(chunks, finished) => tokio::select! {
                    chunk = chunks.next() => match chunk {
                        Some(Ok(chunk)) => self.resume.read(&chunk).map_err(ApiError::internal)?,
                        Some(Err(_)) | None => self.pause().await?,
                    },
                    finished = finished => {
                        finished?;
                        self.source = Source::Closed;
                        Vec::new()
                    }
                },
                Source::Last(chunks) => match chunks.next().await {
                    Some(chunk) => {
                        let chunk = chunk.map_err(ApiError::unavailable)?;
                        self.resume.read(&chunk).map_err(ApiError::internal)?
                    }
                    None => {
                        self.source = Source::Ended;
                        self.resume.finish()
                    }
                },
                Source::Ended => return Ok(None),
            };
            if !parts.is_empty() {
                self.backoff.reset();
                return Ok(Some(parts));
            }
        }
    }

    async fn open(&mut self) -> Result<Vec<Part>> {
        let query = self.resume.next_query();
        if self.subject.has_finished()? {
            let rest = self.subject.rest(query).await?;
            self.source = Source::Last(rest.unwrap_or_default().into_data_stream());
            return Ok(Vec::new());
        }
        match self.subject.on_host(query).await {
            Ok(Some(body)) => {
                self.has_read = true;
                let subject = self.subject.clone();
                let finished = Box::pin(async move { subject.finished().await });
                self.source = Source::Live(body.into_data_stream(), finished);
                Ok(Vec::new())
            }
            Ok(None) => {
                self.pause().await?;
                Ok(self.resume.note_no_log())
            }
            // A reader who comes while the host is away gets the shipped copy first.
            Err(_) if !self.has_read => {
                self.has_read = true;
                self.shipped(query).await
            }
            Err(_) => self.pause().await,
        }
    }

    async fn shipped(&mut self, query: Query) -> Result<Vec<Part>> {
        let Subject { api, call, uid, .. } = &self.subject;
        let mut parts = Vec::new();
        let Ok(Some(body)) = from_blobs(api, call, uid, query).await else { return Ok(parts) };
        let mut chunks = body.into_data_stream();
        while let Some(Ok(chunk)) = chunks.next().await {
            parts.extend(self.resume.read(&chunk).map_err(ApiError::internal)?);
        }
        Ok(parts)
    }

    /// Before the next attempt.
    async fn pause(&mut self) -> Result<Vec<Part>> {
        self.source = Source::Closed;
        tokio::select! {
            finished = self.subject.finished() => finished?,
            () = self.backoff.wait() => {}
        }
        Ok(Vec::new())
    }
}
