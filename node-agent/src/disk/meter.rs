//! Holds a container to its sizes where its files are plain folders, by measuring those and stopping it.
//!
//! Beside such a folder NAME, the file `NAME.size` has the most that it may take.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearth_disk::Space;
use hearth_types::Quantity;

use super::{Storage, guard, with_leeway};
use crate::files::{self, Survives};
use crate::{Node, threads};

const INTERVAL: Duration = Duration::from_secs(2);
/// Between two rounds it rests this many times as long as the last one took.
const REST: u32 = 20;
/// Nothing is measured while the host's free space stays within this.
const NOTABLE_BYTES: u64 = 1 << 20;

fn limit_file(storage: &Storage) -> PathBuf {
    storage.folder().with_extension("size")
}

/// `None` for one that is a filesystem, or whose container an earlier release has started.
pub fn limit_of(storage: &Storage) -> Option<u64> {
    fs::read_to_string(limit_file(storage)).ok().filter(|_| !storage.has_limit())?.parse().ok()
}

/// Before a container gets the folder. One that was over its size before it was ever measured may stay so.
pub(super) async fn admit(storage: &Storage, size: u64) -> Result<()> {
    let used = files::measure(&storage.folder()).await?;
    let earlier = limit_of(storage);
    let limit = size.max(earlier.unwrap_or(with_leeway(used)));
    let [held, allowed] = [used, limit].map(|bytes| Quantity::from_bytes(bytes >> 20 << 20));
    ensure!(
        used <= limit,
        "it holds {held}, and may hold {allowed}; raise a Volume's size, or delete the Machine"
    );
    if earlier == Some(limit) {
        return Ok(());
    }
    let file = limit_file(storage);
    threads::blocking(move || files::replace(&file, limit.to_string().as_bytes(), 0o600, Survives::Kill))
        .await
}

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
        for (storage, why) in volumes.chain([(folder.storage(), "it has written more than its `disk`")]) {
            let Some(limit) = limit_of(&storage) else { continue };
            node.disks.may_have_folders.store(true, Relaxed);
            if !guard::can_stop(&folder, &record) {
                break;
            }
            if files::measure(&storage.folder()).await.is_ok_and(|used| used > limit) {
                guard::stop(node, &uid, &record, why).await;
            }
        }
    }
    Ok(())
}
