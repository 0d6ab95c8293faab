//! Hands each new Snapshot to the host of its Machine, which takes it, or says why nobody can.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future};
use hearth_client::{watch, write};
use hearth_types::machine::Phase;
use hearth_types::{Machine, Outcome, Snapshot, SnapshotStatus};
use kube::api::PartialObjectMeta;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Client, Error, ResourceExt, Result};

const RETRY: Duration = Duration::from_millis(500);

pub async fn run(client: Client) {
    let (snapshots, writer) = reflector::store::<Snapshot>();
    let changed = watch::events(Api::all(client.clone()), Config::default()).map(Ok);
    let machines =
        watch::events::<PartialObjectMeta<Machine>>(Api::all(client.clone()), Config::default()).map(Ok);
    let known = snapshots.clone();
    let waiting_for = move |machine: PartialObjectMeta<Machine>| {
        let is_of_it = |snapshot: &Arc<Snapshot>| {
            snapshot.source().is_none()
                && snapshot.spec.machine == machine.name_any()
                && snapshot.namespace() == machine.namespace()
        };
        known
            .state()
            .into_iter()
            .filter(is_of_it)
            .map(|snapshot| ObjectRef::from_obj(&*snapshot))
            .collect::<Vec<_>>()
    };
    Controller::for_stream(reflector(writer, changed).applied_objects(), snapshots)
        .watches_stream(machines.touched_objects(), waiting_for)
        .run(reconcile, |_, _: &Error, _| Action::requeue(RETRY), Arc::new(client))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(snapshot: Arc<Snapshot>, client: Arc<Client>) -> Result<Action> {
    let namespace = snapshot.namespace().unwrap_or_default();
    let machine = match snapshot.source() {
        Some(_) => None,
        None => {
            Api::<Machine>::namespaced((*client).clone(), &namespace).get_opt(&snapshot.spec.machine).await?
        }
    };
    let status = plan(&snapshot, machine.as_ref());
    if snapshot.status.as_ref() != Some(&status) {
        write::unless_gone(
            write::status(
                &Api::<Snapshot>::namespaced((*client).clone(), &namespace),
                &snapshot.metadata,
                &status,
            )
            .await,
        )?;
    }
    Ok(Action::await_change())
}

fn plan(snapshot: &Snapshot, machine: Option<&Machine>) -> SnapshotStatus {
    let name = &snapshot.spec.machine;
    let chosen = snapshot.status.as_ref().and_then(|status| status.machine_uid.as_ref());
    let as_it_is =
        || snapshot.status_with(&snapshot.outcome().unwrap_or_else(|| Outcome::reconciling("Pending", "")));
    match (machine, chosen) {
        _ if snapshot.source().is_some() => as_it_is(),
        (Some(machine), Some(uid)) if machine.metadata.uid.as_ref() == Some(uid) => as_it_is(),
        // Its host may still be sending what it packed before the Machine went, and then says so itself.
        (_, Some(_)) => snapshot.status_with(&Outcome::stalled(
            "MachineDeleted",
            format!("the Machine {name} was deleted before it could be saved"),
        )),
        (None, None) => snapshot
            .status_with(&Outcome::stalled("MachineNotFound", format!("the Machine {name} does not exist"))),
        (Some(machine), None) => {
            let status = machine.status.as_ref().filter(|status| {
                status.address.is_some() || status.phase.is_finished() || status.phase == Phase::Suspended
            });
            match status.and_then(|status| status.host.clone()) {
                Some(host) => {
                    let taking = snapshot.status_with(&Outcome::reconciling(
                        "Taking",
                        format!("the host {host} is saving it"),
                    ));
                    SnapshotStatus { host: Some(host), machine_uid: machine.uid(), ..taking }
                }
                None if machine.is_stalled() => snapshot.status_with(&Outcome::stalled(
                    "MachineNotStarted",
                    format!("the Machine {name} cannot start"),
                )),
                None => snapshot.status_with(&Outcome::reconciling(
                    "Pending",
                    format!("waiting for the Machine {name} to start"),
                )),
            }
        }
    }
}
