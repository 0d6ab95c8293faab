//! Puts what has happened to a machine in the words of its status.

use std::net::Ipv4Addr;

use hearth_guest::protocol::{Cause, Exit, MainState, MainStatus};
use hearth_types::condition::Standing;
use hearth_types::machine::{Phase, SuspendedBy};
use hearth_types::{Digest, MachineSpec, MachineStatus, Outcome, PlacementSpec, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::ledger::{Record, Suspension};
use crate::runtime::Memory;

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub phase: Phase,
    pub outcome: Outcome,
    pub image: Option<String>,
    pub layer: Option<Digest>,
    pub unenforced: Vec<&'static str>,
    address: Option<Ipv4Addr>,
    exit: Option<Exit>,
    restarts: u32,
    /// With whether its memory is still in use.
    suspension: Option<(Suspension, bool)>,
}

impl Report {
    /// It does not run yet.
    pub fn waiting(outcome: Outcome, restarts: u32) -> Self {
        Self {
            phase: Phase::Starting,
            outcome,
            image: None,
            layer: None,
            unenforced: Vec::new(),
            address: None,
            exit: None,
            restarts,
            suspension: None,
        }
    }

    pub fn running(spec: &MachineSpec, main: &MainStatus, address: Option<Ipv4Addr>) -> Self {
        let (phase, outcome) = match (&main.state, &main.last_exit) {
            (MainState::Ready, exit) if spec.sandbox => {
                let ended =
                    exit.as_ref().map(|exit| format!("; {}", describe(spec, exit).1)).unwrap_or_default();
                (Phase::Running, Outcome::ready(Reason::Running, format!("it is up for exec{ended}")))
            }
            (MainState::Ready, _) => {
                (Phase::Running, Outcome::ready(Reason::Running, "its command is running"))
            }
            (MainState::Unready { detail }, _) => {
                (Phase::Running, Outcome::reconciling(Reason::NotReady, detail))
            }
            // Until a new run is ready, what ended the last one is the news.
            (_, Some(exit)) => {
                let (reason, message) = describe(spec, exit);
                let message = format!("{message}; it is being started again");
                match &exit.cause {
                    Cause::CommandNotFound { .. } | Cause::CannotStart { .. } => {
                        (Phase::Starting, Outcome::stalled(reason, message))
                    }
                    Cause::OutOfMemory | Cause::Unhealthy { .. } | Cause::GuestFailed { .. } => {
                        (Phase::Running, Outcome::reconciling(reason, message))
                    }
                    Cause::Exited | Cause::Stopped => {
                        (Phase::Running, Outcome::reconciling(Reason::Restarting, message))
                    }
                }
            }
            (MainState::Starting { detail: Some(detail) }, None) => {
                (Phase::Starting, Outcome::reconciling(Reason::NotReady, detail))
            }
            (_, None) => {
                (Phase::Starting, Outcome::reconciling(Reason::Starting, "its command is not ready yet"))
            }
        };
        Self { phase, address, exit: main.last_exit.clone(), ..Self::waiting(outcome, main.restarts) }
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
            exit: Some(exit.clone()),
            ..Self::waiting(Outcome::new(standing, reason, message), restarts)
        }
    }

    pub fn suspending(record: &Record) -> Self {
        let outcome = Outcome::reconciling(Reason::Suspending, "its memory is being saved");
        Self {
            phase: Phase::Suspending,
            address: record.slot.map(|slot| slot.address),
            ..Self::waiting(outcome, record.restarts)
        }
    }

    pub fn suspended(record: &Record, memory: Memory) -> Self {
        let is_resident = memory == Memory::Resident;
        let memory = match memory {
            Memory::Resident => "its processes are frozen, and its memory stays resident",
            Memory::OnDisk => "its memory is saved on disk, and it takes up no CPU or memory",
            Memory::Nothing => "it has no processes",
        };
        let until = match record.suspension.map(|suspension| suspension.by) {
            Some(SuspendedBy::Idle) => "it was idle, and the next request wakes it",
            Some(SuspendedBy::User) | None => "`hearth resume` lets it go on",
        };
        Self {
            phase: Phase::Suspended,
            address: record.slot.map(|slot| slot.address),
            suspension: record.suspension.map(|suspension| (suspension, is_resident)),
            ..Self::waiting(
                Outcome::resting(Reason::Suspended, format!("{memory}; {until}")),
                record.restarts,
            )
        }
    }

    pub fn stopped(record: &Record) -> Self {
        let message = "it has its disk and no processes; `hearth start` starts it again";
        Self {
            outcome: Outcome::resting(Reason::Stopped, message),
            ..Self::suspended(record, Memory::Nothing)
        }
    }

    /// Its Placement was deleted from under it.
    pub fn withdrawn(restarts: u32) -> Self {
        let outcome =
            Outcome::stalled(Reason::PlacementDeleted, "its Placement was deleted; create the Machine again");
        Self { phase: Phase::Failed, ..Self::waiting(outcome, restarts) }
    }

    /// It waits for a host again.
    pub fn handed_back(message: String) -> Self {
        Self { phase: Phase::Pending, ..Self::waiting(Outcome::reconciling(Reason::HandedBack, message), 0) }
    }

    pub fn leftovers(outcome: Outcome) -> Self {
        Self { phase: Phase::Failed, ..Self::waiting(outcome, 0) }
    }

    /// Whether the command could not be started, as against having ended.
    pub fn is_failed_start(&self) -> bool {
        match self.exit.as_ref().map(|exit| &exit.cause) {
            Some(cause) => matches!(cause, Cause::CommandNotFound { .. } | Cause::CannotStart { .. }),
            None => {
                let is_on_its_way = matches!(
                    self.outcome.reason,
                    Reason::Starting | Reason::Restarting | Reason::NotReady | Reason::WaitingForRoom
                );
                self.phase == Phase::Starting && !is_on_its_way
            }
        }
    }

    pub fn status(&self, placement: &PlacementSpec, previous: &MachineStatus) -> MachineStatus {
        let generation = placement.machine_generation;
        MachineStatus {
            observed_generation: generation,
            phase: self.phase,
            host: (self.phase != Phase::Pending).then(|| placement.host.clone()),
            image: self.image.clone(),
            layer: self.layer.clone(),
            urls: placement.urls.clone(),
            suspended_by: self.suspension.map(|(suspension, _)| suspension.by),
            // Stored times have whole seconds, and must compare equal to what is stored.
            suspended_at: self
                .suspension
                .and_then(|(suspension, _)| Timestamp::from_second(suspension.at.as_second()).ok())
                .map(Time),
            memory_resident: self.suspension.map(|(_, is_resident)| is_resident),
            address: self.address,
            exit_code: self.exit.as_ref().map(|exit| exit.code),
            signal: self
                .exit
                .as_ref()
                .and_then(|exit| Some(exit.signal.as_ref()?.chars().take(16).collect())),
            restarts: self.restarts,
            unenforced: self.unenforced.iter().map(|resource| (*resource).to_owned()).collect(),
            conditions: self.outcome.conditions(&previous.conditions, generation, Timestamp::now()),
        }
    }
}

fn describe(spec: &MachineSpec, exit: &Exit) -> (Reason, String) {
    match (&exit.cause, &exit.signal) {
        (Cause::Exited, None) if exit.code == 0 => (Reason::Succeeded, "its command exited with 0".into()),
        (Cause::Exited, None) => {
            (Reason::Failed, format!("its command exited with {} (see `hearth logs`)", exit.code))
        }
        (Cause::Exited, Some(signal)) => (Reason::Failed, format!("its command was ended by {signal}")),
        (Cause::OutOfMemory, _) => (
            Reason::OutOfMemory,
            format!(
                "it was killed for using more than its {} (raise resources.memory)",
                spec.resources.memory()
            ),
        ),
        (Cause::Unhealthy { detail }, _) => {
            (Reason::Unhealthy, format!("its liveness probe failed: {detail}"))
        }
        (Cause::Stopped, _) => (Reason::Interrupted, "it was stopped before its command had finished".into()),
        (Cause::GuestFailed { detail }, _) => (Reason::GuestFailed, detail.clone()),
        (Cause::CommandNotFound { detail }, _) => (Reason::CommandNotFound, detail.clone()),
        (Cause::CannotStart { detail }, _) => (Reason::CannotStart, detail.clone()),
    }
}
