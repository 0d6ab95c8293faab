//! Ends a Volume's transfer in one transaction. Its old data gets a DeletedVolume, and so does new data that it never takes.

use hearth_store::Txn;
use hearth_types::transfer::{Filled, Source, Transfer};
use hearth_types::{DeletedVolume, Host, Volume, VolumeStatus};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;

use super::reads::{rewritten, unchanged};
use super::{deleted_volumes, volumes};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};
use crate::registry::Change;

/// For a write of a Volume's status.
pub fn follow(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    let Some(before) = change.stored.and_then(|stored| Volume::deserialize(stored).ok()) else {
        return Ok(txn);
    };
    let Some(transfer) = before.transfer() else { return Ok(txn) };
    let after = Volume::deserialize(&*change.object).map_err(ApiError::internal)?;
    match after.transfer() {
        Some(next) if next.commit => commit(txn, state, change, &before, transfer),
        Some(next) if next.filled == transfer.filled => Ok(txn),
        _ => Ok(keep_spare(txn, state, &before)),
    }
}

/// For a Volume whose transfer ends with no commit.
pub fn keep_spare(txn: Txn, state: &State, volume: &Volume) -> Txn {
    let Some(transfer @ Transfer { filled: Some(Filled { uid, used }), .. }) = volume.transfer() else {
        return txn;
    };
    let mut spare = volume.clone();
    spare.metadata.uid = Some(uid.clone());
    spare.status = Some(VolumeStatus {
        host: transfer.request.host.clone(),
        isolation: Some(transfer.isolation),
        used: Some(used.clone()),
        ..Default::default()
    });
    deleted_volumes::keep_data(txn, state, spare, false)
}

/// Machines have been kept off the Volume since an earlier write, so the cache has every Placement that holds it.
fn commit(
    mut txn: Txn,
    state: &State,
    change: &mut Change<'_>,
    volume: &Volume,
    transfer: &Transfer,
) -> Result<Txn> {
    let key = change.key;
    if transfer.needs_filling() || !volumes::holders(state, volume).is_empty() {
        return Err(ApiError::conflict(change.kind, key.name(), "its transfer is not ready to end"));
    }
    let before = volume.status.clone().unwrap_or_default();
    let mut status = VolumeStatus {
        observed_generation: before.observed_generation,
        conditions: before.conditions,
        backup: before.backup,
        ..Default::default()
    };
    let uid = match (&transfer.filled, transfer.request.source) {
        (Some(filled), _) => {
            status.host = transfer.request.host.clone();
            status.isolation = Some(transfer.isolation);
            status.used = Some(filled.used.clone());
            filled.uid.clone()
        }
        (None, Source::Deleted) => {
            let kind = &Names::of::<DeletedVolume>();
            let id = &transfer.request.id;
            let found = state.get(kind, &Key::new(key.namespace(), id)).filter(|found| !found.is_deleting);
            let found = found
                .ok_or_else(|| ApiError::unprocessable(format_args!("the data {id} has been erased")))?;
            let spec = found.typed::<DeletedVolume>()?.spec;
            status.host = Some(spec.host);
            status.isolation = Some(spec.isolation);
            status.used = Some(spec.used);
            txn = unchanged(txn, kind, &found).delete(layout::object_key(kind, &found.key));
            id.clone()
        }
        (None, _) => uuid::Uuid::new_v4().to_string(),
    };
    if let Some(host) = &status.host {
        require_room(state, volume, host)?;
        txn = rewritten(txn, state, &layout::host_guard(host));
    }
    change.object["metadata"]["uid"] = uid.into();
    change.object["status"] = json!(status);
    if before.missing {
        return Ok(txn);
    }
    Ok(deleted_volumes::keep_data(txn, state, volume.clone(), false))
}

pub fn require_room(state: &State, volume: &Volume, host: &str) -> Result<()> {
    let found = state.get(&Names::of::<Host>(), &Key::new("", host));
    let found = found.ok_or_else(|| ApiError::unprocessable(format_args!("there is no Host {host}")))?;
    if volume.host() == Some(host)
        || volume.load().fits_in(found.typed::<Host>()?.capacity() - state.load(host))
    {
        return Ok(());
    }
    Err(ApiError::unprocessable(format_args!(
        "the Host {host} does not have {} of disk unreserved for the Volume {}",
        volume.spec.size,
        volume.name_any()
    )))
}
