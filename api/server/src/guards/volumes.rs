//! A Volume is on one host, has one writer, and is not deleted while something uses it.
//!
//! All Placements that hold a Volume are on its host, so that host's guard key makes them take turns.

use hearth_store::Txn;
use hearth_types::machine::Mount;
use hearth_types::placement::Load;
use hearth_types::{App, Host, Machine, Placement, PlacementSpec, Task, Volume};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{rewritten, unchanged};
use crate::admission::Admit;
use crate::cache::{Key, Object, State};
use crate::error::{ApiError, Result};
use crate::{catalog, layout};

/// The objects of one kind in a namespace, but for those that do not have `word` in them.
fn mentioning<'a, K: Admit>(state: &'a State, namespace: &'a str, word: &'a str) -> impl Iterator<Item = K> {
    let objects =
        state.table(catalog::of::<K>()).objects().filter(move |object| object.key.namespace() == namespace);
    objects
        .filter(move |object| str::from_utf8(&object.json).is_ok_and(|text| text.contains(word)))
        .filter_map(|object| object.typed().ok())
}

/// For a new Placement. A Volume that is on no host yet gets the Placement's in the same transaction. Gives what those add to the host.
pub(super) fn take(mut txn: Txn, state: &State, key: &Key, spec: &PlacementSpec) -> Result<(Txn, Load)> {
    let refuse = |why: String| ApiError::conflict(catalog::of::<Placement>(), key.name(), why);
    let (volumes, isolation, mut added) =
        (catalog::of::<Volume>(), spec.machine.isolation.unwrap_or_default(), Load::default());
    for (index, Mount { name, .. }) in spec.machine.volumes.iter().enumerate() {
        let gone = || refuse(format!("the Volume {name} is gone"));
        let cached = state
            .get(volumes, &Key::new(key.namespace(), name))
            .filter(|cached| !cached.is_deleting)
            .ok_or_else(gone)?;
        let volume: Volume = cached.typed()?;
        let uid = spec
            .volumes
            .get(index)
            .filter(|uid| volume.metadata.uid.as_ref() == Some(uid))
            .ok_or_else(gone)?;
        if let Some(holder) = mentioning::<Placement>(state, key.namespace(), uid)
            .find(|other| other.spec.volumes.contains(uid))
        {
            return Err(refuse(format!("the Machine {} has the Volume {name}", holder.name_any())));
        }
        txn = unchanged(txn, volumes, &cached);
        match volume.status.and_then(|status| status.host.zip(status.isolation)) {
            Some(home) if home == (spec.host.clone(), isolation) => {}
            Some((host, isolation)) => {
                return Err(refuse(format!("the Volume {name} is for a {isolation:?} on {host}")));
            }
            None => {
                let mut pinned = cached.value();
                let change = json!({"metadata": {"resourceVersion": null}, "status": {"host": spec.host, "isolation": isolation}});
                json_patch::merge(&mut pinned, &change);
                txn = txn.put(layout::object_key(volumes, &cached.key), pinned.to_string());
                added = added + Load::of_volume(&volume.spec.size);
            }
        }
    }
    Ok((txn, added))
}

pub fn growth_fits(txn: Txn, state: &State, volume: &Value, stored: &Object) -> Result<Txn> {
    let size = Volume::deserialize(volume).map_err(ApiError::internal)?.spec.size;
    let Some((host, held)) = stored.claim.as_deref().filter(|(_, held)| held.disk < size.bytes()) else {
        return Ok(txn);
    };
    let capacity =
        state.get(catalog::of::<Host>(), &Key::new("", host)).map(|host| host.typed::<Host>()).transpose()?;
    if !Load::of_volume(&size).fits_in(capacity.unwrap_or_default().capacity() - (state.load(host) - *held)) {
        let why = format_args!("its host {host} has no room for it to grow to {size}");
        return Err(ApiError::forbidden(catalog::of::<Volume>(), stored.key.name(), why));
    }
    Ok(rewritten(txn, state, &layout::host_guard(host)))
}

/// Refused, and not put off: an App has no Machine for a moment in each rollout, and would lose its data then.
pub fn is_unused(state: &State, key: &Key) -> Result<()> {
    let (namespace, name) = (key.namespace(), key.name());
    if state
        .get(catalog::of::<Namespace>(), &Key::new("", namespace))
        .is_none_or(|namespace| namespace.is_deleting)
    {
        return Ok(());
    }
    let uses =
        |mounts: &[Mount], is_deleted: bool| !is_deleted && mounts.iter().any(|mount| mount.name == name);
    let apps = mentioning::<App>(state, namespace, name)
        .filter(|app| uses(&app.spec.template.spec.volumes, app.metadata.deletion_timestamp.is_some()));
    let tasks = mentioning::<Task>(state, namespace, name)
        .filter(|task| uses(&task.spec.template.spec.volumes, task.metadata.deletion_timestamp.is_some()));
    let machines = mentioning::<Machine>(state, namespace, name).filter(|machine| {
        uses(&machine.spec.volumes, machine.phase().is_finished() || is_on_its_way_out(state, machine))
    });
    let mut users = (apps.map(|app| format!("App {}", app.name_any())))
        .chain(tasks.map(|task| format!("Task {}", task.name_any())))
        .chain(machines.map(|machine| format!("Machine {}", machine.name_any())));
    users.next().map_or(Ok(()), |user| {
        let why = format_args!(
            "the {user} uses it; delete that first, and deleting the Volume then erases its data"
        );
        Err(ApiError::forbidden(catalog::of::<Volume>(), name, why))
    })
}

/// It is deleted, or its owner is.
fn is_on_its_way_out(state: &State, machine: &Machine) -> bool {
    let namespace = machine.namespace().unwrap_or_default();
    let is_gone = |owner: &k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference| {
        let kind = catalog::all().iter().find(|resource| resource.kind == owner.kind && resource.namespaced);
        kind.is_some_and(|kind| {
            let found = state.get(kind, &Key::new(&namespace, &owner.name));
            found.is_none_or(|found| found.is_deleting || found.value()["metadata"]["uid"] != owner.uid)
        })
    };
    let owners = machine.owner_references();
    machine.metadata.deletion_timestamp.is_some() || (!owners.is_empty() && owners.iter().all(is_gone))
}
