//! Keeps a machine from starting when its past is in doubt.
//!
//! The ledger and the cluster can each be behind the other, after a restore or a damaged disk. What either knows to have
//! finished has finished. What either knows to have run goes on from its disk, or not at all.

use std::time::Duration;

use hearth_client::write;
use hearth_types::machine::Phase;
use hearth_types::restored::restored_at;
use hearth_types::{Machine, Outcome, Placement, Reason, labels};
use kube::ResourceExt;
use tokio::time::sleep;

use super::plan::Step;
use super::report::Report;
use super::reporter;
use super::state::{Hold, Wait, Worker};
use super::teardown::BRIEF_LINGER;
use crate::cgroup::Cgroup;
use crate::runtime::Found;

const READ_RETRY: Duration = Duration::from_millis(500);

/// Whether the cluster knows, or after a restore cannot rule out, that an unfinished Machine has had a disk.
fn may_have_run(machine: &Machine) -> bool {
    let has_restarted = machine.status.as_ref().is_some_and(|status| status.restarts > 0);
    matches!(machine.phase(), Phase::Running | Phase::Suspending | Phase::Suspended)
        || has_restarted
        || machine.address().is_some()
        || machine.has_reason(Reason::DiskMissing)
        || machine.has_reason(Reason::RecordUnreadable)
        || restored_at(&machine.metadata).is_some()
}

fn restarts(machine: &Machine) -> u32 {
    machine.status.as_ref().map_or(0, |status| status.restarts)
}

impl Worker {
    /// Holds the worker if `step` must not be taken.
    pub(super) async fn check_past(
        &mut self,
        placement: &Placement,
        found: &Found,
        step: &Step,
    ) -> Result<(), Hold> {
        self.is_past_checked |= matches!(found, Found::Running) || matches!(step, Step::Rest(_));
        let has_lost_its_disk = *step == Step::Start && self.runtime.has_lost_disk(&self.record);
        if self.is_past_checked && !has_lost_its_disk {
            return Ok(());
        }
        let machine = self.read_machine(placement).await?;
        // A build has nothing on its disk that it cannot make again.
        let has_lost_its_folder = !self.folder().record().exists()
            && may_have_run(&machine)
            && !placement.labels().contains_key(labels::IMAGE);
        if !machine.phase().is_finished() {
            if !has_lost_its_disk && !has_lost_its_folder {
                self.is_past_checked = true;
                return Ok(());
            }
            self.report_missing_disk(&machine);
        }
        // Its folder may have been removed from under its processes.
        if self.record.cgroup.is_none() {
            self.record.cgroup = Cgroup::find(&self.uid.to_string(), &self.folder());
        }
        // As a failed step, this would replace the report.
        if let Err(error) = self.release(BRIEF_LINGER).await {
            self.warn(format_args!("{error:#}; trying again"));
            return Err(Hold::Wait(Wait::Backoff));
        }
        Err(Hold::Wait(Wait::NewOrder))
    }

    /// One that has an owner fails, so that the owner can decide. Any other waits for its disk.
    fn report_missing_disk(&self, machine: &Machine) {
        let has_owner = machine.owner_references().iter().any(|owner| owner.controller == Some(true));
        let advice =
            if has_owner { "" } else { "; put it back and restart Hearth there, or delete the Machine" };
        let message = format!(
            "it may have run before, and its disk is not in {} on its host, so it is not started on a blank one{advice}",
            self.folder().0.display()
        );
        let mut report = Report::waiting(Outcome::stalled(Reason::DiskMissing, message), restarts(machine));
        if has_owner {
            report.phase = Phase::Failed;
        }
        self.publish(report);
    }

    /// Leaves the machine as it is, running or not, until there is a new order.
    pub(super) async fn stall_unreadable(&mut self, placement: &Placement, why: &str) -> Result<(), Hold> {
        let machine = self.read_machine(placement).await?;
        let message = format!(
            "its record {why}, so its host leaves it alone and keeps its files in {}; run the release that wrote the record, \
             or put the record back and restart Hearth, or copy the files and delete the Machine",
            self.folder().storage().path().display()
        );
        self.warn(&message);
        if machine.phase().is_finished() {
            self.shared.events.warning(
                reporter::about(placement),
                Reason::RecordUnreadable.as_str(),
                message,
            );
        } else {
            self.publish(Report::waiting(
                Outcome::stalled(Reason::RecordUnreadable, message),
                restarts(&machine),
            ));
        }
        Err(Hold::Wait(Wait::NewOrder))
    }

    /// For a Machine that is gone, a new order will come.
    async fn read_machine(&self, placement: &Placement) -> Result<Machine, Hold> {
        let api = self.shared.client.api::<Machine>(&self.record.namespace);
        match self.unless_reordered(api.get_opt(&self.record.name)).await? {
            Ok(Some(machine)) if machine.uid().as_ref() == Some(&placement.spec.machine_uid) => {
                return Ok(machine);
            }
            Ok(_) => {}
            Err(error) => {
                tracing::debug!("cannot read the Machine {}: {}", self.record.name, write::explain(&error))
            }
        }
        Err(Hold::Wait(Wait::until(sleep(READ_RETRY))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn may_have_run(metadata: Value, status: Value) -> bool {
        super::may_have_run(
            &serde_json::from_value(json!({"metadata": metadata, "spec": {}, "status": status})).unwrap(),
        )
    }

    #[test]
    fn a_machine_may_have_run_if_its_status_or_a_restore_says_so() {
        for status in [json!({}), json!({"phase": "Starting"}), json!({"phase": "Lost"})] {
            assert!(!may_have_run(json!({}), status.clone()), "{status}");
            assert!(may_have_run(
                json!({"annotations": {"hearth.dev/restored-at": "2026-01-01T00:00:00Z"}}),
                status
            ));
        }
        for status in [
            json!({"phase": "Running"}),
            json!({"phase": "Suspended"}),
            json!({"phase": "Starting", "restarts": 1}),
            json!({"phase": "Lost", "address": "10.214.0.2"}),
        ] {
            assert!(may_have_run(json!({}), status.clone()), "{status}");
        }
    }
}
