//! Takes the Snapshots that are handed to this host, and starts machines' disks from Snapshots.

mod pack;

use std::collections::HashMap;
use std::fs::File;
use std::io::Seek;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use hearth_client::retry::Backoff;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_sandbox::pipe;
use hearth_types::placement::Origin;
use hearth_types::snapshot::Content;
use hearth_types::{MachineSpec, Outcome, Placement, Snapshot, SnapshotStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::image::unpack::{self, Dialect};
use crate::ledger::{Folder, Uid};
use crate::{Node, files};

/// Runs without end.
pub async fn supervise(node: Arc<Node>) {
    let ours = Config::default().fields(&format!("status.host={}", node.name));
    let mut changes = changes::<Snapshot>(Api::all(node.client.kube()), ours);
    let mut takers: HashMap<Option<String>, AbortOnDropHandle<()>> = HashMap::new();
    while let Some(change) = changes.next().await {
        let current = match change {
            Change::Reset(all) => {
                takers.retain(|uid, _| all.iter().any(|snapshot| snapshot.uid() == *uid));
                all
            }
            Change::Put(snapshot) => vec![snapshot],
            Change::Gone(snapshot) => {
                takers.remove(&snapshot.uid());
                continue;
            }
        };
        for snapshot in current {
            if snapshot.source().is_some() {
                takers.remove(&snapshot.uid());
            } else {
                takers
                    .entry(snapshot.uid())
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(take(node.clone(), snapshot))));
            }
        }
    }
}

/// A disk as it was at one moment.
struct Packed {
    file: File,
    source: MachineSpec,
    at: Timestamp,
}

/// Tries until the Snapshot is stored. The disk is packed only once, since a later try would show a later moment.
async fn take(node: Arc<Node>, snapshot: Snapshot) {
    let api: Api<Snapshot> = node.client.api(&snapshot.namespace().unwrap_or_default());
    let any_version = ObjectMeta { resource_version: None, ..snapshot.metadata.clone() };
    let (mut backoff, mut packed) = (Backoff::new(Duration::from_secs(1), Duration::from_secs(300)), None);
    let cancelled = CancellationToken::new();
    let _on_deletion = cancelled.clone().drop_guard();
    loop {
        let attempt = async {
            if packed.is_none() {
                // On a task of its own, so that deleting the Snapshot cannot leave the machine frozen.
                packed = tokio::spawn(pack_disk(node.clone(), snapshot.clone(), cancelled.clone())).await??;
            }
            let Some(packed) = &packed else { return Ok(()) };
            let status = store(&node, &snapshot, packed).await?;
            anyhow::Ok(write::unless_gone(write::status(&api, &any_version, &status).await)?)
        };
        let Err(error) = attempt.await else { return };
        // Each try freezes the machine, so one that cannot work is not repeated.
        let is_final = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::FileTooLarge);
        let outcome = match is_final {
            true => {
                Outcome::stalled("TooLarge", format!("{error:#}; remove files, and take another Snapshot"))
            }
            false => Outcome::stalled("SaveFailed", format!("{error:#}; it is being tried again")),
        };
        let current = api
            .get(&snapshot.name_any())
            .await
            .ok()
            .filter(|current| current.uid() == snapshot.uid() && current.source().is_none());
        if let Some(current) = current {
            let _ = write::status(&api, &current.metadata, &current.status_with(&outcome)).await;
        }
        if is_final {
            return;
        }
        backoff.wait().await;
    }
}

/// `None` if the machine is gone, which the Snapshot's controller reports.
async fn pack_disk(
    node: Arc<Node>,
    snapshot: Snapshot,
    cancelled: CancellationToken,
) -> Result<Option<Packed>> {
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
    let (record, disk, file) =
        (node.ledger.load(&uid)?, node.ledger.folder(&uid).disk(), node.images.scratch_file()?);
    let Some(image) = record.image.filter(|_| disk.exists()) else {
        ensure!(
            placement.metadata.deletion_timestamp.is_some(),
            "its machine has never started, and has no disk"
        );
        return Ok(None);
    };
    let was_frozen = record.cgroup.as_ref().is_some_and(|cgroup| cgroup.is_frozen());
    let running = record.cgroup.filter(|_| !was_frozen);
    let packing = async {
        if let Some(cgroup) = &running {
            cgroup.freeze().await.context("cannot freeze its machine")?;
        }
        let at = Timestamp::now();
        anyhow::Ok((files::on_own_thread(move || pack::pack(&disk, file, &cancelled)).await?, at))
    };
    let packed = packing.await;
    running.map_or(Ok(()), |cgroup| cgroup.thaw())?;
    let (file, at) = packed?;
    let spec = placement.spec.machine;
    let image = image.pinned.or(spec.image.clone());
    Ok(Some(Packed {
        file,
        at,
        source: MachineSpec { image, state: None, lifetime: Default::default(), expose: None, ..spec },
    }))
}

async fn store(
    node: &Node,
    snapshot: &Snapshot,
    Packed { file, source, at }: &Packed,
) -> Result<SnapshotStatus> {
    let (bytes, mut file) = (file.metadata()?.len(), file.try_clone()?);
    let data = pipe::produce(move |out| file.rewind().and_then(|()| pipe::copy(&mut file, out)).map(drop));
    let (namespace, uid) = (snapshot.namespace().unwrap_or_default(), snapshot.uid().unwrap_or_default());
    node.client.put_snapshot(&namespace, &snapshot.name_any(), &uid, data.boxed()).await?;
    let status =
        snapshot.status_with(&Outcome::ready("Ready", "it holds the machine's disk, and not its processes"));
    Ok(SnapshotStatus {
        holds: vec![Content::Disk],
        bytes: Some(bytes),
        taken_at: Some(Time(*at)),
        source: Some(source.clone()),
        ..status
    })
}

/// `None` if the Snapshot has been deleted.
pub async fn download(node: &Node, namespace: &str, origin: &Origin) -> Result<Option<File>> {
    let data = match node.client.get_snapshot(namespace, &origin.name, &origin.uid).await {
        Err(error) if error.code() == "not_found" => return Ok(None),
        data => data?,
    };
    let mut file = node.images.scratch_file()?;
    Ok(Some(
        pipe::consume(data, move |from| {
            pipe::copy(from, &mut file).and_then(|_| file.rewind()).map(|()| file)
        })
        .await?,
    ))
}

/// Makes a machine's disk from a Snapshot's data. It is on disk when this returns.
pub async fn restore(folder: &Folder, data: File) -> Result<()> {
    let disk = folder.disk();
    files::remove_tree(&disk).await?;
    files::on_own_thread(move || {
        files::private_folder(&disk)?;
        files::confine_thread(&disk)?;
        unpack::apply(&mut zstd::Decoder::new(data)?, Dialect::Disk)?;
        Ok(rustix::fs::syncfs(File::open("/")?)?)
    })
    .await
}
