//! Says in each Volume's status who has it and whether it is in reach, and lets go of a deleted one that no host has.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future};
use hearth_client::{watch, write};
use hearth_types::labels::{HAS_VOLUMES, VOLUME_FINALIZER};
use hearth_types::{DeletedVolume, Host, MachineSpec, Outcome, Placement, Volume, VolumeStatus};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Client, Error, ResourceExt, Result};

const RETRY: Duration = Duration::from_millis(200);
/// While data waits to be erased by a host that may never return.
const HOST_CHECK: Duration = Duration::from_secs(30);

/// `found`, which is the Volume called `name` if there is one, unless it is no good to such a Machine.
pub fn usable<'a>(name: &str, found: Option<&'a Volume>, spec: &MachineSpec) -> Result<&'a Volume, Outcome> {
    let missing = || {
        Outcome::stalled(
            "VolumeNotFound",
            format!("the Volume {name} does not exist; it starts as soon as that is created"),
        )
    };
    let volume = found.filter(|volume| volume.metadata.deletion_timestamp.is_none()).ok_or_else(missing)?;
    match volume.status.as_ref().and_then(|status| status.isolation) {
        Some(first) if first != spec.isolation.unwrap_or_default() => {
            let message = format!(
                "the Volume {name} was made for the isolation {first:?}; keep to that, or copy its files to a new Volume"
            );
            Err(Outcome::stalled("VolumeIsolation", message))
        }
        _ => Ok(volume),
    }
}

pub async fn run(client: Client) {
    tokio::join!(follow_volumes(client.clone()), follow_deleted_volumes(client));
}

async fn follow_deleted_volumes(client: Client) {
    let (known, writer) = reflector::store::<DeletedVolume>();
    let changed = watch::events(Api::all(client.clone()), Config::default()).map(Ok);
    Controller::for_stream(reflector(writer, changed).applied_objects(), known)
        .run(release_if_hostless, |_, _: &Error, _| Action::requeue(RETRY), Arc::new(client))
        .for_each(|_| future::ready(()))
        .await;
}

async fn release_if_hostless(deleted: Arc<DeletedVolume>, client: Arc<Client>) -> Result<Action> {
    if deleted.metadata.deletion_timestamp.is_none() {
        return Ok(Action::await_change());
    }
    if Api::<Host>::all((*client).clone()).get_opt(&deleted.spec.host).await?.is_some() {
        return Ok(Action::requeue(HOST_CHECK));
    }
    let api = Api::<DeletedVolume>::namespaced((*client).clone(), &deleted.namespace().unwrap_or_default());
    write::release(&api, &deleted.metadata, VOLUME_FINALIZER).await.map(|()| Action::await_change())
}

async fn follow_volumes(client: Client) {
    let (volumes, writer) = reflector::store::<Volume>();
    let changed = watch::events(Api::all(client.clone()), Config::default()).map(Ok);
    let holders =
        watch::events::<Placement>(Api::all(client.clone()), Config::default().labels(HAS_VOLUMES)).map(Ok);
    let hosts = watch::events::<Host>(Api::all(client.clone()), Config::default()).map(Ok);
    let named = |placement: Placement| {
        let namespace = placement.namespace().unwrap_or_default();
        placement
            .spec
            .machine
            .volumes
            .into_iter()
            .map(move |mount| ObjectRef::new(&mount.name).within(&namespace))
    };
    let known = volumes.clone();
    let on_host = move |host: Host| {
        let there = known.state().into_iter().filter(|volume| volume.host() == host.metadata.name.as_deref());
        Vec::from_iter(there.map(|volume| ObjectRef::from_obj(&*volume)))
    };
    Controller::for_stream(reflector(writer, changed).applied_objects(), volumes)
        .watches_stream(holders.touched_objects(), named)
        .watches_stream(hosts.touched_objects(), on_host)
        .run(reconcile, |_, _: &Error, _| Action::requeue(RETRY), Arc::new(client))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(volume: Arc<Volume>, client: Arc<Client>) -> Result<Action> {
    let (client, namespace, uid) =
        (&*client, volume.namespace().unwrap_or_default(), volume.uid().unwrap_or_default());
    let volumes = Api::<Volume>::namespaced(client.clone(), &namespace);
    let host = match volume.host() {
        Some(name) => Api::<Host>::all(client.clone()).get_opt(name).await?,
        None => None,
    };
    if volume.metadata.deletion_timestamp.is_some() && host.is_none() {
        return write::release(&volumes, &volume.metadata, VOLUME_FINALIZER)
            .await
            .map(|()| Action::await_change());
    }
    let placements = Api::<Placement>::namespaced(client.clone(), &namespace)
        .list(&ListParams::default().labels(HAS_VOLUMES))
        .await?;
    let machine =
        placements.iter().find(|placement| placement.spec.volumes.contains(&uid)).map(ResourceExt::name_any);
    let (before, generation) =
        (volume.status.clone().unwrap_or_default(), volume.metadata.generation.unwrap_or_default());
    let conditions = outcome(&volume, host.as_ref(), machine.as_deref()).conditions(
        &before.conditions,
        generation,
        Timestamp::now(),
    );
    let status = VolumeStatus { observed_generation: generation, machine, conditions, ..before.clone() };
    if status != before {
        write::unless_gone(write::status(&volumes, &volume.metadata, &status).await)?;
    }
    Ok(Action::await_change())
}

fn outcome(volume: &Volume, host: Option<&Host>, machine: Option<&str>) -> Outcome {
    let used = volume.status.as_ref().and_then(|status| status.used.as_ref()).map_or(0, |used| used.bytes());
    // Beside its files it has the journal and the tables of its filesystem.
    let size = volume.spec.size.bytes();
    let excess = if used > size + size / 12 + (6 << 20) {
        ", and it holds more than its size; raise that"
    } else {
        ""
    };
    match (volume.loss(host), machine) {
        (Some(loss), _) => loss,
        _ if volume.metadata.deletion_timestamp.is_some() && !volume.held_by_others().is_empty() => {
            let message = format!(
                "its data is kept until the finalizer {} is removed",
                volume.held_by_others().join(" and ")
            );
            Outcome::reconciling("Terminating", message)
        }
        _ if volume.metadata.deletion_timestamp.is_some() => Outcome::reconciling(
            "Terminating",
            "it goes once no Machine has it, and its data is kept for 7 days",
        ),
        (None, Some(machine)) => Outcome::ready("InUse", format!("the Machine {machine} has it{excess}")),
        (None, None) if volume.host().is_some() => {
            Outcome::ready("Free", format!("no Machine has it{excess}"))
        }
        (None, None) => Outcome::ready("New", "it is made on the host of its first Machine"),
    }
}
