//! The life of a machine on its host, as one decision on what is ordered, recorded and observed.

use std::sync::Arc;

use hearth_guest::protocol::{Cause, Exit, MainStatus, Restart};
use hearth_types::machine::{Isolation, State, SuspendedBy};
use hearth_types::{MachineSpec, Placement, labels};
use kube::ResourceExt;

use super::bootstrap::restart_policy;
use crate::ledger::{Life, Record};
use crate::runtime::{Found, killed};

/// What the cluster wants of a machine.
#[derive(Clone)]
pub enum Order {
    Run(Arc<Placement>),
    /// Its Placement is marked deleted. Nothing else lets a disk be erased at once.
    Remove(Arc<Placement>),
    /// No Placement names it, or its Placement only goes with its Host.
    Unknown,
}

impl Order {
    pub fn isolation(&self) -> Option<Isolation> {
        match self {
            Self::Run(placement) | Self::Remove(placement) => {
                Some(placement.spec.machine.isolation.unwrap_or_default())
            }
            Self::Unknown => None,
        }
    }

    pub fn of(placement: Placement) -> Self {
        if placement.metadata.deletion_timestamp.is_none() {
            Self::Run(placement.into())
        } else if placement.annotations().contains_key(labels::ABANDONED) {
            Self::Unknown
        } else {
            Self::Remove(placement.into())
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Clear away what is left of its last run, and start one.
    Start,
    /// Pass on what its daemon says.
    Follow,
    /// Keep it frozen or saved, or keep it from starting.
    Suspend(SuspendedBy),
    Resume,
    /// End its processes, and keep its disk for a later start.
    Stop,
    /// Write down that its life has moved on.
    Record {
        life: Life,
        restarts: u32,
    },
    /// Write down that its disk is to be made from its Snapshot again.
    ForkAgain,
    /// Report its result, and give back all but its disk.
    Rest(Exit),
}

/// The next step for a machine that is to run. A request since it was last found idle means that it `is_wanted`.
pub fn next_step(record: &Record, spec: &MachineSpec, found: &Found, is_wanted: bool) -> Step {
    let may_idle = spec.lifetime.suspend_after_idle.is_some() && !is_wanted;
    let suspended_by = record.suspension.map(|suspension| suspension.by);
    // It may have been stopped, resized and started again while its host was away.
    let is_resized =
        record.life == Life::Started && record.resources.as_ref().is_some_and(|had| *had != spec.resources);
    let must_stop = spec.state == Some(State::Stopped) || is_resized;
    match (&record.life, found) {
        (Life::Finished(exit), _) => Step::Rest(exit.clone()),
        (Life::Started, Found::Running | Found::Saved | Found::Down(_)) | (Life::Due, _) if must_stop => {
            Step::Stop
        }
        (Life::Started, Found::Blank) => Step::Record { life: Life::Due, restarts: record.restarts },
        (Life::Started, Found::UnstartedFork) => Step::ForkAgain,
        (Life::Started, Found::Down(left)) => after_end(left.as_ref(), record.restarts, restart_policy(spec)),
        _ if spec.state == Some(State::Suspended) => Step::Suspend(SuspendedBy::User),
        _ if suspended_by == Some(SuspendedBy::Idle) && may_idle => Step::Suspend(SuspendedBy::Idle),
        _ if suspended_by.is_some() => Step::Resume,
        (Life::Due, _) | (Life::Started, Found::Saved) => Step::Start,
        (Life::Started, Found::Running) => Step::Follow,
    }
}

/// What follows when a daemon has ended its command, or has itself gone without a word.
pub fn after_end(last: Option<&MainStatus>, restarts: u32, policy: Restart) -> Step {
    let restarts = last.map_or(restarts, |last| last.restarts.max(restarts));
    let exit = last.and_then(|last| last.last_exit.clone()).unwrap_or_else(|| killed(Cause::Stopped));
    if policy.follows(&exit) {
        Step::Record { life: Life::Due, restarts: restarts.saturating_add(1) }
    } else {
        Step::Record { life: Life::Finished(exit), restarts }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn left(code: i32) -> Found {
        let exit = Exit { code, signal: None, cause: Cause::Exited };
        Found::Down(Some(MainStatus { last_exit: Some(exit), ..Default::default() }))
    }

    fn step(life: Life, by: Option<SuspendedBy>, spec: serde_json::Value, found: &Found) -> Step {
        let suspension = by.map(|by| crate::ledger::Suspension { by, at: Default::default() });
        next_step(
            &Record { life, suspension, ..Default::default() },
            &serde_json::from_value(spec).unwrap(),
            found,
            false,
        )
    }

    fn runs_again(policy: &str, found: &Found) -> bool {
        matches!(
            step(Life::Started, None, json!({"restart": policy}), found),
            Step::Record { life: Life::Due, .. }
        )
    }

    #[test]
    fn after_a_reboot_a_machine_restarts_as_its_policy_says() {
        let policies = ["Always", "OnFailure", "Never"];
        assert_eq!(policies.map(|policy| runs_again(policy, &Found::Down(None))), [true, true, false]);
        assert_eq!(policies.map(|policy| runs_again(policy, &left(0))), [true, false, false]);
        assert_eq!(policies.map(|policy| runs_again(policy, &left(1))), [true, true, false]);
    }

    #[test]
    fn a_command_that_provably_never_ran_gets_its_one_run() {
        assert_eq!(
            step(Life::Started, None, json!({}), &Found::Blank),
            Step::Record { life: Life::Due, restarts: 0 }
        );
    }

    #[test]
    fn a_finished_machine_never_starts_whatever_is_found_or_asked() {
        let exit = Exit { code: 1, signal: None, cause: Cause::Exited };
        for found in [Found::Running, Found::Blank, Found::Saved, Found::Down(None), left(0)] {
            let spec = json!({"restart": "Always", "state": "Suspended"});
            assert_eq!(
                step(Life::Finished(exit.clone()), Some(SuspendedBy::Idle), spec, &found),
                Step::Rest(exit.clone())
            );
        }
    }

    #[test]
    fn the_user_outranks_idleness_and_a_suspension_ends_with_its_reason() {
        let idle = Some(SuspendedBy::Idle);
        let user = Some(SuspendedBy::User);
        let may_idle = json!({"lifetime": {"suspendAfterIdle": "1m"}});
        let cases = [
            (idle, json!({"state": "Suspended"}), Step::Suspend(SuspendedBy::User)),
            (idle, may_idle.clone(), Step::Suspend(SuspendedBy::Idle)),
            (idle, json!({}), Step::Resume),
            (user, may_idle, Step::Resume),
        ];
        for (by, spec, expected) in cases {
            assert_eq!(step(Life::Started, by, spec.clone(), &Found::Running), expected);
            assert_eq!(step(Life::Started, by, spec.clone(), &Found::Saved), expected);
            assert_eq!(step(Life::Due, by, spec, &Found::Down(None)), expected);
        }
    }
}
