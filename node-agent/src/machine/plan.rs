//! The life of a machine on its host, as one decision on what is ordered, recorded and observed.

use std::sync::Arc;

use hearth_guest::protocol::{Cause, Exit, MainStatus, Restart};
use hearth_types::Placement;

use crate::ledger::Life;

/// What the cluster wants of a machine.
#[derive(Clone)]
pub enum Order {
    Run(Arc<Placement>),
    /// Its Placement is marked deleted. Nothing else lets a disk be erased at once.
    Remove(Arc<Placement>),
    /// No Placement names it.
    Unknown,
}

/// What its container was found to be.
pub enum Found {
    Running,
    /// Its daemon is up, and was never bootstrapped.
    Blank,
    /// With the result that its daemon left behind, if its command had ended.
    Down(Option<MainStatus>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Clear away what is left of its last container, and start one.
    Start,
    /// Pass on what its daemon says.
    Follow,
    /// Write down that its life has moved on.
    Record { life: Life, restarts: u32 },
    /// Report its result, and give back all but its disk.
    Rest(Exit),
}

/// The next step for a machine that is to run.
pub fn next_step(life: &Life, restarts: u32, policy: Restart, found: &Found) -> Step {
    match (life, found) {
        (Life::Finished(exit), _) => Step::Rest(exit.clone()),
        (Life::Due, _) => Step::Start,
        (Life::Started, Found::Running) => Step::Follow,
        (Life::Started, Found::Blank) => Step::Record { life: Life::Due, restarts },
        (Life::Started, Found::Down(left)) => after_end(left.as_ref(), restarts, policy),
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

/// The end of a command that went down with its daemon.
pub fn killed(cause: Cause) -> Exit {
    Exit { code: 137, signal: Some("SIGKILL".into()), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(code: i32) -> Found {
        let exit = Exit { code, signal: None, cause: Cause::Exited };
        Found::Down(Some(MainStatus { last_exit: Some(exit), ..Default::default() }))
    }

    fn runs_again(policy: Restart, found: &Found) -> bool {
        matches!(next_step(&Life::Started, 0, policy, found), Step::Record { life: Life::Due, .. })
    }

    #[test]
    fn after_a_reboot_a_machine_restarts_as_its_policy_says() {
        let policies = [Restart::Always, Restart::OnFailure, Restart::Never];
        assert_eq!(policies.map(|policy| runs_again(policy, &Found::Down(None))), [true, true, false]);
        assert_eq!(policies.map(|policy| runs_again(policy, &left(0))), [true, false, false]);
        assert_eq!(policies.map(|policy| runs_again(policy, &left(1))), [true, true, false]);
    }

    #[test]
    fn a_command_that_provably_never_ran_gets_its_one_run() {
        assert_eq!(
            next_step(&Life::Started, 0, Restart::Never, &Found::Blank),
            Step::Record { life: Life::Due, restarts: 0 }
        );
    }

    #[test]
    fn a_finished_machine_never_starts_whatever_is_found() {
        let exit = Exit { code: 1, signal: None, cause: Cause::Exited };
        for found in [Found::Running, Found::Blank, Found::Down(None), left(0)] {
            assert_eq!(
                next_step(&Life::Finished(exit.clone()), 0, Restart::Always, &found),
                Step::Rest(exit.clone())
            );
        }
    }
}
