//! What a Pod's status says of one container.

use hearth_guest::protocol::Exit;
use hearth_sandbox::log::Query;
use hearth_types::kubernetes::container::MessagePolicy;
use hearth_types::kubernetes::pod_status::{ContainerStatus, Running, State};

use super::Runner;
use crate::ledger::Life;
use crate::pod::{runtime as pod_runtime, shared};
use crate::threads;

const MESSAGE_BYTES: usize = 4096;
const MESSAGE_LINES: u64 = 80;

impl Runner {
    pub(super) async fn last_words(&self, exit: &Exit) -> String {
        let mut message = exit.cause.detail().as_bytes().to_vec();
        let file = shared::message_file(&self.spec);
        let left = pod_runtime::of(&self.context.spec).read_shared(&self.context, &file, MESSAGE_BYTES).await;
        message.extend(left.unwrap_or_default());
        if message.is_empty()
            && exit.code != 0
            && self.spec.termination_message_policy == MessagePolicy::FallbackToLogsOnError
        {
            let state = self.folder().state();
            let tail = move || {
                Ok(hearth_guest::log::open(
                    &state,
                    Query { tail_lines: Some(MESSAGE_LINES), ..Default::default() },
                )?
                .read()?)
            };
            message = threads::blocking(tail).await.unwrap_or_default();
        }
        String::from_utf8_lossy(&message[message.len().saturating_sub(MESSAGE_BYTES)..]).into()
    }

    pub(super) fn id(&self) -> String {
        format!("hearth://{}", self.uid)
    }

    /// As far as the record says. A running one is neither started nor ready.
    pub(super) fn status(&self) -> ContainerStatus {
        let runs = &self.runs;
        let (state, last) = match self.record.life {
            Life::Started => (
                State {
                    running: Some(Running { started_at: runs.started_at.clone() }),
                    ..Default::default()
                },
                &runs.ended,
            ),
            Life::Due | Life::Finished(_) => (State::terminated(runs.ended.clone()), &runs.ended_before),
        };
        ContainerStatus {
            name: self.spec.name.clone(),
            image: self.spec.image.clone(),
            image_id: self.record.image.as_ref().and_then(|image| image.pinned.clone()).unwrap_or_default(),
            container_id: if self.has_ever_run() { self.id() } else { String::new() },
            ready: self.is_plain_init() && self.has_succeeded(),
            started: false,
            restart_count: self.record.restarts,
            state,
            last_state: State::terminated(last.clone()),
        }
    }

    /// For one that will not start again, whatever it was waiting for, and for one whose sandbox is gone.
    pub fn publish_end(&self) {
        self.publish(self.status());
    }

    pub(super) fn publish_waiting(&self, reason: &str, message: &str) {
        let message =
            hearth_types::text::without_credentials(message).chars().take(MESSAGE_BYTES).collect::<String>();
        let last_state = State::terminated(self.runs.ended.clone());
        self.publish(ContainerStatus { state: State::waiting(reason, message), last_state, ..self.status() });
    }

    pub(super) fn publish(&self, status: ContainerStatus) {
        self.context.observe(|observed| drop(observed.containers.insert(self.spec.name.clone(), status)));
    }
}
