//! Reports how full this host's Volumes are, and lets go of those that are deleted.
//!
//! That erases nothing: the server then keeps a DeletedVolume, and only the deletion of that does ([`deleted`]). A folder that the
//! cluster does not know stays until a person removes it.

mod archive;
pub mod deleted;
pub mod fill;
mod pause;
mod pauses;
pub mod read;
mod store;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use hearth_client::retry::Backoff;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::labels::VOLUME_FINALIZER;
use hearth_types::{DeletedVolume, Quantity, Volume};
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::store::Volumes;
use crate::Node;
use crate::chores::keep_current;
use crate::uid::Uid;

const MEASURE_INTERVAL: Duration = Duration::from_secs(30);
/// Between two measurements it rests this many times as long as the last one took.
const REST: u32 = 100;
/// A change is reported once it is this share of what was reported.
const NOTABLE_SHARE: u64 = 50;

/// Runs without end.
pub async fn supervise(node: Arc<Node>) {
    // Before the first list, so that none of them can be newer than that.
    let mut at_start = node.volumes.uids();
    let _thawing = AbortOnDropHandle::new(tokio::spawn(pause::end_leftovers(node.clone())));
    let ours = Config::default().fields(&format!("status.host={}", node.name));
    let mut changes = changes::<Volume>(Api::all(node.client.kube()), ours);
    let mut keepers: HashMap<Option<String>, Keeper> = HashMap::new();
    while let Some(change) = changes.next().await {
        if let Change::Reset(known) = &change {
            name_unknown(&node, std::mem::take(&mut at_start), known).await;
        }
        // A transfer gives a Volume another UID, and leaves its old data to a DeletedVolume.
        if let Change::Put(volume) | Change::Gone(volume) = &change {
            let name = (volume.namespace(), volume.name_any());
            keepers.retain(|uid, keeper| keeper.name != name || *uid == volume.uid());
        }
        for volume in keep_current(&mut keepers, change) {
            let name = (volume.namespace(), volume.name_any());
            let releases = is_to_be_released(&volume);
            if keepers.get(&volume.uid()).is_none_or(|keeper| keeper.releases != releases) {
                let uid = volume.uid();
                let _task = AbortOnDropHandle::new(tokio::spawn(keep(node.clone(), volume)));
                keepers.insert(uid, Keeper { name, releases, _task });
            }
        }
    }
}

/// The task of one Volume.
struct Keeper {
    name: (Option<String>, String),
    /// It lets go of the Volume, and does not measure it.
    releases: bool,
    _task: AbortOnDropHandle<()>,
}

fn is_to_be_released(volume: &Volume) -> bool {
    volume.metadata.deletion_timestamp.is_some() && volume.held_by_others().is_empty()
}

async fn name_unknown(node: &Node, on_disk: Vec<Uid>, known: &[Volume]) {
    let mut known: HashSet<String> = known.iter().filter_map(ResourceExt::uid).collect();
    if on_disk.iter().all(|uid| known.contains(&uid.to_string())) {
        return;
    }
    let Ok(deleted) = deleted::list(node).await else { return };
    known.extend(deleted.iter().map(DeletedVolume::name_any));
    for uid in on_disk.into_iter().filter(|uid| !known.contains(&uid.to_string())) {
        let folder = node.volumes.folder(&uid);
        let message = format!(
            "{} has the data of a Volume that the cluster does not know; it stays until you remove it",
            folder.display()
        );
        node.warn_on_host("UnknownVolume", message).await;
    }
}

async fn keep(node: Arc<Node>, volume: Volume) {
    let Some(uid) = volume.uid().as_deref().and_then(Uid::parse) else { return };
    let mut backoff = Backoff::new(Duration::from_millis(50), MEASURE_INTERVAL);
    loop {
        let result = if is_to_be_released(&volume) {
            release(&node, &volume, &uid).await
        } else {
            keep_measuring(&node, &volume, &uid).await
        };
        let Err(error) = result else { return };
        tracing::warn!("Volume {}: {error:#}; trying again", volume.name_any());
        backoff.wait().await;
    }
}

fn api(node: &Node, volume: &Volume) -> Api<Volume> {
    node.client.api(&volume.namespace().unwrap_or_default())
}

async fn release(node: &Node, volume: &Volume, uid: &Uid) -> Result<()> {
    node.volumes.until_free(uid).await;
    let api = api(node, volume);
    while let Some(live) = api.get_opt(&volume.name_any()).await?.filter(|live| live.uid() == volume.uid()) {
        match write::release(&api, &live.metadata, VOLUME_FINALIZER).await {
            Err(error) if write::is_conflict(&error) => {}
            released => return Ok(released?),
        }
    }
    Ok(())
}

async fn keep_measuring(node: &Node, volume: &Volume, uid: &Uid) -> Result<()> {
    let mut reported =
        volume.status.as_ref().and_then(|status| status.used.as_ref()).map_or(0, Quantity::bytes);
    let mut was_made = volume.was_made();
    let mut is_missing = volume.status.as_ref().is_some_and(|status| status.missing);
    loop {
        let was_held = node.volumes.is_held(uid);
        let start = Instant::now();
        let exists = node.volumes.folder(uid).exists();
        was_made |= exists;
        if was_made && exists == is_missing {
            report(&node.client, volume, json!({"missing": !exists})).await?;
            is_missing = !exists;
        }
        if exists {
            let used = node.volumes.measure(uid).await?;
            if used.abs_diff(reported) > reported / NOTABLE_SHARE {
                report_use(&node.client, volume, used).await?;
                reported = used;
            }
        }
        sleep(start.elapsed() * REST).await;
        // One that nobody has does not change. One that has just been given back is measured at once.
        let has_changed_hands = async {
            while node.volumes.is_held(uid) == was_held {
                let _ = timeout(MEASURE_INTERVAL, node.volumes.changed()).await;
            }
        };
        let _ = timeout(
            if was_held || is_missing { MEASURE_INTERVAL } else { MEASURE_INTERVAL * REST },
            has_changed_hands,
        )
        .await;
    }
}

/// From the first time, the cluster knows that the Volume has been made, and that a blank one must never stand in for it.
pub async fn report_use(client: &hearth_client::Client, volume: &Volume, bytes: u64) -> Result<()> {
    report(client, volume, json!({"used": Quantity::from_bytes(bytes)})).await
}

async fn report(client: &hearth_client::Client, volume: &Volume, status: serde_json::Value) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"uid": volume.uid()}, "status": status}));
    let api: Api<Volume> = client.api(&volume.namespace().unwrap_or_default());
    api.patch_status(&volume.name_any(), &PatchParams::default(), &patch).await?;
    Ok(())
}
