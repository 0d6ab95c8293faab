//! Records Events, off the path of the work that they describe.
//!
//! Events are a courtesy: when the queue is full or a write fails, they are dropped.

use hearth_types::clock;
use std::collections::HashMap;
use std::time::Duration;

use futures::future;
use hearth_types::labels::DEFAULT_NAMESPACE;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::mpsc;

const QUEUE: usize = 4096;
/// Long enough for a Machine to get ready before its Events compete with it for the store.
const DELAY: Duration = Duration::from_millis(150);
/// While more keep coming, the work that they describe goes first, for this many delays.
const MOST_DELAYS: usize = 6;
const CONCURRENT_WRITES: usize = 32;
/// How many Events are remembered, so that a repeat raises a count and makes no new object.
const REMEMBERED: usize = 1024;
const MAX_NAME_PREFIX: usize = 200;

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<Note>,
}

struct Note {
    about: ObjectReference,
    kind: &'static str,
    reason: String,
    message: String,
    time: Timestamp,
}

impl Recorder {
    /// Returns a recorder, and the work of writing what it records, which ends when every clone is dropped.
    pub fn new(client: Client, component: &'static str) -> (Self, impl Future<Output = ()> + Send) {
        Self::on_host(client, component, None)
    }

    /// The same, for a part that runs on the Host of this name.
    pub fn on_host(
        client: Client,
        component: &'static str,
        host: Option<String>,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (queue, notes) = mpsc::channel(QUEUE);
        (Self { queue }, Writer { client, component, host, written: HashMap::new() }.run(notes))
    }

    pub fn normal(&self, about: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(about, "Normal", reason, message.into());
    }

    pub fn warning(&self, about: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(about, "Warning", reason, message.into());
    }

    fn record(&self, about: ObjectReference, kind: &'static str, reason: &str, message: String) {
        let message = hearth_types::text::without_credentials(&message);
        if self
            .queue
            .try_send(Note { about, kind, reason: reason.into(), message, time: clock::now() })
            .is_err()
        {
            tracing::debug!("dropped the Event {reason}: too many are waiting");
        }
    }
}

struct Writer {
    client: Client,
    component: &'static str,
    host: Option<String>,
    /// The last Event for each object's UID, reason and message.
    written: HashMap<(Option<String>, String, String), Event>,
}

impl Writer {
    async fn run(mut self, mut notes: mpsc::Receiver<Note>) {
        while let Some(first) = notes.recv().await {
            let mut waiting = vec![first];
            for _ in 0..MOST_DELAYS {
                tokio::time::sleep(DELAY).await;
                let before = waiting.len();
                waiting.extend(std::iter::from_fn(|| notes.try_recv().ok()).take(QUEUE - before));
                if waiting.len() == before || waiting.len() == QUEUE {
                    break;
                }
            }
            // Keyed by name, so that of several repeats only the last, with the highest count, is written.
            let events: HashMap<_, _> = waiting
                .into_iter()
                .map(|note| self.event(note))
                .map(|event| (event.metadata.name.clone(), event))
                .collect();
            for events in events.values().collect::<Vec<_>>().chunks(CONCURRENT_WRITES) {
                future::join_all(events.iter().map(|event| self.write(event))).await;
            }
        }
    }

    fn event(&mut self, Note { about, kind, reason, message, time }: Note) -> Event {
        if self.written.len() >= REMEMBERED {
            self.written.clear();
        }
        let event =
            self.written.entry((about.uid.clone(), reason.clone(), message.clone())).or_insert_with(|| {
                let prefix: String =
                    about.name.iter().flat_map(|name| name.chars()).take(MAX_NAME_PREFIX).collect();
                Event {
                    metadata: ObjectMeta {
                        // Times are stored in whole seconds. The name keeps Events of the same second in order.
                        name: Some(format!(
                            "{}.{:x}",
                            prefix.trim_end_matches(['.', '-']),
                            time.as_nanosecond()
                        )),
                        namespace: Some(about.namespace.clone().unwrap_or_else(|| DEFAULT_NAMESPACE.into())),
                        ..Default::default()
                    },
                    involved_object: about,
                    type_: Some(kind.into()),
                    reason: Some(reason),
                    message: Some(message),
                    source: Some(EventSource {
                        component: Some(self.component.into()),
                        host: self.host.clone(),
                    }),
                    first_timestamp: Some(Time(time)),
                    ..Default::default()
                }
            });
        event.count = Some(event.count.unwrap_or(0).saturating_add(1));
        event.last_timestamp = Some(Time(time));
        event.clone()
    }

    async fn write(&self, event: &Event) {
        let api: Api<Event> =
            Api::namespaced(self.client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
        let result = match api.create(&PostParams::default(), event).await {
            Err(error) if crate::write::is_conflict(&error) => {
                let repeat =
                    Patch::Merge(json!({"count": event.count, "lastTimestamp": event.last_timestamp}));
                api.patch(
                    event.metadata.name.as_deref().unwrap_or_default(),
                    &PatchParams::default(),
                    &repeat,
                )
                .await
            }
            result => result,
        };
        if let Err(error) = result {
            tracing::debug!("dropped an Event: {error}");
        }
    }
}
