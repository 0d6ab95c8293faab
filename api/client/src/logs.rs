//! Reads what a Machine's command has printed.

use std::collections::VecDeque;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{AsyncBufRead, StreamExt, TryStreamExt, stream};
use hearth_sandbox::log::{Kind, Query, Resume};
use hearth_types::Machine;
use hearth_types::app::KeptLog;
use http::Method;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::LogParams;
use kube::core::Request;

use crate::retry::Backoff;
use crate::transport::{self, path_of};
use crate::{Body, ByteStream, Client, Error, Result};

/// A longer line is broken.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Standard output and standard error, in the order in which they were read.
/// Of `params`, the server heeds `follow`, `tail_lines`, `timestamps`, `since_seconds`, `since_time`, `limit_bytes` and `previous`.
pub async fn stream(
    client: &kube::Client,
    namespace: &str,
    name: &str,
    params: &LogParams,
) -> kube::Result<impl AsyncBufRead + use<>> {
    let request = Request::new(Machine::url_path(&(), Some(namespace)))
        .logs(name, params)
        .map_err(kube::Error::BuildRequest)?;
    client.request_stream(request).await
}

/// Which lines of a log are wanted.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Which Machine of that name. The default is the latest.
    pub uid: Option<String>,
    /// Go on until the Machine has finished or is gone, also before it has started and after a broken connection.
    pub follow: bool,
    pub tail_lines: Option<u64>,
    pub since: Option<Timestamp>,
    /// The run before its last restart or, if it has had none, the last Machine that had its name.
    pub previous: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// When it was begun.
    pub time: Timestamp,
    /// With its line break, if it has one.
    pub text: Vec<u8>,
}

/// A stretch of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// When its lines were begun.
    pub time: Timestamp,
    /// It may begin or end within a line.
    pub text: Vec<u8>,
    /// Output is missing here, and `text` is one line of Hearth's own that says why.
    pub is_gap: bool,
}

/// The same parts, cut and joined so that each is one line.
pub fn line_by_line(parts: BoxStream<'static, Result<Part>>) -> BoxStream<'static, Result<Part>> {
    let mut unended: Option<Part> = None;
    let cut = move |part: Option<Part>| {
        let Some(part) = part else { return Vec::from_iter(unended.take()) };
        let mut lines = Vec::new();
        for text in part.text.split_inclusive(|byte| *byte == b'\n') {
            let mut line =
                unended.take().unwrap_or(Part { time: part.time, text: Vec::new(), is_gap: part.is_gap });
            line.text.extend_from_slice(text);
            if text.ends_with(b"\n") || line.text.len() >= MAX_LINE_BYTES {
                lines.push(line);
            } else {
                unended = Some(line);
            }
        }
        lines
    };
    let with_end = parts.map_ok(Some).chain(stream::iter([Ok(None)]));
    with_end.map_ok(cut).map_ok(|lines| stream::iter(lines).map(Ok)).try_flatten().boxed()
}

impl Client {
    /// A log as it comes, with each byte once. The Machine may be gone.
    pub fn log_parts(
        &self,
        namespace: &str,
        name: &str,
        selection: Selection,
    ) -> BoxStream<'static, Result<Part>> {
        let query = Query {
            follow: selection.follow && !selection.previous,
            tail_lines: selection.tail_lines,
            since_micros: selection.since.map(Timestamp::as_microsecond),
            previous: selection.previous,
            ..Default::default()
        };
        let reader = Parts {
            client: self.clone(),
            namespace: namespace.into(),
            name: name.into(),
            uid: selection.uid,
            resume: Resume::new(query),
            source: Source::Closed,
            ready: VecDeque::new(),
            backoff: Backoff::new(Duration::from_millis(5), Duration::from_secs(1)),
        };
        stream::try_unfold(reader, |mut reader| async { Ok(reader.next().await?.map(|part| (part, reader))) })
            .boxed()
    }

    /// A log line by line. A gap is a line that starts with `[hearth: `. The Machine may be gone.
    pub fn log_lines(
        &self,
        namespace: &str,
        name: &str,
        selection: Selection,
    ) -> BoxStream<'static, Result<Line>> {
        let lines = line_by_line(self.log_parts(namespace, name, selection));
        lines.map_ok(|Part { time, text, .. }| Line { time, text }).boxed()
    }

    /// Which of an App's Machines, those that are gone too, have a log in the blob store.
    pub async fn kept_logs(&self, namespace: &str, app: &str) -> Result<Vec<KeptLog>> {
        #[derive(serde::Deserialize)]
        struct List {
            items: Vec<KeptLog>,
        }
        let target = format!("{}/logs", path_of("apps", namespace, app));
        Ok(transport::json::<List>(self.send(Method::GET, &target, Body::default(), None).await?)
            .await?
            .items)
    }

    /// For a Machine's host: stores the records that lie at this segment and offset of its log.
    #[doc(hidden)]
    pub async fn put_log(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
        (segment, offset): (u64, u64),
        start: usize,
        records: Vec<u8>,
    ) -> Result<()> {
        let place =
            if start == 0 { format!("offset={offset}") } else { format!("piece={offset}&start={start}") };
        let target =
            format!("{}/log?uid={uid}&segment={segment}&{place}", path_of("machines", namespace, name));
        self.send(Method::PUT, &target, transport::whole(records), None).await.map(drop)
    }
}

enum Source {
    Closed,
    /// The Machine had not finished when this was asked for.
    Live(ByteStream),
    Last(ByteStream),
    Ended,
}

struct Parts {
    client: Client,
    namespace: String,
    name: String,
    uid: Option<String>,
    resume: Resume,
    source: Source,
    ready: VecDeque<hearth_sandbox::log::Part>,
    backoff: Backoff,
}

impl Parts {
    async fn next(&mut self) -> Result<Option<Part>> {
        loop {
            while let Some(part) = self.ready.pop_front() {
                if part.kind != Kind::Start {
                    self.backoff.reset();
                    let is_gap = part.kind == Kind::Gap;
                    return Ok(Some(Part { time: part.position.time(), text: part.text, is_gap }));
                }
            }
            match &mut self.source {
                Source::Closed => self.source = self.open().await?,
                Source::Live(chunks) => match chunks.next().await {
                    Some(Ok(chunk)) => self.read(&chunk)?,
                    Some(Err(_)) | None => {
                        self.source = Source::Closed;
                        self.backoff.wait().await;
                    }
                },
                Source::Last(chunks) => match chunks.next().await {
                    Some(chunk) => self.read(&chunk.map_err(|error| Error::unreachable(&error))?)?,
                    None => {
                        self.source = Source::Ended;
                        self.ready.extend(self.resume.finish());
                    }
                },
                Source::Ended => return Ok(None),
            }
        }
    }

    fn read(&mut self, chunk: &[u8]) -> Result<()> {
        self.ready.extend(self.resume.read(chunk).map_err(|error| Error::Garbled(error.to_string()))?);
        Ok(())
    }

    async fn open(&mut self) -> Result<Source> {
        let query = self.resume.next_query();
        // In this order: all that a Machine printed before it finished is in a log that is asked for afterwards.
        let is_live = query.follow && self.is_live().await?;
        let target = self.target(query);
        let body = match self.client.send(Method::GET, &target, Body::default(), None).await {
            Err(error) if is_live && error.is_passing() => Body::default(),
            // It has not started yet, or it went without having printed anything.
            Err(Error::Refused { status: 400 | 404, .. }) if query.follow && self.uid.is_some() => {
                Body::default()
            }
            answer => answer?,
        };
        let chunks = transport::chunks(body);
        Ok(if is_live { Source::Live(chunks) } else { Source::Last(chunks) })
    }

    /// The first Machine that this finds is the one that is followed.
    async fn is_live(&mut self) -> Result<bool> {
        let machines = self.client.api::<Machine>(&self.namespace);
        let found = self.client.persist(|| async { Ok(machines.get_opt(&self.name).await?) }).await?;
        let Some(machine) = found else { return Ok(false) };
        if self.uid.is_none() {
            self.uid.clone_from(&machine.metadata.uid);
        }
        Ok(machine.metadata.uid == self.uid && !machine.phase().is_finished())
    }

    fn target(&self, query: Query) -> String {
        let Query { follow, tail_lines, timestamps, since_micros, previous, positions } = query;
        let mut target = format!(
            "{}/log?follow={follow}&timestamps={timestamps}&previous={previous}&positions={positions}",
            path_of("machines", &self.namespace, &self.name)
        );
        let since = since_micros.and_then(|micros| Timestamp::from_microsecond(micros).ok());
        target.extend(tail_lines.map(|lines| format!("&tailLines={lines}")));
        target.extend(since.map(|time| format!("&sinceTime={time}")));
        target.extend(self.uid.as_ref().map(|uid| format!("&uid={}", transport::encoded(uid))));
        target
    }
}
