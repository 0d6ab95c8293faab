//! Makes the deletion of a Volume something that can be undone.
//!
//! The transaction that removes a Volume with data makes its DeletedVolume, and the one that restores it does the reverse. So the
//! data always has just one of the two. A restored Volume has its old UID, which is what its host knows the data by.

use hearth_store::Txn;
use hearth_types::clock;
use hearth_types::deleted_volume::KEPT_FOR;
use hearth_types::labels::{RESTORES, VOLUME_FINALIZER};
use hearth_types::placement::Load;
use hearth_types::volume::AWAITS_DATA;
use hearth_types::{DeletedVolume, DeletedVolumeSpec, Host, Volume};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::{self, Access, Identity};
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};
use crate::raw;
use crate::registry::Change;

fn namespace_uid(state: &State, namespace: &str) -> String {
    let found = state.get(&Names::of::<Namespace>(), &Key::new("", namespace));
    found.and_then(|found| found.value()["metadata"]["uid"].as_str().map(String::from)).unwrap_or_default()
}

/// For the transaction that takes a Volume's data from it.
pub fn keep_data(txn: Txn, state: &State, volume: Volume, was_lost: bool) -> Txn {
    let Volume { metadata, spec, status: Some(status) } = volume else { return txn };
    // Without these it was never made.
    let (Some(uid), Some(host), Some(used)) = (metadata.uid, status.host, status.used) else { return txn };
    let namespace = &metadata.namespace.unwrap_or_default();
    let now = clock::now();
    let deleted = DeletedVolume {
        metadata: ObjectMeta {
            name: Some(uid.clone()),
            namespace: Some(namespace.into()),
            uid: Some(uuid::Uuid::new_v4().to_string()),
            generation: Some(1),
            creation_timestamp: Some(Time(now)),
            finalizers: Some(vec![VOLUME_FINALIZER.into()]),
            ..Default::default()
        },
        spec: DeletedVolumeSpec {
            volume: metadata.name.unwrap_or_default(),
            namespace_uid: namespace_uid(state, namespace),
            host,
            isolation: status.isolation.unwrap_or_default(),
            size: spec.size,
            used,
            backup: spec.backup,
            was_lost,
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            expires_at: Some(Time(now + KEPT_FOR)),
        },
    };
    txn.put(
        layout::object_key(&Names::of::<DeletedVolume>(), &Key::new(namespace, &uid)),
        raw::encode(&json!(deleted)),
    )
}

/// Those who work in a namespace have no say over the data of an earlier one of the same name.
pub fn may_decide_on(state: &State, identity: &Identity, deleted: &Object) -> Result<()> {
    let is_of_this_namespace =
        deleted.value()["spec"]["namespaceUid"] == namespace_uid(state, deleted.key.namespace());
    let everywhere = Access {
        verb: "delete",
        group: hearth_types::GROUP,
        resource: "deletedvolumes",
        ..Access::default()
    };
    if is_of_this_namespace || identity.is_ours() || auth::allows(state, identity, &everywhere) {
        return Ok(());
    }
    let why = "it is of an earlier namespace of this name, so this takes the right to delete DeletedVolumes in all namespaces";
    Err(ApiError::forbidden(&Names::of::<DeletedVolume>(), deleted.key.name(), why))
}

pub fn is_lost(state: &State, volume: &Volume) -> bool {
    let host = volume.host().and_then(|host| state.get(&Names::of::<Host>(), &Key::new("", host)));
    volume.is_lost(host.and_then(|host| host.typed().ok()).as_ref())
}

/// Whether the last Volume of this name was deleted with its data out of reach. Whatever makes it again, as a GitSync or a claim
/// does, has not asked for an empty one.
fn follows_a_lost_one(state: &State, key: &Key) -> bool {
    let own_namespace = namespace_uid(state, key.namespace());
    let all = state.table(&Names::of::<DeletedVolume>()).within(key.namespace());
    let kept =
        all.filter(|deleted| !deleted.is_deleting).filter_map(|deleted| deleted.parsed::<DeletedVolume>());
    let namesakes = kept
        .filter(|deleted| deleted.spec.volume == key.name() && deleted.spec.namespace_uid == own_namespace);
    let last = namesakes.max_by_key(|deleted| (&deleted.metadata.creation_timestamp, deleted.spec.was_lost));
    last.is_some_and(|deleted| deleted.spec.was_lost)
}

/// For a new Volume. If it names a DeletedVolume, it takes that one's place.
pub fn restore(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    let Change { identity, kind, key, .. } = *change;
    let volume = &mut *change.object;
    let mut take = |name: &str| volume.pointer_mut("/metadata/annotations")?.as_object_mut()?.remove(name);
    let asks_to_wait = take(AWAITS_DATA).is_some();
    let Some(Value::String(name)) = take(RESTORES) else {
        if asks_to_wait || follows_a_lost_one(state, key) {
            volume["status"]["awaitsData"] = true.into();
        }
        return Ok(txn);
    };
    let deleted_volumes = &Names::of::<DeletedVolume>();
    let found =
        state.get(deleted_volumes, &Key::new(key.namespace(), &name)).filter(|found| !found.is_deleting);
    let found = found.ok_or_else(|| ApiError::not_found(deleted_volumes, &name))?;
    may_decide_on(state, identity, &found)?;
    let DeletedVolumeSpec { host, isolation, size: least, used, .. } = found.typed::<DeletedVolume>()?.spec;

    let refuse = |why: String| Err(ApiError::forbidden(kind, key.name(), why));
    let size = Volume::deserialize(&*volume).map_err(ApiError::internal)?.spec.size;
    if size.bytes() < least.bytes() {
        return refuse(format!("its size must be at least the {least} that it had"));
    }
    let Some(home) = state.get(&Names::of::<Host>(), &Key::new("", &host)) else {
        return refuse(format!(
            "its data is on the Host {host}, which was deleted; let that join again first"
        ));
    };
    let is_reserved = volume["metadata"]["labels"][hearth_types::labels::OF_CLAIM].is_null();
    if is_reserved && !Load::of_volume(&size).fits_in(home.typed::<Host>()?.capacity() - state.load(&host)) {
        return refuse(format!("its host {host} does not have {size} of disk unreserved"));
    }
    let change =
        json!({"metadata": {"uid": name}, "status": {"host": host, "isolation": isolation, "used": used}});
    json_patch::merge(volume, &change);
    let txn = super::reads::unchanged(txn, deleted_volumes, &found)
        .delete(layout::object_key(deleted_volumes, &found.key));
    Ok(super::reads::rewritten(txn, state, &layout::host_guard(&host)))
}
