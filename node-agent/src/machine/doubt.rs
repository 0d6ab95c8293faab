//! Keeps a machine from starting when its past is in doubt.
//!
//! The ledger and the cluster can each be behind the other, after a restore or a damaged disk. What either knows to have
//! finished has finished. What either knows to have run goes on from its disk, or not at all.

use std::future::pending;

use hearth_client::retry::Backoff;
use hearth_client::write;
use hearth_types::machine::{DISK_MISSING, Phase, RECORD_UNREADABLE};
use hearth_types::restored::restored_at;
use hearth_types::{Machine, MachineSpec, Outcome, Placement, labels};
use kube::ResourceExt;

use super::plan::{Found, Step};
use super::report::Report;
use super::reporter;
use super::teardown::BRIEF_LINGER;
use super::worker::Worker;
use crate::cgroup::Cgroup;
use crate::container::ROOT_UPPER;
use crate::ledger::Life;

/// Whether the cluster knows, or after a restore cannot rule out, that an unfinished Machine has had a disk.
fn may_have_run(machine: &Machine) -> bool {
    let has_restarted = machine.status.as_ref().is_some_and(|status| status.restarts > 0);
    matches!(machine.phase(), Phase::Running | Phase::Suspending | Phase::Suspended)
        || has_restarted
        || machine.address().is_some()
        || machine.has_reason(DISK_MISSING)
        || machine.has_reason(RECORD_UNREADABLE)
        || restored_at(&machine.metadata).is_some()
}

fn restarts(machine: &Machine) -> u32 {
    machine.status.as_ref().map_or(0, |status| status.restarts)
}

impl Worker {
    /// Whether `step` must not be taken. It has then said why, and waited for a new order.
    pub(super) async fn holds_back(&mut self, placement: &Placement, found: &Found, step: &Step) -> bool {
        self.is_past_checked |= matches!(found, Found::Running) || matches!(step, Step::Rest(_));
        let has_lost_its_disk = *step == Step::Start && self.has_lost_its_disk(&placement.spec.machine);
        if self.is_past_checked && !has_lost_its_disk {
            return false;
        }
        let Some(machine) = self.read_machine(placement).await else { return true };
        // A build has nothing on its disk that it cannot make again.
        let has_lost_its_folder = !self.folder().record().exists()
            && may_have_run(&machine)
            && !placement.labels().contains_key(labels::IMAGE);
        if !machine.phase().is_finished() && !has_lost_its_disk && !has_lost_its_folder {
            self.is_past_checked = true;
            return false;
        }
        if !machine.phase().is_finished() {
            self.report_missing_disk(&machine);
        }
        // Its folder may have been removed from under its processes.
        if self.record.cgroup.is_none() {
            self.record.cgroup = Cgroup::find(&self.uid.to_string(), &self.folder());
        }
        match self.release(BRIEF_LINGER).await {
            Ok(()) => drop(self.unless_reordered(pending::<()>()).await),
            Err(error) => {
                tracing::warn!(
                    "machine {}/{}: {error:#}; trying again",
                    self.record.namespace,
                    self.record.name
                );
                self.pause().await;
            }
        }
        true
    }

    fn has_lost_its_disk(&self, spec: &MachineSpec) -> bool {
        let is_gone = |path: std::path::PathBuf| path.try_exists().is_ok_and(|exists| !exists);
        if spec.is_microvm() {
            return self.record.is_restored && is_gone(self.folder().vm_disk());
        }
        let has_had_one =
            self.record.is_restored || self.record.life != Life::Due || self.record.restarts > 0;
        has_had_one && !self.folder().storage().has_limit() && is_gone(self.folder().disk().join(ROOT_UPPER))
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
        let mut report = Report::waiting(Outcome::stalled(DISK_MISSING, message), restarts(machine));
        if has_owner {
            report.phase = Phase::Failed;
        }
        self.publish(report);
    }

    /// Leaves the machine as it is, running or not, until there is a new order.
    pub(super) async fn stall_unreadable(&mut self, placement: &Placement, why: &str) {
        let Some(machine) = self.read_machine(placement).await else { return };
        let message = format!(
            "its record {why}, so its host leaves it alone and keeps its files in {}; run the release that wrote the record, \
             or put the record back and restart Hearth, or copy the files and delete the Machine",
            self.folder().storage().path().display()
        );
        tracing::warn!("machine {}/{}: {message}", self.record.namespace, self.record.name);
        if machine.phase().is_finished() {
            self.node.events.warning(reporter::about(placement), RECORD_UNREADABLE, message);
        } else {
            self.publish(Report::waiting(Outcome::stalled(RECORD_UNREADABLE, message), restarts(&machine)));
        }
        self.unless_reordered(pending::<()>()).await;
    }

    /// `None` if a new order came first. For a Machine that is gone, one will.
    async fn read_machine(&self, placement: &Placement) -> Option<Machine> {
        let api = self.node.client.api::<Machine>(&self.record.namespace);
        let read = async {
            let mut backoff = Backoff::default();
            loop {
                match api.get_opt(&self.record.name).await {
                    Ok(Some(machine)) if machine.uid().as_ref() == Some(&placement.spec.machine_uid) => {
                        return machine;
                    }
                    Err(error) if backoff.is_reset() => {
                        tracing::warn!(
                            "cannot read the Machine {}: {}; trying until it works",
                            self.record.name,
                            write::explain(&error)
                        );
                    }
                    Ok(_) | Err(_) => {}
                }
                backoff.wait().await;
            }
        };
        self.unless_reordered(read).await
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
