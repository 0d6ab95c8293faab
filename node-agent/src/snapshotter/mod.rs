//! Takes the Snapshots that are handed to this host, and tidies its cache of them.

mod capture;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use hearth_client::retry::Backoff;
use hearth_client::watch::{Change, changes};
use hearth_client::{ByteStream, write};
use hearth_sandbox::pipe;
use hearth_types::snapshot::Content;
use hearth_types::{Outcome, Reason, Snapshot, SnapshotStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::capture::{Captured, capture, machine_of};
use crate::chores::keep_current;
use crate::files::{self, Survives};
use crate::snapshot::table::{TABLE, Table};
use crate::snapshot::upload::{Uploaded, upload};
use crate::{Node, threads};

const SHOWN_PATH_CHARS: usize = 120;

/// Runs without end.
pub async fn supervise(node: Arc<Node>) {
    tokio::join!(take_ours(&node), tidy_cache(&node));
}

async fn take_ours(node: &Arc<Node>) {
    let ours = Config::default().fields(&format!("status.host={}", node.name));
    let mut changes = changes::<Snapshot>(Api::all(node.client.kube()), ours);
    let mut takers: HashMap<Option<String>, AbortOnDropHandle<()>> = HashMap::new();
    while let Some(change) = changes.next().await {
        for snapshot in keep_current(&mut takers, change) {
            if snapshot.needed_host().is_none() {
                takers.remove(&snapshot.uid());
            } else {
                takers
                    .entry(snapshot.uid())
                    .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(take(node.clone(), snapshot))));
            }
        }
    }
}

/// This host may have any Snapshot in its cache, and so follows the metadata of all.
async fn tidy_cache(node: &Node) {
    let api = || Api::<PartialObjectMeta<Snapshot>>::all(node.client.kube());
    let mut changes = changes::<PartialObjectMeta<Snapshot>>(Api::all(node.client.kube()), Config::default());
    while let Some(change) = changes.next().await {
        let tidy = async {
            let gone = match change {
                Change::Put(_) => HashSet::new(),
                Change::Gone(gone) => HashSet::from_iter(gone.uid()),
                Change::Reset(_) => {
                    // The cache first, and then a list of our own: what is there now is of a Snapshot that is older than the list.
                    let mut cached = node.snapshots.uids();
                    if !cached.is_empty() {
                        for uid in api().list(&Default::default()).await?.iter().filter_map(ResourceExt::uid)
                        {
                            cached.remove(&uid);
                        }
                    }
                    cached
                }
            };
            futures::future::try_join_all(gone.iter().map(|uid| node.snapshots.remove(uid))).await
        };
        if let Err(error) = tidy.await {
            tracing::warn!("the files of a deleted Snapshot stay for now: {error:#}");
        }
    }
}

/// One Snapshot on its way to the blob store. Its machine is copied only once, since a later try would show
/// a later moment.
struct Taker {
    node: Arc<Node>,
    api: Api<Snapshot>,
    /// With the status that it is to have so far.
    snapshot: Snapshot,
    archive: Option<File>,
    cancelled: CancellationToken,
}

/// Tries until the Snapshot is stored.
async fn take(node: Arc<Node>, snapshot: Snapshot) {
    let api = node.client.api(&snapshot.namespace().unwrap_or_default());
    let mut taker = Taker { node, api, snapshot, archive: None, cancelled: CancellationToken::new() };
    let _on_deletion = taker.cancelled.clone().drop_guard();
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
    while let Err(error) = taker.attempt().await {
        // Each try may freeze the machine, so one that cannot work is not repeated.
        let failure = final_failure(&error);
        let is_final = failure.is_some();
        let outcome = failure.unwrap_or_else(|| {
            Outcome::stalled(Reason::SaveFailed, format!("{error:#}; it is being tried again"))
        });
        let current = taker.api.get(&taker.snapshot.name_any()).await.ok();
        let mut is_reported = false;
        if let Some(current) =
            current.filter(|current| current.uid() == taker.snapshot.uid() && !current.is_stored())
        {
            is_reported =
                write::status(&taker.api, &current.metadata, &current.status_with(&outcome)).await.is_ok();
        }
        // Unreported, it would look like work in progress for ever.
        if is_final && is_reported {
            return;
        }
        backoff.wait().await;
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its host no longer has the files that it had saved")]
struct Uncached;

/// What to report of an error that trying again cannot mend.
fn final_failure(error: &anyhow::Error) -> Option<Outcome> {
    if error.is::<Uncached>() {
        return Some(Outcome::stalled(Reason::DataLost, format!("{error}; take another Snapshot")));
    }
    // The server checks a Snapshot's source against the Machine's Placement.
    if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403) {
        return Some(Outcome::stalled(
            Reason::MachineDeleted,
            "its Machine was deleted before it could be stored",
        ));
    }
    match error.downcast_ref::<io::Error>()?.kind() {
        ErrorKind::FileTooLarge => Some(Outcome::stalled(
            Reason::TooLarge,
            format!("{error:#}; remove files, and take another Snapshot"),
        )),
        ErrorKind::InvalidFilename => {
            let start: String = error.to_string().chars().take(SHOWN_PATH_CHARS).collect();
            let advice = "remove or move those folders, and take another Snapshot";
            Some(Outcome::stalled(
                Reason::PathTooLong,
                format!("a path is longer than 4,095 bytes; {advice} ({start}…)"),
            ))
        }
        _ => None,
    }
}

fn describe(status: &SnapshotStatus) -> String {
    let held = if status.holds.contains(&Content::Memory) {
        "it holds the machine's disk and its processes"
    } else {
        "it holds the machine's disk, and not its processes"
    };
    if status.omitted_volumes.is_empty() {
        return held.into();
    }
    format!("{held}; it has no data of its Volumes ({})", status.omitted_volumes.join(", "))
}

/// The Snapshots on the cache that the blob store has too, each with when it was last used.
pub async fn evictable(node: &Node) -> Result<Vec<(SystemTime, String)>> {
    // The cache first: a Snapshot that is put there is known by then to be this host's.
    let mut cached = node.snapshots.uids();
    if cached.is_empty() {
        return Ok(Vec::new());
    }
    // Those of other hosts came from the blob store.
    let ours = ListParams::default().fields(&format!("status.host={}", node.name));
    for snapshot in Api::<Snapshot>::all(node.client.kube()).list(&ours).await? {
        if !snapshot.is_stored() {
            cached.remove(&snapshot.uid().unwrap_or_default());
        }
    }
    let with_time =
        |uid: String| Some((node.snapshots.place_of(&uid).ok()?.0.metadata().ok()?.modified().ok()?, uid));
    Ok(cached.into_iter().filter_map(with_time).collect())
}

impl Taker {
    async fn attempt(&mut self) -> Result<()> {
        if self.snapshot.source().is_none() {
            // On a task of its own, so that deleting the Snapshot cannot leave the machine frozen.
            let captured =
                tokio::spawn(capture(self.node.clone(), self.snapshot.clone(), self.cancelled.clone()))
                    .await??;
            let Some(Captured { archive, platform, source, at }) = captured else { return Ok(()) };
            let status = self.snapshot.status.get_or_insert_default();
            status.holds =
                platform.is_some().then_some(Content::Memory).into_iter().chain([Content::Disk]).collect();
            status.platform = platform;
            status.source = Some(source);
            status.taken_at = Some(Time(at));
            self.archive = archive;
        }
        let (bytes, added_bytes) = match &self.archive {
            Some(file) => self.store_archive(file.try_clone()?).await?,
            None => self.store_generation().await?,
        };
        let held = describe(self.snapshot.status.get_or_insert_default());
        self.write(&SnapshotStatus {
            bytes: Some(bytes),
            added_bytes: Some(added_bytes),
            ..self.snapshot.status_with(&Outcome::ready(Reason::Ready, held))
        })
        .await
    }

    /// Of a container. Gives its size, and how much of that it has added.
    async fn store_archive(&self, mut file: File) -> Result<(u64, u64)> {
        let bytes = file.metadata()?.len();
        let data =
            pipe::produce(move |out| file.rewind().and_then(|()| pipe::copy(&mut file, out)).map(drop));
        self.put(data.boxed()).await?;
        Ok((bytes, bytes))
    }

    /// The same, of a microVM.
    async fn store_generation(&self) -> Result<(u64, u64)> {
        let node = &self.node;
        let place = node.snapshots.place_of(&self.snapshot.uid().unwrap_or_default())?;
        ensure!(place.0.try_exists()?, Uncached);
        let storing = Outcome::reconciling(
            Reason::Storing,
            "Machines can start from it on its host, while it goes to the blob store",
        );
        self.write(&self.snapshot.status_with(&storing)).await?;

        let machine = machine_of(&self.snapshot)?;
        let _alone = node.snapshots.storing.lock(machine.to_string()).await;
        let last_table = node.ledger.folder(&machine).snapshot_table();
        let path = last_table.clone();
        let earlier = threads::blocking(move || Table::decode(&fs::read(path)?)).await.unwrap_or_default();
        let namespace = self.snapshot.namespace().unwrap_or_default();
        let blobs = node.client.snapshot_blobs(&namespace, &self.snapshot.name_any());
        let Uploaded { root, table, bytes, added_bytes } = upload(&blobs, &place, earlier).await?;
        self.put(stream::iter([Ok(serde_json::to_vec(&root)?.into())]).boxed()).await?;
        for path in [last_table, place.file(TABLE)] {
            // Its machine may be gone. The table only spares later Snapshots some work.
            let _ = files::replace(&path, &table, 0o600, Survives::Kill);
        }
        Ok((bytes, added_bytes))
    }

    async fn put(&self, data: ByteStream) -> Result<()> {
        let namespace = self.snapshot.namespace().unwrap_or_default();
        let uid = self.snapshot.uid().unwrap_or_default();
        Ok(self.node.client.put_snapshot(&namespace, &self.snapshot.name_any(), &uid, data).await?)
    }

    async fn write(&self, status: &SnapshotStatus) -> Result<()> {
        let any_version = ObjectMeta { resource_version: None, ..self.snapshot.metadata.clone() };
        Ok(write::unless_gone(write::status(&self.api, &any_version, status).await)?)
    }
}
