//! Erases the data of each DeletedVolume that is deleted, and deletes the oldest when this host's disk needs the room.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use hearth_client::retry::Backoff;
use hearth_client::watch::changes;
use hearth_client::write;
use hearth_disk::Space;
use hearth_types::DeletedVolume;
use hearth_types::labels::VOLUME_FINALIZER;
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use tokio_util::task::AbortOnDropHandle;

use crate::Node;
use crate::chores::keep_current;
use crate::uid::Uid;

const PRESSURE_INTERVAL: Duration = Duration::from_secs(1);

/// This host's.
pub async fn list(node: &Node) -> Result<Vec<DeletedVolume>> {
    let ours = ListParams::default().fields(&format!("spec.host={}", node.name));
    Ok(Api::all(node.client.kube()).list(&ours).await?.items)
}

/// Runs without end.
pub async fn supervise(node: Arc<Node>) {
    let ours = Config::default().fields(&format!("spec.host={}", node.name));
    let mut changes = changes::<DeletedVolume>(Api::all(node.client.kube()), ours);
    // Each has an entry, and those that are deleted have a task.
    let mut erasers: HashMap<Option<String>, Option<AbortOnDropHandle<()>>> = HashMap::new();
    let mut checks = tokio::time::interval(PRESSURE_INTERVAL);
    checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(change) = changes.next() => {
                for deleted in keep_current(&mut erasers, change) {
                    let eraser = erasers.entry(deleted.uid()).or_default();
                    if eraser.is_none() && is_to_be_erased(&deleted) {
                        *eraser = Some(AbortOnDropHandle::new(tokio::spawn(erase(node.clone(), deleted))));
                    }
                }
            }
            _ = checks.tick(), if !erasers.is_empty() => {
                if let Err(error) = make_room(&node).await {
                    tracing::debug!("deleted Volumes stay for now: {error:#}");
                }
            }
        }
    }
}

fn is_to_be_erased(deleted: &DeletedVolume) -> bool {
    deleted.metadata.deletion_timestamp.is_some() && deleted.finalizers() == [VOLUME_FINALIZER]
}

fn api(node: &Node, deleted: &DeletedVolume) -> Api<DeletedVolume> {
    node.client.api(&deleted.namespace().unwrap_or_default())
}

async fn erase(node: Arc<Node>, deleted: DeletedVolume) {
    let Some(volume) = Uid::parse(&deleted.name_any()) else { return };
    let attempt = async || {
        let api = api(&node, &deleted);
        let live = api.get_opt(&deleted.name_any()).await?;
        let Some(live) = live.filter(|live| live.uid() == deleted.uid() && is_to_be_erased(live)) else {
            return Ok(());
        };
        node.volumes.erase(&volume).await?;
        anyhow::Ok(write::release(&api, &live.metadata, VOLUME_FINALIZER).await?)
    };
    let mut backoff = Backoff::default();
    while let Err(error) = attempt().await {
        tracing::warn!("the deleted Volume {}: {error:#}; trying again", deleted.spec.volume);
        backoff.wait().await;
    }
}

/// One at a time, so that no more goes than must.
async fn make_room(node: &Node) -> Result<()> {
    if !Space::of(node.volumes.root())?.is_under_pressure(false) {
        return Ok(());
    }
    let all = list(node).await?;
    if all.iter().any(is_to_be_erased) {
        return Ok(());
    }
    let kept = all.iter().filter(|deleted| deleted.metadata.deletion_timestamp.is_none());
    let Some(oldest) = kept.min_by_key(|deleted| &deleted.spec.expires_at) else { return Ok(()) };
    let preconditions = Preconditions { uid: oldest.uid(), resource_version: None };
    api(node, oldest)
        .delete(&oldest.name_any(), &DeleteParams::default().preconditions(preconditions))
        .await?;
    let message = format!(
        "erased the data of the deleted Volume {}/{} before its time, because the disk of {} is nearly full",
        oldest.namespace().unwrap_or_default(),
        oldest.spec.volume,
        node.name
    );
    node.events.warning(oldest.object_ref(&()), "ErasedEarly", message.clone());
    node.warn_on_host("ErasedEarly", message).await;
    Ok(())
}
