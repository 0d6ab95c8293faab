//! Copies a machine as it is at one moment. It stands still meanwhile.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hearth_types::{MachineSpec, Placement, Snapshot};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;

use super::pack;
use crate::guest::Guest;
use crate::ledger::{Folder, Life, Record, Uid};
use crate::machine::Presence;
use crate::microvm::generation::DISK;
use crate::microvm::{Generation, Vm, sparse};
use crate::{Node, files, threads};

pub struct Captured {
    /// A container's disk, ready for the blob store. A microVM is on the shelf instead.
    pub archive: Option<File>,
    /// If it holds memory: where that was saved, which for a suspended machine may be long ago.
    pub platform: Option<String>,
    pub source: MachineSpec,
    pub at: Timestamp,
}

/// `None` if the machine is gone, which the Snapshot's controller reports.
pub async fn capture(
    node: Arc<Node>,
    snapshot: Snapshot,
    cancelled: CancellationToken,
) -> Result<Option<Captured>> {
    let uid = snapshot
        .status
        .as_ref()
        .and_then(|status| Uid::parse(status.machine_uid.as_ref()?))
        .context("it names no machine")?;
    let placements: Api<Placement> = node.client.api(&snapshot.namespace().unwrap_or_default());
    let placement = placements
        .get_opt(&snapshot.spec.machine)
        .await?
        .filter(|placement| placement.spec.machine_uid == uid.to_string());
    let Some(placement) = placement else { return Ok(None) };
    let presence =
        node.presences.wait_for(&uid).await.context("this host has not taken up its machine yet")?;

    let _turn = presence.turn.lock().await;
    let (record, folder, spec) = (node.ledger.load(&uid)?, node.ledger.folder(&uid), placement.spec.machine);
    let has_disk = if spec.is_microvm() {
        record.is_restored && folder.vm_disk().exists()
    } else {
        folder.storage().exists()
    };
    let Some(image) = record.image.clone().filter(|_| has_disk) else {
        ensure!(
            placement.metadata.deletion_timestamp.is_some(),
            "its machine has never started, and has no disk"
        );
        return Ok(None);
    };
    let at = Timestamp::now();
    let (archive, platform) = if spec.is_microvm() {
        let place = node.snapshots.place_of(&snapshot.uid().unwrap_or_default())?;
        // From an attempt that no status tells of.
        files::remove_tree(&place.0).await?;
        microvm(&node, &presence, folder, &record, &spec, place.clone()).await?;
        if cancelled.is_cancelled() {
            return files::remove_tree(&place.0).await.map(|()| None);
        }
        (None, place.manifest()?.map(|manifest| manifest.platform))
    } else {
        (Some(container(&node, folder, record, cancelled).await?), None)
    };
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

async fn container(
    node: &Node,
    folder: Folder,
    record: Record,
    cancelled: CancellationToken,
) -> Result<File> {
    let (file, running) = (node.images.scratch_file()?, record.cgroup.filter(|cgroup| !cgroup.is_frozen()));
    let packing = async {
        if let Some(cgroup) = &running {
            cgroup.freeze().await.context("cannot freeze its machine")?;
        }
        threads::on_own_thread(move || {
            let disk = folder.storage().open()?;
            pack::compress(file, &cancelled, |out| pack::disk(&disk.files(), record.ids, out))
        })
        .await
    };
    let packed = packing.await;
    running.map_or(Ok(()), |cgroup| cgroup.thaw())?;
    packed
}

async fn microvm(
    node: &Node,
    presence: &Presence,
    folder: Folder,
    record: &Record,
    spec: &MachineSpec,
    place: Generation,
) -> Result<()> {
    let guest = Guest::new(folder.clone(), &record.token).within(node.microvms.deadline());
    let saved = folder.saved().manifest()?.map(|_| folder.saved());
    let is_running = saved.is_none() && record.life == Life::Started && guest.is_up().await?;
    // Its memory is only right together with its Volumes, and a Snapshot has none.
    let can_keep = |_: &Generation| spec.volumes.is_empty();
    let Some(vm) = Vm::of(&folder, record).filter(|_| is_running) else {
        return shelve(place, saved.filter(can_keep), move |to| sparse::copy(&folder.vm_disk(), to)).await;
    };
    let _room = presence.unless_removed(node.microvms.room.reserve(&folder, &spec.resources, true)).await?;
    let saving = async {
        let next = presence.unless_removed(vm.save(Some(&guest))).await?;
        let copy = next.file(DISK);
        threads::blocking(move || Ok(sparse::copy(&folder.vm_disk(), &copy)?)).await.map(|()| next)
    };
    let next = saving.await;
    // The wait for the host's disk need not keep the guest waiting too.
    let shelving = async {
        let next = next?;
        shelve(place, Some(next.clone()).filter(can_keep), move |to| {
            sparse::link_or_copy(&next.file(DISK), to)
        })
        .await
    };
    let (shelved, _) = tokio::join!(shelving, presence.unless_removed(vm.go_on(&guest)));
    shelved.and(vm.drop_save().await)
}

async fn shelve(
    place: Generation,
    memory: Option<Generation>,
    put_disk: impl FnOnce(&std::path::Path) -> std::io::Result<()> + Send + 'static,
) -> Result<()> {
    threads::blocking(move || {
        place.create(|to| {
            Ok(memory
                .map_or(Ok(()), |memory| memory.share_with(to))
                .and_then(|()| put_disk(&to.join(DISK)))?)
        })
    })
    .await
}
