//! Makes room on a host whose disk is filling up, by removing what can be fetched or made again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::disk::generation::Generation;
use crate::{Node, snapshotter, threads};

const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// When images, microVM templates and unpacked Snapshots are removed.
#[derive(Clone, Copy)]
pub struct Policy {
    /// Only while less of the disk than this is free.
    pub min_free_percent: u8,
    /// Only those that no machine has used for this long.
    pub unused_for: Duration,
}

enum Cached {
    Layer(String),
    Template(Generation),
    /// By its UID.
    Snapshot(String),
}

/// Runs without end.
pub async fn run(node: Arc<Node>, policy: Policy) {
    loop {
        tokio::time::sleep((policy.unused_for / 4).min(LONGEST_INTERVAL)).await;
        node.images.attempts.forget_old();
        if let Err(error) = make_room(&node, policy).await {
            tracing::warn!("unused images stay for now: {error:#}");
        }
    }
}

async fn make_room(node: &Node, policy: Policy) -> Result<()> {
    let layers = &node.images.layers;
    let is_pressed = || {
        let space = rustix::fs::statvfs(layers.root())?;
        anyhow::Ok(space.f_bavail * 100 < space.f_blocks * u64::from(policy.min_free_percent))
    };
    if !is_pressed()? {
        return Ok(());
    }
    // A machine's disk lies on its layers for as long as it is kept, whether or not it runs.
    let in_use: Result<HashSet<String>> = node.ledger.load_all().map(|records| {
        let mut in_use = HashSet::new();
        for (_, record) in records {
            let image = record.image.unwrap_or_default();
            in_use.extend(image.layers_for(record.ids.as_ref()));
            in_use.extend(image.layers);
        }
        in_use
    });
    let unused = layers
        .list()
        .into_iter()
        .filter(|(_, name)| in_use.as_ref().is_ok_and(|in_use| !in_use.contains(name)))
        .map(|(used, name)| (used, Cached::Layer(name)));
    let templates = node
        .microvms
        .unused_templates()
        .into_iter()
        .map(|(used, template)| (used, Cached::Template(template)));
    // Only the API server knows which are safe to remove. While it is away, the rest can still go.
    let snapshots = snapshotter::evictable(node).await.unwrap_or_default();
    let mut candidates: Vec<_> = unused
        .chain(templates)
        .chain(snapshots.into_iter().map(|(used, uid)| (used, Cached::Snapshot(uid))))
        .filter(|(used, _)| used.elapsed().is_ok_and(|age| age >= policy.unused_for))
        .collect();
    candidates.sort_by_key(|(used, _)| *used);
    for (used, cached) in candidates {
        match cached {
            _ if !is_pressed()? => break,
            Cached::Layer(name) => layers.evict(&name, used).await?,
            // A start that loses its template to this fails, and makes it again.
            Cached::Template(template) => threads::blocking(move || template.retire().map(drop)).await?,
            Cached::Snapshot(uid) => node.snapshots.remove(&uid).await?,
        }
    }
    // A record that cannot be read has kept every layer.
    in_use.map(drop)
}
