//! A Volume is on one host, has one Machine or else any number of containers that share it, and is not deleted while something uses it.
//!
//! All Placements that hold a Volume are on its host, so that host's guard key makes them take turns. Whatever names a
//! Volume rewrites its namespace's guard key, which the deletion of one checks.
//!
//! Objects are read as plain JSON here, so that one which this release cannot decode still counts.

use hearth_store::Txn;
use hearth_types::kubernetes::Claim;
use hearth_types::kubernetes::claim::volume_name;
use hearth_types::labels::ORPHAN_FINALIZER;
use hearth_types::machine::{Mount, Phase};
use hearth_types::placement::Load;
use hearth_types::{App, Host, Image, Machine, Placement, PlacementSpec, Task, Volume};
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};

use super::reads::{rewritten, unchanged};
use crate::auth::{self, Access};
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};
use crate::registry::{Change, Write};

/// The objects of one kind in a namespace, but for those that are sure not to have `word` in them.
fn mentioning<'a>(state: &'a State, resource: &Names, namespace: &str, word: &str) -> Vec<&'a Object> {
    let may_mention = |object: &Object| {
        !object.is_readable || str::from_utf8(&object.json).is_ok_and(|text| text.contains(word))
    };
    let objects = state.table(resource).objects().map(|object| &**object);
    objects.filter(|object| object.key.namespace() == namespace && may_mention(object)).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The Placements that have a Volume.
pub fn holders<'a>(state: &'a State, volume: &Volume) -> Vec<&'a Object> {
    let uid = volume.metadata.uid.as_deref().unwrap_or_default();
    let namespace = volume.metadata.namespace.as_deref().unwrap_or_default();
    let mut holders = mentioning(state, &Names::of::<Placement>(), namespace, uid);
    holders.retain(|placement| items(&placement.value()["spec"]["volumes"]).iter().any(|held| held == uid));
    holders
}

/// The Volumes that an App, a Task or a Machine names.
fn mounts<'a>(resource: &Names, object: &'a Value) -> &'a [Value] {
    if resource.is::<Machine>() {
        items(&object["spec"]["volumes"])
    } else if resource.is::<App>() || resource.is::<Task>() {
        items(&object["spec"]["template"]["volumes"])
    } else {
        &[]
    }
}

/// For any write that could make an object the user of a Volume. A deletion that has not seen it is judged again.
pub fn announce_user(txn: Txn, change: &Change<'_>) -> Txn {
    if change.subresource.is_some() || mounts(change.kind, change.object).is_empty() {
        return txn;
    }
    txn.put(layout::volume_guard(change.key.namespace()), "")
}

/// For a new Placement. A Volume that is on no host yet gets the Placement's in the same transaction. Gives what those add to the host.
pub fn take(mut txn: Txn, state: &State, key: &Key, spec: &PlacementSpec) -> Result<(Txn, Load)> {
    let refuse = |why: String| ApiError::conflict(&Names::of::<Placement>(), key.name(), why);
    let volumes = &Names::of::<Volume>();
    let isolation = spec.machine.isolation.unwrap_or_default();
    let mut added = Load::default();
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
        if let Some(withheld) = volume.withheld() {
            return Err(refuse(withheld.message));
        }
        let holds_it = |other: &&Object| {
            let theirs = &other.value()["spec"];
            let shares_it = |spec: &PlacementSpec| spec.shared_volumes().any(|shared| shared == uid);
            let can_share =
                shares_it(spec) && PlacementSpec::deserialize(theirs).is_ok_and(|theirs| shares_it(&theirs));
            !can_share && items(&theirs["volumes"]).iter().any(|held| held == uid)
        };
        if let Some(holder) =
            mentioning(state, &Names::of::<Placement>(), key.namespace(), uid).into_iter().find(holds_it)
        {
            return Err(refuse(format!("the Machine {} has the Volume {name}", holder.key.name())));
        }
        txn = unchanged(txn, volumes, &cached);
        let load = volume.load();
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
                added = added + load;
            }
        }
    }
    Ok((txn, added))
}

pub fn growth_fits(txn: Txn, state: &State, volume: &Value, stored: &Object) -> Result<Txn> {
    let volume = Volume::deserialize(volume).map_err(ApiError::internal)?;
    let size = &volume.spec.size;
    let Some((host, held)) = stored.claim.as_deref().filter(|(_, held)| held.disk < volume.load().disk)
    else {
        return Ok(txn);
    };
    let capacity =
        state.get(&Names::of::<Host>(), &Key::new("", host)).map(|host| host.typed::<Host>()).transpose()?;
    if !volume.load().fits_in(capacity.unwrap_or_default().capacity() - (state.load(host) - *held)) {
        let why = format_args!("its host {host} has no room for it to grow to {size}");
        return Err(ApiError::forbidden(&Names::of::<Volume>(), stored.key.name(), why));
    }
    Ok(rewritten(txn, state, &layout::host_guard(host)))
}

/// Refused, and not put off: an App has no Machine for a moment in each rollout, and would lose its data then.
pub fn is_unused(txn: Txn, state: &State, key: &Key) -> Result<Txn> {
    let namespace = state.get(&Names::of::<Namespace>(), &Key::new("", key.namespace()));
    if namespace.is_none_or(|namespace| namespace.is_deleting) {
        return Ok(txn);
    }
    for resource in [&Names::of::<App>(), &Names::of::<Task>(), &Names::of::<Machine>()] {
        for user in mentioning(state, resource, key.namespace(), key.name())
            .into_iter()
            .filter(|user| !user.is_deleting)
        {
            let object = user.value();
            let does = if !user.is_readable {
                "cannot be read, and may use"
            } else if mounts(resource, &object).iter().any(|mount| mount["name"] == key.name())
                && !(resource.is::<Machine>() && is_done(state, key.namespace(), &object))
            {
                "uses"
            } else {
                continue;
            };
            let why = format_args!("the {} {} {does} it; delete that first", resource.kind, user.key.name());
            return Err(ApiError::forbidden(&Names::of::<Volume>(), key.name(), why));
        }
    }
    let claims = state.table(&Names::of::<Claim>()).within(key.namespace());
    if let Some(claim) =
        claims.filter(|claim| !claim.is_deleting).find(|claim| volume_name(claim.key.name()) == key.name())
    {
        let why = format_args!("the PersistentVolumeClaim {} uses it; delete that first", claim.key.name());
        return Err(ApiError::forbidden(&Names::of::<Volume>(), key.name(), why));
    }
    let guard = layout::volume_guard(key.namespace());
    let last_written = state.guard(&guard);
    Ok(txn.check(guard, last_written))
}

/// Whether a Machine has finished, or goes with its owners.
fn is_done(state: &State, namespace: &str, machine: &Value) -> bool {
    let takes_it_along = |owner: &Value| {
        let kinds = [Names::of::<App>(), Names::of::<Task>(), Names::of::<Image>()];
        let is_its_kind =
            |kind: &&Names| owner["kind"] == *kind.kind && owner["apiVersion"] == kind.api_version_of("v1");
        let Some(resource) = kinds.iter().find(is_its_kind) else { return false };
        let Some(found) =
            state.get(resource, &Key::new(namespace, owner["name"].as_str().unwrap_or_default()))
        else {
            return true;
        };
        let metadata = &found.value()["metadata"];
        let orphans_it = items(&metadata["finalizers"]).iter().any(|held| held == ORPHAN_FINALIZER);
        found.is_readable && (metadata["uid"] != owner["uid"] || (found.is_deleting && !orphans_it))
    };
    let owners = items(&machine["metadata"]["ownerReferences"]);
    Phase::deserialize(&machine["status"]["phase"]).is_ok_and(|phase| phase.is_finished())
        || (!owners.is_empty() && owners.iter().all(takes_it_along))
}

/// A backup's command runs in whatever has the Volume, so choosing it takes the right to run commands there.
pub fn may_set_command(state: &State, write: &Write<'_>, pointer: &str, kind: &Names) -> Result<(), String> {
    let command = write.object.pointer(pointer);
    let is_new = command.is_some() && command != write.stored.and_then(|stored| stored.pointer(pointer));
    let access = Access {
        verb: "create",
        group: &kind.group,
        resource: &kind.plural,
        subresource: "exec",
        namespace: write.namespace,
        ..Access::default()
    };
    if !is_new || write.identity.is_ours() || auth::allows(state, write.identity, &access) {
        return Ok(());
    }
    Err(format!("a command to run before a backup takes the right to {access}"))
}
