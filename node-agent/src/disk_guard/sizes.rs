//! Holds a container to its sizes where its files are plain folders, by measuring those and stopping it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use hearth_disk::Space;

use super::stop::{can_stop, stop};
use crate::disk::meter::limit_of;
use crate::{Node, files, threads};

const INTERVAL: Duration = Duration::from_secs(2);
/// Between two rounds it rests this many times as long as the last one took.
const REST: u32 = 20;
/// Nothing is measured while the host's free space stays within this.
const NOTABLE_BYTES: u64 = 1 << 20;

/// Runs without end.
pub async fn run(node: Arc<Node>) {
    let mut free_bytes = 0;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Ok(space) = Space::of(&node.disks.agent_folder) else { continue };
        let has_folders = node.disks.may_have_folders.load(Relaxed);
        if !has_folders || space.free_bytes.abs_diff(free_bytes) < NOTABLE_BYTES {
            continue;
        }
        free_bytes = space.free_bytes;
        let start = Instant::now();
        if let Err(error) = stop_those_over(&node).await {
            node.disks.may_have_folders.store(true, Relaxed);
            tracing::debug!("cannot measure machines' folders: {error:#}");
        }
        tokio::time::sleep(start.elapsed() * REST).await;
    }
}

async fn stop_those_over(node: &Arc<Node>) -> Result<()> {
    node.disks.may_have_folders.store(false, Relaxed);
    let reader = node.clone();
    for (uid, record) in threads::blocking(move || reader.ledger.inspect_all()).await? {
        let folder = node.ledger.folder(&uid);
        let volumes = record
            .volumes
            .iter()
            .map(|volume| (node.volumes.storage(volume), "a Volume of its holds more than its size"));
        let empty_dirs = node
            .ledger
            .empty_dirs(&record)
            .into_iter()
            .map(|storage| (storage, "an emptyDir of its holds more than its limit"));
        for (storage, why) in
            volumes.chain(empty_dirs).chain([(folder.storage(), "it has written more than its `disk`")])
        {
            let Some(limit) = limit_of(&storage) else { continue };
            node.disks.may_have_folders.store(true, Relaxed);
            if !can_stop(&folder, &record) {
                break;
            }
            if files::measure(&storage.folder()).await.is_ok_and(|used| used > limit) {
                stop(node, &uid, &record, why).await;
            }
        }
    }
    Ok(())
}
