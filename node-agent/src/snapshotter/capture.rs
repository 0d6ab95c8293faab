//! Copies a machine as it is at one moment. It stands still meanwhile.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hearth_types::{MachineSpec, Placement, Snapshot};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;

use crate::Node;
use crate::runtime::{self, Capture};
use crate::uid::Uid;

pub struct Captured {
    /// A container's disk, ready for the blob store. A microVM is in the cache instead.
    pub archive: Option<File>,
    /// If it holds memory: where that was saved, which for a suspended machine may be long ago.
    pub platform: Option<String>,
    pub source: MachineSpec,
    pub at: Timestamp,
}

pub fn machine_of(snapshot: &Snapshot) -> Result<Uid> {
    let uid = snapshot.status.as_ref().and_then(|status| status.machine_uid.as_ref());
    uid.and_then(|uid| Uid::parse(uid)).context("it names no machine")
}

/// `None` if the machine is gone, which the Snapshot's controller reports.
pub async fn capture(
    node: Arc<Node>,
    snapshot: Snapshot,
    cancelled: CancellationToken,
) -> Result<Option<Captured>> {
    let uid = machine_of(&snapshot)?;
    let placements: Api<Placement> = node.client.api(&snapshot.namespace().unwrap_or_default());
    let placement = placements
        .get_opt(&snapshot.spec.machine)
        .await?
        .filter(|placement| placement.spec.machine_uid == uid.to_string());
    let Some(placement) = placement else { return Ok(None) };
    let handle = node.handles.wait_for(&uid).await.context("this host has not taken up its machine yet")?;

    let _turn = handle.turn.lock().await;
    let record = node.ledger.load(&uid)?;
    let spec = placement.spec.machine;
    let runtime = runtime::of(node.clone(), spec.isolation.unwrap_or_default(), uid, handle.clone());
    let at = Timestamp::now();
    let mut capture = None;
    if record.image.is_some() {
        capture =
            runtime.capture(&record, &spec, &snapshot.uid().unwrap_or_default(), cancelled.clone()).await?;
    }
    let Some((Capture { archive, platform }, image)) = capture.zip(record.image) else {
        ensure!(
            placement.metadata.deletion_timestamp.is_some(),
            "its machine has never started, and has no disk"
        );
        return Ok(None);
    };
    if cancelled.is_cancelled() {
        return Ok(None);
    }
    let image = image.pinned.or(spec.image.clone());
    let source = MachineSpec {
        image,
        state: None,
        boot_from_disk: false,
        lifetime: Default::default(),
        expose: None,
        volumes: Vec::new(),
        ..spec
    };
    Ok(Some(Captured { archive, platform, source, at }))
}
