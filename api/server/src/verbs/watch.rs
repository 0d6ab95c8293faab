//! Streams changes, one JSON event on each line.
//!
//! A watch is a cursor into the cache's history. It moves only as fast as its client reads, and sends
//! every matching change after its start once and in order, or ends with an `ERROR` event of code 410.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::future::OptionFuture;
use futures::stream;
use hearth_store::Revision;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::read::be_as_new_as;
use crate::api::Api;
use crate::cache::{Event, Expired, Object, Topic};
use crate::conversions;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::registry::Resource;
use crate::request::Call;
use crate::selector::Selector;
use crate::wire::form::Form;
use crate::wire::json_response;

const DEFAULT_SECONDS: u32 = 3600;
/// What a line has beside its object.
const ENVELOPE_BYTES: usize = 32;
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// About how many events are encoded for one write, and how many bytes. A client that does not read holds a few writes.
const BURST: usize = 128;
const BURST_BYTES: usize = 128 << 10;
/// A write to a socket costs far more than one more event in it. So a watcher that has just been written to rests this long for each
/// watcher of its kind that shares a core with it, and then gets all that has happened meanwhile at once.
const REST_PER_WATCHER: Duration = Duration::from_micros(100);
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);

static CORES: LazyLock<u32> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32));

pub async fn start(api: &Arc<Api>, call: &Call, query: &Query, form: Form) -> Result<Response> {
    let selector = Selector::parse(call, query)?;
    if api.cache.is_cut_off() {
        return Err(ApiError::unavailable("this server has lost touch with the store"));
    }
    let seconds = query.number("timeoutSeconds")?.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_SECONDS);
    let version = query.resource_version()?;
    let is_streaming_list = query.flag("sendInitialEvents");
    if is_streaming_list && query.text("resourceVersionMatch") != Some("NotOlderThan") {
        return Err(ApiError::unprocessable("sendInitialEvents needs resourceVersionMatch=NotOlderThan"));
    }
    let (cursor, step) = match version {
        Some(version) if version.0 > 0 && !is_streaming_list => (version, Step::Changes),
        _ => {
            be_as_new_as(api, version).await?;
            let state = api.cache.read();
            let is_wanted = is_streaming_list || query.text("sendInitialEvents").is_none();
            let existing = state
                .table(call.resource.source())
                .objects()
                .filter(|object| is_wanted && selector.matches(object));
            let objects = existing.cloned().collect::<Vec<_>>().into_iter();
            (state.revision, Step::Existing { objects, marks_end: is_streaming_list })
        }
    };
    let (topic, changes) =
        selector.topic().map(|topic| api.cache.subscribe_to(call.resource.source(), topic)).unzip();
    let has_topic = topic.is_some();
    let watcher = Watcher {
        changes: changes.unwrap_or_else(|| api.cache.subscribe(call.resource.source())),
        topic,
        api: api.clone(),
        resource: call.resource.clone(),
        definition_changes: call
            .resource
            .definition
            .as_ref()
            .map(|definition| api.cache.subscribe(&definition.kind)),
        selector,
        form,
        step,
        cursor,
        has_sent_columns: false,
        // Those in this process cost no write to a socket, and each of the others is woken alone.
        may_rest: call.standing.is_some() && !has_topic,
        rests_until: None,
        wants_bookmarks: query.flag("allowWatchBookmarks"),
        next_bookmark: Instant::now() + BOOKMARK_INTERVAL,
        deadline: Instant::now() + Duration::from_secs(seconds.into()),
    };
    let lines = stream::unfold(watcher, |mut watcher| async {
        Some((Ok::<_, Infallible>(watcher.next().await?), watcher))
    });
    Ok(json_response(StatusCode::OK, Body::from_stream(lines)))
}

enum Step {
    /// Sending what existed at the cursor, as `ADDED`.
    Existing {
        objects: std::vec::IntoIter<Arc<Object>>,
        marks_end: bool,
    },
    /// Sending what happened after the cursor.
    Changes,
    Ended,
}

struct Watcher {
    api: Arc<Api>,
    resource: Arc<Resource>,
    /// For a kind that a user has defined.
    definition_changes: Option<watch::Receiver<()>>,
    selector: Selector,
    form: Form,
    changes: watch::Receiver<()>,
    topic: Option<Topic>,
    step: Step,
    cursor: Revision,
    has_sent_columns: bool,
    may_rest: bool,
    rests_until: Option<Instant>,
    wants_bookmarks: bool,
    next_bookmark: Instant,
    deadline: Instant,
}

impl Watcher {
    /// The next lines to send, or `None` at the end.
    async fn next(&mut self) -> Option<Vec<u8>> {
        let mut lines = Vec::new();
        while lines.is_empty() {
            match &mut self.step {
                Step::Existing { objects, marks_end } => match next_burst(objects) {
                    burst if burst.is_empty() => {
                        if *marks_end {
                            self.bookmark(
                                json!({"annotations": {"k8s.io/initial-events-end": "true"}}),
                                &mut lines,
                            );
                        }
                        self.step = Step::Changes;
                    }
                    burst => {
                        let added = burst.iter().map(|object| ("ADDED", object.json.clone())).collect();
                        self.send(added, &mut lines).await
                    }
                },
                Step::Changes => self.follow(&mut lines).await,
                Step::Ended => return None,
            }
        }
        Some(lines)
    }

    async fn follow(&mut self, lines: &mut Vec<u8>) {
        if let Some(time) = self.rests_until.take() {
            sleep_until(time).await;
        }
        self.changes.mark_unchanged();
        self.definition_changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
        // Before the events are read, so that none from before the change is left out.
        let is_redefined = self
            .resource
            .definition
            .as_ref()
            .is_some_and(|definition| !definition.is_current(&self.api.cache.read()));
        let (events, has_more) = match self.advance() {
            Ok(burst) => burst,
            Err(Expired(floor)) => {
                let error =
                    ApiError::expired(format_args!("too old resource version: {} ({floor})", self.cursor));
                line("ERROR", error.to_status().to_string().as_bytes(), lines);
                self.step = Step::Ended;
                return;
            }
        };
        let reports = events.iter().filter_map(|event| self.report(event)).collect();
        self.send(reports, lines).await;
        if matches!(self.step, Step::Ended) {
            return;
        }
        let now = Instant::now();
        if self.may_rest && !lines.is_empty() && !has_more {
            self.rests_until =
                rest_among(self.api.cache.subscribers(self.resource.source())).map(|rest| now + rest);
        }
        if now >= self.deadline.min(self.next_bookmark) {
            if self.wants_bookmarks {
                self.bookmark(json!({}), lines);
            }
            self.next_bookmark = now + BOOKMARK_INTERVAL;
        }
        if now >= self.deadline || (is_redefined && events.is_empty()) || self.api.cache.is_cut_off() {
            self.step = Step::Ended;
        } else if events.is_empty() && lines.is_empty() {
            tokio::select! {
                _ = self.changes.changed() => {}
                Some(_) = OptionFuture::from(self.definition_changes.as_mut().map(watch::Receiver::changed)) => {}
                () = sleep_until(self.deadline.min(self.next_bookmark)) => {}
            }
        }
    }

    /// Takes the next few events, never part of a revision's, and moves the cursor past them. Says whether more wait.
    fn advance(&mut self) -> Result<(Vec<Event>, bool), Expired> {
        let state = self.api.cache.read();
        let mut burst: Vec<Event> = Vec::new();
        let mut bytes = 0;
        if let Some(topic) = &self.topic {
            self.cursor = self.cursor.max(topic.quiet_through(state.revision));
        }
        for event in state.table(self.resource.source()).events_after(self.cursor)? {
            if (burst.len() >= BURST || bytes >= BURST_BYTES) && event.revision != self.cursor {
                return Ok((burst, true));
            }
            self.cursor = event.revision;
            bytes += event.after.as_ref().or(event.before.as_ref()).map_or(0, |object| object.json.len());
            burst.push(event.clone());
        }
        self.cursor = self.cursor.max(state.revision);
        self.topic.iter().for_each(Topic::mark_caught_up);
        Ok((burst, false))
    }

    fn report(&self, event: &Event) -> Option<(&'static str, Bytes)> {
        let [before, after] = [&event.before, &event.after]
            .map(|side| side.as_ref().filter(|object| self.selector.matches(object)));
        match (before, after) {
            (None, Some(after)) => Some(("ADDED", after.json.clone())),
            (Some(_), Some(after)) => Some(("MODIFIED", after.json.clone())),
            (Some(before), None) => Some(("DELETED", before.json_at(event.revision))),
            (None, None) => None,
        }
    }

    async fn send(&mut self, reports: Vec<(&'static str, Bytes)>, lines: &mut Vec<u8>) {
        let (kinds, mut objects): (Vec<_>, Vec<_>) = reports.into_iter().unzip();
        if self.resource.conversion_webhook.is_some()
            && let Err(error) =
                Box::pin(conversions::for_reading(&self.api, &self.resource, self.form, &mut objects)).await
        {
            self.step = Step::Ended;
            return line("ERROR", error.to_status().to_string().as_bytes(), lines);
        }
        lines.reserve(objects.iter().map(|object| object.len() + ENVELOPE_BYTES).sum());
        for (kind, object) in kinds.into_iter().zip(objects) {
            let with_columns = !std::mem::replace(&mut self.has_sent_columns, true);
            line(kind, &self.form.single(&self.resource, object, with_columns), lines);
        }
    }

    fn bookmark(&self, mut metadata: Value, lines: &mut Vec<u8>) {
        metadata["resourceVersion"] = self.cursor.to_string().into();
        line("BOOKMARK", &self.form.marker(&self.resource, &metadata), lines);
    }
}

fn rest_among(watchers: usize) -> Option<Duration> {
    let rest = REST_PER_WATCHER * watchers as u32 / *CORES;
    (rest >= SHORTEST_REST).then(|| rest.min(LONGEST_REST))
}

fn next_burst(objects: &mut impl Iterator<Item = Arc<Object>>) -> Vec<Arc<Object>> {
    let mut burst = Vec::new();
    let mut bytes = 0;
    while burst.len() < BURST
        && bytes < BURST_BYTES
        && let Some(object) = objects.next()
    {
        bytes += object.json.len();
        burst.push(object);
    }
    burst
}

fn line(kind: &str, object: &[u8], lines: &mut Vec<u8>) {
    for part in [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"] {
        lines.extend_from_slice(part);
    }
}
