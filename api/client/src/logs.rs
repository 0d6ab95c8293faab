//! Reads what a Machine's command has printed.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{AsyncBufRead, StreamExt, stream};
use hearth_types::Machine;
use hearth_types::app::KeptLog;
use http::Method;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Resource;
use kube::api::LogParams;
use kube::core::Request;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use crate::retry::Backoff;
use crate::transport::{self, path_of};
use crate::{Body, ByteStream, Client, Error, Result};

/// A longer line is broken.
const MAX_LINE_BYTES: u64 = 1 << 20;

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

impl Client {
    /// A log line by line. The Machine may be gone.
    pub fn log_lines(
        &self,
        namespace: &str,
        name: &str,
        selection: Selection,
    ) -> BoxStream<'static, Result<Line>> {
        let reader = Lines {
            client: self.clone(),
            namespace: namespace.into(),
            name: name.into(),
            selection,
            source: None,

            last: None,
            first: None,
            repeats_to_skip: 0,
            is_within_line: false,
            backoff: Backoff::new(Duration::from_millis(20), Duration::from_secs(1)),
        };
        stream::try_unfold(reader, |mut reader| async { Ok(reader.next().await?.map(|line| (line, reader))) })
            .boxed()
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
        records: Vec<u8>,
    ) -> Result<()> {
        let target = format!(
            "{}/log?uid={uid}&segment={segment}&offset={offset}",
            path_of("machines", namespace, name)
        );
        self.send(Method::PUT, &target, transport::whole(records), None).await.map(drop)
    }
}

struct Lines {
    client: Client,
    namespace: String,
    name: String,
    selection: Selection,
    /// With whether no other is to be opened after it.
    source: Option<(StreamReader<ByteStream, bytes::Bytes>, bool)>,
    /// The time of the last line, and how many have had that time. A new source starts with those again.
    last: Option<(Timestamp, usize)>,
    first: Option<Timestamp>,
    repeats_to_skip: usize,
    is_within_line: bool,
    backoff: Backoff,
}

impl Lines {
    async fn next(&mut self) -> Result<Option<Line>> {
        loop {
            let Some((source, is_last)) = &mut self.source else {
                self.open().await?;
                continue;
            };
            let mut text = Vec::new();
            let read = source.take(MAX_LINE_BYTES).read_until(b'\n', &mut text).await;
            let is_whole = text.ends_with(b"\n") || text.len() as u64 == MAX_LINE_BYTES;
            match read {
                Ok(0) if *is_last => return Ok(None),
                Err(error) if *is_last => return Err(Error::unreachable(&error)),
                Ok(_) if is_whole || *is_last => {
                    if let Some(line) = self.parse(text) {
                        return Ok(Some(line));
                    }
                }
                Ok(_) | Err(_) => {
                    self.source = None;
                    self.backoff.wait().await;
                }
            }
        }
    }

    /// `None` for a line that an earlier source has given.
    fn parse(&mut self, mut text: Vec<u8>) -> Option<Line> {
        if std::mem::replace(&mut self.is_within_line, !text.ends_with(b"\n")) {
            return Some(Line { time: self.last?.0, text });
        }
        let rest = text.split_off(text.iter().position(|byte| *byte == b' ')? + 1);
        let time: Timestamp = str::from_utf8(&text).ok()?.trim_end().parse().ok()?;
        let earlier = self.last.filter(|(last, _)| *last == time).map_or(0, |(_, count)| count);
        if earlier > 0 && self.repeats_to_skip > 0 {
            self.repeats_to_skip -= 1;
            return None;
        }
        (self.last, self.repeats_to_skip) = (Some((time, earlier + 1)), 0);
        self.first.get_or_insert(time);
        self.backoff.reset();
        Some(Line { time, text: rest })
    }

    async fn open(&mut self) -> Result<()> {
        let Selection { follow, mut tail_lines, mut since, previous, .. } = self.selection;
        if let Some((time, count)) = self.last {
            // A tail may have begun among the lines of one time, and then we do not know how many came before it.
            let is_cut = tail_lines.is_some() && self.first == Some(time);
            let from = time + SignedDuration::from_micros(is_cut.into());
            (tail_lines, since, self.repeats_to_skip) = (None, Some(from), count);
        }
        let mut target = format!(
            "{}/log?timestamps=true&follow={follow}&previous={previous}",
            path_of("machines", &self.namespace, &self.name)
        );
        target.extend(tail_lines.map(|lines| format!("&tailLines={lines}")));
        target.extend(since.map(|time| format!("&sinceTime={time}")));
        // In this order: all that a Machine printed before it finished is in a log that is asked for afterwards.
        let mut is_live = false;
        if follow && !previous {
            let machines = self.client.api::<Machine>(&self.namespace);
            let found = self.client.persist(|| async { Ok(machines.get_opt(&self.name).await?) }).await?;
            self.selection.uid =
                self.selection.uid.take().or(found.as_ref().and_then(|machine| machine.metadata.uid.clone()));
            is_live = found.is_some_and(|machine| {
                machine.metadata.uid == self.selection.uid && !machine.phase().is_finished()
            });
        }
        target.extend(self.selection.uid.as_ref().map(|uid| format!("&uid={}", transport::encoded(uid))));
        let (body, is_last) = match self.client.send(Method::GET, &target, Body::default(), None).await {
            Err(error)
                if follow && error.is_passing() && (is_live || matches!(error, Error::Unreachable(_))) =>
            {
                (Body::default(), false)
            }
            // It has not started yet, or it went without having printed anything.
            Err(Error::Refused { status: 400 | 404, .. }) if follow => (Body::default(), !is_live),
            answer => (answer?, !is_live),
        };
        (self.source, self.is_within_line) =
            (Some((StreamReader::new(transport::chunks(body)), is_last)), false);
        Ok(())
    }
}
