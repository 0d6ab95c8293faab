//! Puts what has happened to a machine in the words of its status.

use std::net::Ipv4Addr;

use hearth_guest::protocol::{Cause, Exit, MainState, MainStatus};
use hearth_types::condition::Standing;
use hearth_types::machine::Phase;
use hearth_types::{MachineSpec, MachineStatus, Outcome};
use k8s_openapi::jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub phase: Phase,
    pub outcome: Outcome,
    address: Option<Ipv4Addr>,
    exit: Option<Exit>,
    restarts: u32,
}

impl Report {
    /// Its container is not there yet.
    pub fn waiting(outcome: Outcome, restarts: u32) -> Self {
        Self { phase: Phase::Starting, outcome, address: None, exit: None, restarts }
    }

    pub fn running(spec: &MachineSpec, main: &MainStatus, address: Option<Ipv4Addr>) -> Self {
        let (phase, outcome) = match (&main.state, &main.last_exit) {
            (MainState::Ready, _) => (Phase::Running, Outcome::ready("Running", "its command is running")),
            (MainState::Unready { detail }, _) => (Phase::Running, Outcome::reconciling("NotReady", detail)),
            // Until a new run is ready, what ended the last one is the news.
            (_, Some(exit)) => {
                let (reason, message) = describe(spec, exit);
                let message = format!("{message}; it is being started again");
                match &exit.cause {
                    Cause::CommandNotFound { .. } | Cause::CannotStart { .. } => {
                        (Phase::Starting, Outcome::stalled(reason, message))
                    }
                    Cause::OutOfMemory | Cause::Unhealthy { .. } => {
                        (Phase::Running, Outcome::reconciling(reason, message))
                    }
                    Cause::Exited | Cause::Stopped => {
                        (Phase::Running, Outcome::reconciling("Restarting", message))
                    }
                }
            }
            (MainState::Starting { detail: Some(detail) }, None) => {
                (Phase::Starting, Outcome::reconciling("NotReady", detail))
            }
            (_, None) => (Phase::Starting, Outcome::reconciling("Starting", "its command is not ready yet")),
        };
        Self { phase, outcome, address, exit: main.last_exit.clone(), restarts: main.restarts }
    }

    pub fn finished(spec: &MachineSpec, exit: &Exit, restarts: u32) -> Self {
        let (reason, message) = describe(spec, exit);
        let (phase, standing) = if exit.is_success() {
            (Phase::Succeeded, Standing::Resting)
        } else {
            (Phase::Failed, Standing::Stalled)
        };
        Self {
            phase,
            outcome: Outcome::new(standing, reason, message),
            address: None,
            exit: Some(exit.clone()),
            restarts,
        }
    }

    /// Its Placement was deleted from under it.
    pub fn withdrawn(restarts: u32) -> Self {
        let outcome =
            Outcome::stalled("PlacementDeleted", "its Placement was deleted; create the Machine again");
        Self { phase: Phase::Failed, ..Self::waiting(outcome, restarts) }
    }

    /// Whether the command could not be started, as against having ended.
    pub fn is_failed_start(&self) -> bool {
        match self.exit.as_ref().map(|exit| &exit.cause) {
            Some(cause) => matches!(cause, Cause::CommandNotFound { .. } | Cause::CannotStart { .. }),
            None => {
                self.phase == Phase::Starting
                    && !["Starting", "Restarting", "NotReady"].contains(&&*self.outcome.reason)
            }
        }
    }

    pub fn status(&self, host: &str, generation: i64, previous: &MachineStatus) -> MachineStatus {
        MachineStatus {
            observed_generation: generation,
            phase: self.phase,
            host: Some(host.into()),
            address: self.address,
            exit_code: self.exit.as_ref().map(|exit| exit.code),
            signal: self
                .exit
                .as_ref()
                .and_then(|exit| Some(exit.signal.as_ref()?.chars().take(16).collect())),
            restarts: self.restarts,
            // A container's files share the host's filesystem, with no quota.
            unenforced: vec!["disk".into()],
            conditions: self.outcome.conditions(&previous.conditions, generation, Timestamp::now()),
        }
    }
}

fn describe(spec: &MachineSpec, exit: &Exit) -> (&'static str, String) {
    match (&exit.cause, &exit.signal) {
        (Cause::Exited, None) if exit.code == 0 => ("Succeeded", "its command exited with 0".into()),
        (Cause::Exited, None) => {
            ("Failed", format!("its command exited with {} (see `hearth logs`)", exit.code))
        }
        (Cause::Exited, Some(signal)) => ("Failed", format!("its command was ended by {signal}")),
        (Cause::OutOfMemory, _) => (
            "OutOfMemory",
            format!(
                "it was killed for using more than its {} (raise resources.memory)",
                spec.resources.memory()
            ),
        ),
        (Cause::Unhealthy { detail }, _) => ("Unhealthy", format!("its liveness probe failed: {detail}")),
        (Cause::Stopped, _) => {
            ("Interrupted", "its container was stopped before its command had finished".into())
        }
        (Cause::CommandNotFound { detail }, _) => ("CommandNotFound", detail.clone()),
        (Cause::CannotStart { detail }, _) => ("CannotStart", detail.clone()),
    }
}
