//! Hands each new Snapshot to the host of its Machine, which takes it, or says why nobody can.
//!
//! Until it is in the blob store, a Snapshot depends on that host, and says so if the host is lost.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::machine::Phase;
use hearth_types::{Host, Machine, Outcome, Reason, Snapshot, SnapshotStatus};
use kube::{Api, ResourceExt};

use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

struct Snapshots {
    snapshots: Collection<Snapshot>,
    machines: Collection<Machine>,
    hosts: Api<Host>,
}

pub fn add(manager: &mut Manager) {
    let hosts = Api::all(manager.client("snapshot").kube());
    let snapshots = Snapshots {
        snapshots: manager.collection("snapshot"),
        machines: manager.collection("snapshot"),
        hosts,
    };
    manager
        .add("snapshot", snapshots)
        .on_each::<Snapshot>()
        .on::<Machine>(Snapshots::waiting_for)
        .on::<Host>(Snapshots::depending_on);
}

impl Snapshots {
    fn waiting_for(&self, machine: &Machine) -> Vec<Key> {
        let key = Key::of(&machine.metadata);
        self.snapshots.keys_where(&key.namespace, |snapshot| {
            snapshot.source().is_none() && snapshot.spec.machine == key.name
        })
    }

    fn depending_on(&self, host: &Host) -> Vec<Key> {
        let mut snapshots = self.snapshots.all();
        snapshots.retain(|snapshot| snapshot.needed_host() == host.metadata.name.as_deref());
        snapshots.iter().map(|snapshot| Key::of(&snapshot.metadata)).collect()
    }
}

impl Controller for Snapshots {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(snapshot) = self.snapshots.get(&key) else { return Ok(Next::OnChange) };
        // From the server, since a Snapshot fails for good if one of these is gone.
        let machine = match snapshot.source() {
            Some(_) => None,
            None => self.machines.fetch(&Key::new(&key.namespace, &snapshot.spec.machine)).await?,
        };
        let host = match snapshot.needed_host() {
            Some(name) => self.hosts.get_opt(name).await?,
            None => None,
        };
        let status = plan(&snapshot, machine.as_ref(), host.as_ref());
        if snapshot.status.as_ref() != Some(&status) {
            write::unless_gone(self.snapshots.set_status(&snapshot.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}

/// `host` is the one that the Snapshot needs, if that exists.
fn plan(snapshot: &Snapshot, machine: Option<&Machine>, host: Option<&Host>) -> SnapshotStatus {
    let outcome = snapshot.outcome().unwrap_or_else(|| Outcome::reconciling(Reason::Pending, ""));
    if snapshot.is_stored() || snapshot.has_failed_for_good() {
        return snapshot.status_with(&outcome);
    }
    let Some(host_name) = snapshot.needed_host() else { return hand_over(snapshot, machine) };
    let chosen = snapshot.status.as_ref().and_then(|status| status.machine_uid.as_ref());
    let has_machine = machine.is_some_and(|machine| machine.metadata.uid.as_ref() == chosen);
    let is_taken = snapshot.source().is_some();
    let outcome = match host {
        None => Outcome::stalled(
            Reason::HostDeleted,
            format!(
                "the Host {host_name} was deleted before it had stored it, and no Machine can start from it"
            ),
        ),
        Some(host) if host.is_unreachable() => Outcome::stalled(
            Reason::HostLost,
            format!(
                "its host {host_name} is unreachable, and has not stored it yet; it goes on if that returns"
            ),
        ),
        // Its host may still be sending what it packed before the Machine went, and then says so itself.
        Some(_) if !is_taken && !has_machine => Outcome::stalled(
            Reason::MachineDeleted,
            format!("the Machine {} was deleted before it could be saved", snapshot.spec.machine),
        ),
        Some(_) if ![Reason::HostLost, Reason::HostDeleted].contains(&outcome.reason) => outcome,
        Some(_) if is_taken => {
            Outcome::reconciling(Reason::Storing, format!("the host {host_name} is storing it"))
        }
        Some(_) => taking(host_name),
    };
    snapshot.status_with(&outcome)
}

fn taking(host: &str) -> Outcome {
    Outcome::reconciling(Reason::Taking, format!("the host {host} is saving it"))
}

fn hand_over(snapshot: &Snapshot, machine: Option<&Machine>) -> SnapshotStatus {
    let name = &snapshot.spec.machine;
    let Some(machine) = machine else {
        return snapshot.status_with(&Outcome::stalled(
            Reason::MachineNotFound,
            format!("the Machine {name} does not exist"),
        ));
    };
    let status = machine.status.as_ref().filter(|status| {
        status.address.is_some() || status.phase.is_finished() || status.phase == Phase::Suspended
    });
    match status.and_then(|status| status.host.as_ref()) {
        Some(host) => SnapshotStatus {
            host: Some(host.clone()),
            machine_uid: machine.uid(),
            omitted_volumes: machine.spec.volumes.iter().map(|mount| mount.name.clone()).collect(),
            ..snapshot.status_with(&taking(host))
        },
        None if machine.is_stalled() => snapshot.status_with(&Outcome::stalled(
            Reason::MachineNotStarted,
            format!("the Machine {name} cannot start"),
        )),
        None => snapshot.status_with(&Outcome::reconciling(
            Reason::Pending,
            format!("waiting for the Machine {name} to start"),
        )),
    }
}
