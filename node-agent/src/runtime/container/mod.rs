//! Runs a machine as a container, with the guest daemon as its PID 1.
//!
//! A container's mounts exist only in its own mount namespace, and go with its last process. So its cgroup
//! is all that has to be found and removed. A suspended one is frozen.

mod archive;
pub mod identity;
mod launcher;
mod ranges;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::FutureExt;
use hearth_guest::container::Volume;
use hearth_guest::own_view::Size;
use hearth_guest::protocol::{Bootstrap, Cause, MainStatus};
use hearth_types::machine::{Isolation, Mount};
use hearth_types::placement::Origin;
use hearth_types::{MachineSpec, Outcome, Reason};
use tokio_util::sync::CancellationToken;

pub use self::launcher::{Containers, Launch, Options, ROOT_UPPER, Users, halt, probe};
use super::{Capture, Found, Memory, News, NotSuspended, Runtime, SlowWork, Start, Suspend, Suspended, Work};
use crate::cgroup::Cgroup;
use crate::disk::{Opened, Storage, meter};
use crate::folder::Folder;
use crate::guest::Guest;
use crate::ledger::{Life, Record};
use crate::uid::Uid;
use crate::{Node, snapshot};

pub struct Container {
    node: Arc<Node>,
    uid: Uid,
    folder: Folder,
}

/// Its disk, or one of its Volumes.
struct Mounted {
    storage: Storage,
    size: u64,
    /// What a message calls it.
    name: String,
}

impl Container {
    pub fn new(node: Arc<Node>, uid: Uid) -> Self {
        Self { folder: node.ledger.folder(&uid), node, uid }
    }

    fn volumes(&self, record: &Record, start: &Start<'_>) -> Vec<Mounted> {
        let mounts = &start.placement.spec.machine.volumes;
        let mut volumes = Vec::new();
        for ((uid, size), mount) in record.volumes.iter().zip(&start.volume_sizes).zip(mounts) {
            let name = format!("the Volume {}", mount.name);
            volumes.push(Mounted { storage: self.node.volumes.storage(uid), size: *size, name });
        }
        volumes
    }

    /// Those that are still plain folders, on a host that can hold them to their size.
    fn to_be_limited(&self, record: &Record, start: &Start<'_>) -> Vec<Mounted> {
        let size = start.placement.spec.machine.resources.disk().bytes();
        let mut all = vec![Mounted { storage: self.folder.storage(), size, name: "its disk".into() }];
        all.extend(self.volumes(record, start));
        all.retain(|mounted| self.node.disks.can_limit(&mounted.storage));
        all
    }
}

#[async_trait]
impl Runtime for Container {
    async fn observe(&self, record: &Record, _spec: &MachineSpec) -> Result<Found> {
        let guest = self.guest(record);
        if guest.is_up().await? {
            if record.suspension.is_some() {
                return Ok(Found::Running);
            }
            // An agent may have been killed while it had the machine frozen for a Snapshot.
            self.resume(record).await?;
            match guest.health().await {
                Ok(health) if health.bootstrapped => return Ok(Found::Running),
                Ok(_) => return Ok(Found::Blank),
                Err(error) if guest.is_up().await? => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Found::Down(last_result(&self.folder, record)))
    }

    fn has_lost_disk(&self, record: &Record) -> bool {
        let has_had_one = record.is_restored || !record.has_never_run();
        let has_no_folder = matches!(self.folder.disk().join(ROOT_UPPER).try_exists(), Ok(false));
        has_had_one && has_no_folder && !self.folder.storage().has_limit()
    }

    fn unenforced(&self, record: &Record) -> Vec<&'static str> {
        let mut unenforced = self.node.cgroups.unenforced(Isolation::Container).to_vec();
        if record.life != Life::Started {
            return unenforced;
        }
        let volumes = record.volumes.iter().map(|volume| self.node.volumes.storage(volume));
        let is_unlimited = |storage: Storage| !storage.has_limit() && meter::limit_of(&storage).is_none();
        if volumes.chain([self.folder.storage()]).any(is_unlimited) {
            unenforced.push("disk");
        }
        if record.ids.is_none() {
            unenforced.push("userNamespace");
        }
        unenforced
    }

    fn guest(&self, record: &Record) -> Guest {
        Guest::new(self.folder.clone(), &record.token)
    }

    async fn fetch_snapshot(
        &self,
        namespace: &str,
        origin: &Origin,
        spec: &MachineSpec,
    ) -> Result<Option<Work>> {
        let Some(data) = snapshot::download(&self.node, namespace, origin).await? else { return Ok(None) };
        let node = self.node.clone();
        let folder = self.folder.clone();
        let size = spec.resources.disk().bytes();
        Ok(Some(async move { archive::restore(&node, &folder, size, data).await }.boxed()))
    }

    async fn provide_volume(&self, volume: &Uid, bytes: u64, must_exist: bool) -> Result<bool> {
        let volumes = &self.node.volumes;
        if !volumes.path(volume, Isolation::Container).exists() {
            if must_exist {
                return Ok(false);
            }
            volumes.make(volume, Isolation::Container, bytes, self.node.disks.has_limits).await?;
        }
        Ok(true)
    }

    async fn reserve(&self, record: &mut Record, start: &Start<'_>) -> Result<()> {
        let spec = &start.placement.spec.machine;
        record.ids = identity::choose(&self.node, &self.uid, record, spec, record.image()?).await?;
        record.cgroup = Some(self.node.cgroups.of(&self.uid.to_string(), &self.folder));
        Ok(())
    }

    fn slow_work(&self, record: &Record, start: &Start<'_>) -> Result<Option<SlowWork>> {
        Ok(self.to_be_limited(record, start).first().map(|first| SlowWork {
            doing: format!("moving {} to a filesystem of its own", first.name),
            may_be_cancelled: false,
        }))
    }

    /// A folder that cannot be moved serves as it is until the next start.
    async fn prepare(&self, record: &Record, start: &Start<'_>) -> Result<Vec<Outcome>> {
        let mut warnings = Vec::new();
        for Mounted { storage, size, name } in self.to_be_limited(record, start) {
            if let Err(error) = self.node.disks.limit(&storage, size).await {
                let message = format!(
                    "{name} could not be moved to a filesystem of its own, so the Machine is stopped if it writes too much: {error:#}"
                );
                warnings.push(Outcome::stalled(Reason::NotMoved, message));
            }
        }
        Ok(warnings)
    }

    async fn create(&self, record: &Record, start: &Start<'_>, bootstrap: Option<Bootstrap>) -> Result<Work> {
        let node = self.node.clone();
        let spec = &start.placement.spec.machine;
        let bootstrap = bootstrap.context("a container has no memory to go on from")?;
        let image = record.image()?;
        let mut volumes = Vec::new();
        for Mounted { storage, size, .. } in self.volumes(record, start) {
            volumes.push(node.disks.open_for_use(&storage, size).await.context("cannot open its Volume")?);
        }
        let storage = self.folder.storage();
        let disk_size = spec.resources.disk().bytes();
        let (disk, namespace) =
            tokio::join!(node.disks.open_for_use(&storage, disk_size), node.network.namespaces.take());
        let disk = disk.context("cannot open its disk")?;
        let namespace = namespace?;
        identity::shift_files(&node, storage, record, image).await?;

        let mounted = |(mount, opened): (&Mount, &Opened)| Volume {
            path: mount.path.clone(),
            source: opened.source(),
            is_read_only: mount.read_only,
        };
        let launch = Launch {
            uid: &self.uid,
            hostname: &record.name,
            folder: &self.folder,
            limits: (&spec.resources).into(),
            network: namespace.path(),
            image,
            cgroup: record.cgroup.as_ref().context("it has no cgroup")?,
            ids: record.ids.as_ref(),
            disk: disk.source(),
            volumes: spec.volumes.iter().zip(&volumes).map(mounted).collect(),
            size: spec.sandbox.then(|| Size {
                memory_bytes: spec.resources.memory().bytes(),
                cores: spec.resources.cpu_limit.is_some().then(|| spec.resources.vcpus() as usize),
            }),
            memory_folders: spec.memory_folders(),
            memory_files: spec.memory_files(),
            sharing: None,
        };
        let (launched, connected) = tokio::join!(
            node.containers.launch(&launch),
            node.network.connect(&self.uid, record.slot()?, &record.policy, &namespace)
        );
        launched.context("cannot start its container")?;
        connected.context("cannot connect it to the network")?;

        let guest = self.guest(record);
        let folder = self.folder.clone();
        Ok(Box::pin(async move {
            let bootstrapped = guest.bootstrap(&bootstrap).await;
            node.disks.restock(disk_size);
            // The daemon has its own hold on these by now.
            drop((disk, volumes, namespace));
            bootstrapped.with_context(|| format!("cannot bootstrap it{}", launcher::last_words(&folder)))
        }))
    }

    async fn news(&self, record: &Record, version: u64) -> Result<News> {
        let guest = self.guest(record);
        match guest.main_after(version).await {
            Ok(status) => Ok(News::Status(status)),
            Err(error) if guest.is_up().await? => Err(error),
            Err(_) => Ok(News::Down),
        }
    }

    async fn suspend(&self, record: &Record, _request: Suspend<'_>) -> Result<Suspended, NotSuspended> {
        if record.life != Life::Started {
            return Ok(Suspended { memory: Memory::Nothing, frees_room: false });
        }
        if let Some(cgroup) = &record.cgroup
            && let Err(error) = cgroup.freeze().await
        {
            return Err(NotSuspended::Refused(Reason::SuspendFailed, error.context("cannot freeze it")));
        }
        Ok(Suspended { memory: Memory::Resident, frees_room: false })
    }

    async fn resume(&self, record: &Record) -> Result<()> {
        match &record.cgroup {
            Some(cgroup) => cgroup.thaw().context("cannot thaw it"),
            None => Ok(()),
        }
    }

    async fn pack_layer(&self, record: &Record, only: Option<&'static str>) -> Result<File> {
        archive::layer(&self.node, self.folder.clone(), record.clone(), only).await
    }

    async fn capture(
        &self,
        record: &Record,
        _spec: &MachineSpec,
        _snapshot: &str,
        cancelled: CancellationToken,
    ) -> Result<Option<Capture>> {
        if !self.folder.storage().exists() {
            return Ok(None);
        }
        let archive = archive::snapshot(&self.node, self.folder.clone(), record.clone(), cancelled).await?;
        Ok(Some(Capture { archive: Some(archive), platform: None }))
    }

    async fn stop(&self, record: &Record, linger: Duration, keeps_files: bool) -> Result<()> {
        super::halt(&self.node.network.links, &self.uid, &self.folder, record, linger, keeps_files).await?;
        Ok(())
    }

    fn release(&self) {
        self.node.containers.ranges.free(&self.uid);
    }
}

/// What is known of the command of a container whose daemon has ended.
pub fn last_result(folder: &Folder, record: &Record) -> Option<MainStatus> {
    // The daemon is killed last, but it is killed when what fills the memory is not a process.
    let was_starved = || record.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory);
    let starved = || MainStatus { last_exit: Some(super::killed(Cause::OutOfMemory)), ..Default::default() };
    super::last_status(folder).or_else(|| was_starved().then(starved))
}
