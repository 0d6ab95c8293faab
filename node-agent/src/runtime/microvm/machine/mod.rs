//! Starts and finds one microVM.
//!
//! Its folder says which state it is in. Suspending commits by making `saved`, and resuming by taking that away
//! before the guest may run. So after a crash, a VMM beside `saved` is ended, and one without is let go on.

mod suspending;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use futures::{FutureExt, TryStreamExt};
use hearth_guest::protocol::{self, Bootstrap};
use hearth_sandbox::pipe;
use hearth_types::machine::{Isolation, Resources};
use hearth_types::placement::Origin;
use hearth_types::{MachineSpec, Outcome, Reason, platform};
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::template::Recipe;
use super::toolkit::Toolkit;
use super::vm::{Restore, Vm};
use super::{capture, disk, served};
use crate::disk::generation::{DISK, Generation, MEMORY};
use crate::folder::Folder;
use crate::guest::{self, Guest};
use crate::handle::MachineHandle;
use crate::ledger::Record;
use crate::network::{Namespace, link_name};
use crate::runner::Runner;
use crate::runtime::{
    self, Capture, Found, GuestFailure, News, NotSuspended, Runtime, SavedMemory, SlowWork, Start, Suspend,
    Suspended, Unrestorable, Work,
};
use crate::snapshot::arrival::Arrival;
use crate::snapshot::{self, pack};
use crate::uid::Uid;
use crate::{Node, files, threads};

pub struct MicroVm {
    node: Arc<Node>,
    uid: Uid,
    folder: Folder,
    handle: Arc<MachineHandle>,
    /// What [`Runtime::check_host`] found last.
    toolkit: Mutex<Option<Arc<Toolkit>>>,
    /// Its guest is known to be neither paused nor frozen.
    is_awake: Arc<AtomicBool>,
}

fn unrestorable(why: impl Into<String>) -> anyhow::Error {
    Unrestorable { why: why.into(), is_final: true }.into()
}

impl MicroVm {
    pub fn new(node: Arc<Node>, uid: Uid, handle: Arc<MachineHandle>) -> Self {
        let folder = node.ledger.folder(&uid);
        Self { node, uid, folder, handle, toolkit: Mutex::default(), is_awake: Arc::default() }
    }

    fn toolkit(&self) -> Result<Arc<Toolkit>> {
        self.toolkit.lock().clone().context("its host has no VMM")
    }

    /// The VMM that a start has reserved.
    fn reserved(&self, record: &Record) -> Result<Vm> {
        let mut vm = Vm::of(&self.folder, record).context("it has no VMM")?;
        for volume in &record.volumes {
            vm.volumes.push(self.node.volumes.path(volume, Isolation::MicroVM));
        }
        Ok(vm)
    }

    fn template(&self, record: &Record, resources: &Resources) -> Result<Generation> {
        let volume_sizes = self.reserved(record)?.volume_sizes()?;
        Ok(self.toolkit()?.template(&record.namespace, record.image()?, resources, &volume_sizes))
    }

    /// Has the VMM load `source`, with a blank disk if the machine has none yet. Gives the VMM's network namespace.
    async fn load(
        &self,
        record: &Record,
        vm: &Vm,
        resources: &Resources,
        source: &Generation,
    ) -> Result<Namespace> {
        let toolkit = self.toolkit()?;
        let arrival = self.node.arrivals.of(&source.file(MEMORY));
        if let Some(arrival) = &arrival {
            arrival.require_intact()?;
        }
        let folder = self.folder.clone();
        let blank = (!record.is_restored).then(|| source.file(DISK));
        let size = source.file(DISK).metadata().map_or(0, |disk| disk.len());
        let make_disk = threads::blocking(move || {
            files::private_folder(&folder.state())?;
            match blank {
                Some(blank) => disk::replace(&folder, &blank),
                None => disk::ensure_usable(&folder).and_then(|()| disk::grow(&folder, size)),
            }
        });
        let (namespace, ()) = tokio::try_join!(self.node.network.namespaces.take(), make_disk)?;
        let folder = self.folder.clone();
        let arrival = arrival.map(|arrival| arrival.folder.0.clone());
        let restore = Restore { saved: source.clone(), arrival, tap: link_name(&self.uid) };
        let (restored, synced, admitted) = tokio::join!(
            self.handle.unless_removed(vm.restore(&toolkit, resources, restore, &namespace)),
            threads::blocking(move || disk::sync(&folder)),
            // The kernel can take long over this, so it is not left until the VMM has loaded.
            self.node.network.admit(record.slot()?, &record.policy)
        );
        restored.and(synced).and(admitted)?;
        Ok(namespace)
    }

    /// Of the memory that it runs on or is to start from, if some of that is still on its way.
    fn arrival(&self, record: &Record) -> Option<Arc<Arrival>> {
        let of_guest = || self.node.arrivals.of(&Vm::of(&self.folder, record)?.baseline());
        self.node.arrivals.of(&self.folder.saved().file(MEMORY)).or_else(of_guest)
    }

    /// A guest has no time server, and its clock drifts. Runs without end.
    async fn keep_clock_right(&self, guest: &Guest) -> Infallible {
        loop {
            tokio::time::sleep(self.node.microvms.deadline()).await;
            // Setting it also thaws the guest, which a Snapshot may have frozen.
            let _turn = self.handle.turn.lock().await;
            let _ = guest.renew(None).await;
        }
    }
}

#[async_trait]
impl Runtime for MicroVm {
    async fn observe(&self, record: &Record, spec: &MachineSpec) -> Result<Found> {
        if self.has_saved_memory() {
            return Ok(Found::Saved);
        }
        let Some(vm) = Vm::of(&self.folder, record) else { return Ok(Found::Down(None)) };
        let guest = self.guest(record);
        if !guest.is_up().await? {
            let last = runtime::last_status(&self.folder);
            return Ok(Found::Down(last.or_else(|| vm.ending().map(GuestFailure::into_status))));
        }
        if self.is_awake.load(Ordering::Relaxed) {
            return Ok(Found::Running);
        }
        let Err(error) = self.handle.unless_removed(vm.go_on(&guest)).await else {
            // An earlier agent may not have got to these.
            vm.cgroup.limit_cpu((&spec.resources).into())?;
            vm.drop_save().await?;
            self.is_awake.store(true, Ordering::Relaxed);
            return Ok(Found::Running);
        };
        match guest::refusal(&error) {
            Some(StatusCode::SERVICE_UNAVAILABLE) => Ok(Found::Blank),
            // A fork that still has its parent's token was never thawed.
            Some(StatusCode::UNAUTHORIZED) if record.is_new_fork => Ok(Found::UnstartedFork),
            _ if guest::is_silence(&error)
                && self.arrival(record).is_some_and(|arrival| arrival.is_under_way()) =>
            {
                Err(anyhow!("it is waiting for the memory of its Snapshot"))
            }
            _ if guest::is_silence(&error) || !guest.is_up().await? => {
                Ok(Found::Down(Some(vm.failure(&error).await.into_status())))
            }
            _ => Err(error),
        }
    }

    fn has_lost_disk(&self, record: &Record) -> bool {
        record.is_restored && matches!(self.folder.vm_disk().try_exists(), Ok(false))
    }

    fn unenforced(&self, _record: &Record) -> Vec<&'static str> {
        self.node.cgroups.unenforced(Isolation::MicroVM).to_vec()
    }

    fn guest(&self, record: &Record) -> Guest {
        Guest::new(self.folder.clone(), &record.token).within(self.node.microvms.deadline())
    }

    async fn check_host(&self) -> Result<(), Outcome> {
        let toolkit = self.node.microvms.toolkit().await.map_err(|why| {
            Outcome::stalled(
                Reason::NoVmm,
                format!("its host no longer runs microVMs: {why}; see `hearth doctor`"),
            )
        })?;
        *self.toolkit.lock() = Some(toolkit);
        Ok(())
    }

    async fn fetch_snapshot(
        &self,
        namespace: &str,
        origin: &Origin,
        _spec: &MachineSpec,
    ) -> Result<Option<Work>> {
        let Some(cached) = snapshot::cached(&self.node, namespace, origin).await? else { return Ok(None) };
        if let Some(arrival) = self.node.arrivals.of(&cached.file(MEMORY)) {
            // On another filesystem, the machine gets a copy.
            let machines = self.folder.0.parent().unwrap_or(&self.folder.0);
            if !served::can_serve(&cached.0, machines)? {
                arrival.wait(self.node.microvms.deadline()).await?;
            }
        }
        Ok(Some(disk::inherit(self.folder.clone(), cached).boxed()))
    }

    fn has_saved_memory(&self) -> bool {
        self.folder.saved().exists()
    }

    fn saved_memory(&self) -> Result<Option<SavedMemory>> {
        let is_damage = |error: &io::Error| error.raw_os_error().is_none();
        let saved = match self.folder.saved().manifest() {
            Ok(Some(saved)) => saved,
            Ok(None) if self.has_saved_memory() => {
                return Err(unrestorable("what was saved has no manifest"));
            }
            Ok(None) => return Ok(None),
            Err(error) if error.downcast_ref().is_some_and(is_damage) => {
                return Err(unrestorable(format!("{error:#}")));
            }
            Err(error) => return Err(error),
        };
        let ours = &self.toolkit()?.platform;
        if !platform::can_restore(ours, &saved.platform) {
            return Err(unrestorable(format!("it was saved by {}, and its host has {ours}", saved.platform)));
        }
        Ok(Some(SavedMemory { token: saved.token }))
    }

    fn discard_memory(&self) -> Result<()> {
        self.folder.saved().retire()?;
        Ok(())
    }

    async fn provide_volume(&self, volume: &Uid, bytes: u64, must_exist: bool) -> Result<bool> {
        let volumes = &self.node.volumes;
        if !volumes.path(volume, Isolation::MicroVM).exists() {
            if must_exist {
                return Ok(false);
            }
            volumes.make(volume, Isolation::MicroVM, bytes, false).await?;
        }
        volumes.grow(volume, bytes)?;
        volumes.note_writer(volume, &self.uid).await?;
        Ok(true)
    }

    async fn reserve(&self, record: &mut Record, _start: &Start<'_>) -> Result<()> {
        // Saved memory has the Volumes' filesystems cached, and would ruin one that another machine has had since.
        if record.volumes.iter().any(|volume| !self.node.volumes.was_last_written_by(volume, &self.uid)) {
            return Err(unrestorable("another Machine has had its Volume since"));
        }
        record.cgroup = Some(self.node.cgroups.of(&self.uid.to_string(), &self.folder));
        record.vm = Some(Runner::new(&*self.toolkit()?, record.slot));
        Ok(())
    }

    fn slow_work(&self, record: &Record, start: &Start<'_>) -> Result<Option<SlowWork>> {
        if start.memory.is_some() || self.template(record, &start.placement.spec.machine.resources)?.exists()
        {
            return Ok(None);
        }
        Ok(Some(SlowWork {
            doing: "booting the first guest of this image and size".into(),
            may_be_cancelled: true,
        }))
    }

    async fn prepare(&self, record: &Record, start: &Start<'_>) -> Result<Vec<Outcome>> {
        if start.memory.is_none() {
            let toolkit = self.toolkit()?;
            let resources = &start.placement.spec.machine.resources;
            let recipe = Recipe {
                toolkit: &toolkit,
                images: &self.node.images,
                image: record.image()?,
                resources,
                deadline: self.node.microvms.deadline(),
            };
            let template = self.template(record, resources)?;
            self.node.microvms.templates.ensure(&template, recipe, &self.reserved(record)?).await?;
        }
        Ok(Vec::new())
    }

    async fn create(
        &self,
        record: &Record,
        start: &Start<'_>,
        mut bootstrap: Option<Bootstrap>,
    ) -> Result<Work> {
        let placement = &start.placement.spec;
        let resources = placement.machine.resources.clone();
        let vm = self.reserved(record)?;
        let source = match start.memory {
            Some(_) => self.folder.saved(),
            None => self.template(record, &resources)?,
        };
        let namespace = match self.load(record, &vm, &resources, &source).await {
            Err(error) if error.is::<GuestFailure>() && start.memory.is_some() => {
                vm.kill().await?;
                bail!(Unrestorable { why: error.to_string(), is_final: false });
            }
            Err(error) if error.is::<GuestFailure>() => {
                source.retire()?;
                bail!("its template does not load, and is made again: {error}");
            }
            loaded => loaded?,
        };
        tracing::debug!(machine = record.name, "its VMM has loaded it");
        let slot = record.slot()?;
        let connected = self.node.network.connect_tap(&self.uid, slot, &record.policy, &namespace).await;
        connected.context("cannot connect it to the network")?;

        let machine_id = placement.machine_uid.replace('-', "");
        let memory_folders = placement.machine.memory_folders();
        let memory_files = placement.machine.memory_files();
        let has_memory = start.memory.is_some();
        let mut docker = None;
        if placement.machine.docker && !has_memory {
            let toolkit = self.toolkit()?;
            docker = Some(threads::blocking(move || toolkit.docker_modules()).await?);
        }
        let token = start.memory.as_ref().map_or(&record.token, |memory| &memory.token);
        let guest = Guest::new(self.folder.clone(), token).within(self.node.microvms.deadline());
        let handle = self.handle.clone();
        let is_awake = self.is_awake.clone();
        let name = record.name.clone();
        Ok(Box::pin(async move {
            if has_memory {
                threads::blocking(move || source.retire().map(drop)).await?;
            }
            tracing::debug!(machine = name, "its VMM is told to run it");
            vm.run().await?;
            if let Some(bootstrap) = &mut bootstrap {
                bootstrap.vm = Some(protocol::Vm {
                    gateway: slot.gateway(),
                    machine_id,
                    memory_folders,
                    memory_files,
                    moment: guest::moment()?,
                    first_log_segment: hearth_guest::log::next_segment(&vm.folder.state())?,
                    is_pod: false,
                    docker,
                });
            }
            let greeting = async {
                match bootstrap {
                    Some(bootstrap) if !has_memory => guest.bootstrap(&bootstrap).await,
                    identity => guest.renew(identity).await,
                }
            };
            let greeted = handle.unless_removed(greeting).await;
            // Only now, so that a low ceiling does not slow the start.
            vm.cgroup.limit_cpu((&resources).into())?;
            is_awake.store(greeted.is_ok(), Ordering::Relaxed);
            greeted
        }))
    }

    async fn news(&self, record: &Record, version: u64) -> Result<News> {
        let guest = self.guest(record);
        tokio::select! {
            answer = guest.main_after(version) => if let Ok(status) = answer {
                tracing::debug!(machine = record.name, "its guest has reported");
                return Ok(News::Status(status));
            },
            _ = guest.keep_copying_log() => {}
            never = self.keep_clock_right(&guest) => match never {},
        }
        self.is_awake.store(false, Ordering::Relaxed);
        Ok(News::Disconnected)
    }

    async fn suspend(&self, record: &Record, request: Suspend<'_>) -> Result<Suspended, NotSuspended> {
        self.save_and_end(record, request).await
    }

    /// One that was saved is started from its memory, and one that was not has never stopped.
    async fn resume(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    async fn flush_volumes(&self, record: &Record) -> Result<()> {
        let guest = self.guest(record);
        if !guest.is_up().await? {
            return Ok(());
        }
        // Freezing writes everything out.
        let frozen = guest.freeze().await;
        let thawed = guest.renew(None).await;
        if let Err(error) = frozen.and(thawed) {
            bail!(GuestFailure(format!("its Volumes cannot be written out: {error:#}")));
        }
        Ok(())
    }

    async fn pack_layer(&self, record: &Record, only: Option<&'static str>) -> Result<File> {
        let file = self.node.images.scratch_file()?;
        let cancelled = CancellationToken::new();
        let _when_dropped = cancelled.clone().drop_guard();
        let archive = self.guest(record).changes(only).await?;
        let compress = move |from: &mut dyn io::Read| {
            Ok(pack::compress(file, &cancelled, |out| Ok(pipe::copy(from, out).map(drop)?)))
        };
        pipe::consume(archive.into_data_stream().map_err(io::Error::other), compress).await?
    }

    async fn capture(
        &self,
        record: &Record,
        spec: &MachineSpec,
        snapshot: &str,
        cancelled: CancellationToken,
    ) -> Result<Option<Capture>> {
        if !record.is_restored || !self.folder.vm_disk().exists() {
            return Ok(None);
        }
        self.require_whole_memory(record).await?;
        let place = self.node.snapshots.place_of(snapshot)?;
        // From an attempt that no status tells of.
        files::remove_tree(&place.0).await?;
        let source = capture::Source {
            folder: self.folder.clone(),
            record,
            spec,
            guest: self.guest(record),
            handle: &self.handle,
        };
        capture::copy(source, &self.node.microvms.room, place.clone()).await?;
        if cancelled.is_cancelled() {
            files::remove_tree(&place.0).await?;
            return Ok(Some(Capture::default()));
        }
        Ok(Some(Capture { archive: None, platform: place.manifest()?.map(|manifest| manifest.platform) }))
    }

    async fn stop(&self, record: &Record, linger: Duration, keeps_files: bool) -> Result<()> {
        runtime::halt(&self.node.network.links, &self.uid, &self.folder, record, linger, keeps_files).await?;
        Ok(())
    }
}
