//! One machine's VMM: starting, saving and ending it. None of this needs the agent that started it.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_types::Quantity;
use hearth_types::host::SUBNET_PREFIX;
use hearth_types::machine::Resources;
use rustix::process::Signal;
use tokio::time::timeout;

use super::firecracker::Firecracker;
use super::jail::{INITRAMFS, Jail, KERNEL};
use super::qemu::Qemu;
use super::shim::{self, Job, SHIM_COMMAND};
use super::toolkit::Toolkit;
use super::vmm::{Shape, Start, Vmm, volume_names};
use super::{console, qemu};
use crate::cgroup::{Cgroup, family};
use crate::disk::generation::{DISK, Generation, IMAGE, MEMORY, STATE};
use crate::disk::sparse;
use crate::files::{self, Survives};
use crate::folder::Folder;
use crate::guest::{self, Guest};
use crate::ledger::{Life, Record};
use crate::network::{Namespace, Slot};
use crate::rootless::is_rootless;
use crate::runner::{Kind, Runner};
use crate::runtime::GuestFailure;
use crate::threads;

/// Each VMM runs as this plus its place in the host's subnet. It is far from people's IDs and from their subordinate ones.
const FIRST_USER: u32 = 0x4854_0000;
/// What the cgroup allows beyond the guest's memory: for the VMM, its translated code, and files being written.
const VMM_MEMORY_BYTES: u64 = 256 << 20;
/// How long a guest that is to be stopped gets to show that it can hear that.
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// How long a VMM that has refused something gets to end, and so to say why.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub(super) fn driver(kind: Kind) -> &'static dyn Vmm {
    match kind {
        Kind::Firecracker => &Firecracker,
        Kind::Qemu => &Qemu { has_kvm: true },
        Kind::Emulated => &Qemu { has_kvm: false },
    }
}

impl Runner {
    pub fn new(toolkit: &Toolkit, slot: Option<Slot>) -> Self {
        let place = slot.map_or(0, |slot| slot.address.to_bits() % (1 << (32 - SUBNET_PREFIX)));
        Self {
            kind: toolkit.kind,
            platform: toolkit.platform.clone(),
            user: if is_rootless() { 0 } else { FIRST_USER + place },
        }
    }
}

#[derive(Clone)]
pub struct Vm {
    pub folder: Folder,
    pub cgroup: Cgroup,
    pub runner: Runner,
    /// The disks of its Volumes. Only a start needs them.
    pub volumes: Vec<PathBuf>,
}

/// A saved guest, and what it needs to go on.
#[derive(Clone)]
pub struct Restore {
    pub saved: Generation,
    /// The folder of its memory's arrival, if that has not ended.
    pub arrival: Option<PathBuf>,
    /// The name of the machine's link.
    pub tap: String,
}

/// What a new VMM starts from, beside its writable disk.
#[derive(Clone)]
enum Source {
    Kernel { image: PathBuf },
    Saved(Restore),
}

impl Vm {
    /// `None` for a container, and for a machine that holds nothing of the host.
    pub fn of(folder: &Folder, record: &Record) -> Option<Self> {
        Some(Self {
            folder: folder.clone(),
            cgroup: record.cgroup.clone()?,
            runner: record.vm.clone()?,
            volumes: Vec::new(),
        })
    }

    pub fn volume_sizes(&self) -> Result<Vec<u64>> {
        self.volumes.iter().map(|volume| Ok(volume.metadata()?.len())).collect()
    }

    pub(super) fn jail(&self) -> Jail {
        Jail { run: self.folder.run(), user: self.runner.user }
    }

    /// The file that the guest's memory is compared with when it is saved.
    pub fn baseline(&self) -> PathBuf {
        self.folder.run().join("baseline")
    }

    /// Boots a guest that has no network, and waits until its daemon answers.
    pub async fn boot(
        &self,
        toolkit: &Toolkit,
        resources: &Resources,
        image: &Path,
        disk: &Path,
        deadline: Duration,
    ) -> Result<()> {
        self.launch(
            toolkit,
            resources,
            Source::Kernel { image: image.into() },
            disk,
            &Namespace::create().await?,
        )
        .await?;
        match Guest::new(self.folder.clone(), "").within(deadline).health().await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.failure(&error).await.into()),
        }
    }

    /// Loads a saved guest, and leaves it paused.
    pub async fn restore(
        &self,
        toolkit: &Toolkit,
        resources: &Resources,
        restore: Restore,
        network: &Namespace,
    ) -> Result<()> {
        self.launch(toolkit, resources, Source::Saved(restore), &self.folder.vm_disk(), network).await
    }

    async fn launch(
        &self,
        toolkit: &Toolkit,
        resources: &Resources,
        source: Source,
        disk: &Path,
        network: &Namespace,
    ) -> Result<()> {
        let vmm = driver(self.runner.kind);
        let jail = self.jail();
        let shape = Shape { volumes: self.volumes.len(), ..resources.into() };
        let (start, arrival) = match source.clone() {
            Source::Kernel { .. } => (Start::Boot, None),
            Source::Saved(Restore { tap, arrival, .. }) => (Start::Restore { tap }, arrival),
        };
        let prepared = start.clone();
        let this = self.clone();
        let toolkit = toolkit.clone();
        let disk = disk.to_owned();
        let network = network.path();
        let memory = Quantity::from_bytes(resources.memory().bytes().saturating_add(VMM_MEMORY_BYTES));
        let limits = Resources { memory: Some(memory), ..resources.clone() };
        let (listener, errors) = threads::blocking(move || {
            let jail = this.jail();
            this.cgroup.create((&limits).into())?;
            files::private_folder(&jail.run)?;
            let invocation = vmm.prepare(&toolkit, &jail, shape, &prepared)?;
            this.furnish(&toolkit, shape, &source, &disk)?;
            let tap = if let Start::Restore { tap } = prepared { Some(tap) } else { None };
            let job = Job { cgroup: this.cgroup, network, user: jail.user, invocation, tap, disk, arrival };
            fs::write(jail.run.join(shim::JOB), serde_json::to_vec(&job)?)?;
            Ok((
                guest::listen(&this.folder)?,
                File::options().append(true).create(true).open(jail.run.join(console::CONSOLE))?,
            ))
        })
        .await?;

        let mut shim = tokio::process::Command::new("/proc/self/exe")
            .arg0("hearth")
            .arg(SHIM_COMMAND)
            .arg(&jail.run)
            .env_clear()
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(errors)
            .spawn()?;
        let refusal = tokio::select! {
            started = vmm.start(&jail, shape, &start) => match started {
                Ok(()) => return Ok(()),
                Err(error) => format!("{error:#}"),
            },
            _ = shim.wait() => console::ending(&jail.run).unwrap_or_else(|| "its VMM could not be run".into()),
        };
        let _ = timeout(LAST_WORDS, shim.wait()).await;
        let explained = console::explain(&jail.run, &refusal);
        // A VMM that was not even run, or is only slow, says nothing about the guest.
        Err(if console::ending(&jail.run).is_some() {
            GuestFailure(explained).into()
        } else {
            anyhow::anyhow!(explained)
        })
    }

    fn furnish(&self, toolkit: &Toolkit, shape: Shape, source: &Source, disk: &Path) -> Result<()> {
        let jail = self.jail();
        let baseline = self.baseline();
        // With a name outside the jail too, where the VMM cannot put another file in its place.
        let keep = |name: &str, file: &Path| {
            sparse::link_or_copy(file, &jail.run.join(name))
                .with_context(|| format!("cannot open its {name}"))?;
            jail.show(name, &jail.run.join(name))
        };
        let image = match source {
            Source::Kernel { image } => {
                [KERNEL, INITRAMFS]
                    .into_iter()
                    .try_for_each(|name| jail.show(name, &toolkit.folder.join(name)))?;
                files::replace(&baseline, &[], 0o644, Survives::Kill)?;
                File::options().write(true).open(&baseline)?.set_len(shape.memory_mib << 20)?;
                image.clone()
            }
            Source::Saved(Restore { saved, .. }) => {
                keep(STATE, &saved.file(STATE))?;
                sparse::link_or_copy(&saved.file(MEMORY), &baseline)
                    .context("cannot open its saved memory")?;
                saved.file(IMAGE)
            }
        };
        if toolkit.opens_memory_to_write() {
            qemu::allow_writing(&baseline)?;
        }
        keep(IMAGE, &image)?;
        keep(MEMORY, &baseline)?;
        volume_names().zip(&self.volumes).try_for_each(|(name, volume)| jail.lend(&name, volume))?;
        jail.lend(DISK, disk)
    }

    /// Lets a guest run that has just been restored.
    pub async fn run(&self) -> Result<()> {
        driver(self.runner.kind).run(&self.jail()).await
    }

    /// Stops its processors, until [`Vm::go_on`].
    pub async fn pause(&self) -> Result<()> {
        driver(self.runner.kind).pause(&self.jail()).await
    }

    /// Lets a guest go on that may have been paused or frozen for a save. Safe to repeat.
    pub async fn go_on(&self, guest: &Guest) -> Result<()> {
        // If the guest answers, it does not matter that its VMM does not.
        let _ = driver(self.runner.kind).recover(&self.jail()).await;
        guest.renew(None).await
    }

    /// How the guest has ended by itself, if it has.
    pub fn ending(&self) -> Option<GuestFailure> {
        let run = self.folder.run();
        Some(GuestFailure(console::explain(&run, &console::ending(&run)?)))
    }

    /// Ends a guest that has failed a request with `error`, and says what became of it.
    pub async fn failure(&self, error: &anyhow::Error) -> GuestFailure {
        if !guest::is_silence(error) {
            let _ = timeout(LAST_WORDS, family::head_ended(&self.folder.run().join(family::HEAD))).await;
        }
        let failure = self
            .ending()
            .unwrap_or_else(|| GuestFailure(console::explain(&self.folder.run(), &error.to_string())));
        let _ = self.cgroup.remove().await;
        failure
    }

    /// Ends it at once, and removes all of its run. Safe to repeat.
    pub async fn kill(&self) -> Result<()> {
        self.cgroup.remove().await?;
        files::remove_tree(&self.folder.run()).await
    }

    /// Ends it, politely and then not. Readers get `linger` to finish. Safe to repeat. Returns whether it was up.
    pub async fn halt(&self, record: &Record, linger: Duration, keeps_disk: bool) -> Result<bool> {
        let guest = Guest::new(self.folder.clone(), &record.token);
        let was_up = guest.is_up().await.unwrap_or(true);
        // A guest that has been saved must not run on, or its disk would no longer fit what was saved.
        let has_workload = record.life != Life::Due && !self.folder.saved().exists();
        if was_up && has_workload && matches!(timeout(STOP_PATIENCE, self.go_on(&guest)).await, Ok(Ok(()))) {
            let last = guest.stop(record.grace_seconds).await;
            // For the writing out of its files, however the command took being stopped.
            if keeps_disk
                && guest.freeze().await.is_ok()
                && let Ok(last) = last
            {
                // It may have finished while no agent was there to hear it.
                let _ = hearth_guest::state::write_result(&self.folder.state(), &last)
                    .and_then(|file| file.map_or(Ok(()), |file| file.sync_all()));
            }
            let _ = timeout(STOP_PATIENCE, guest.copy_whole_log()).await;
            let head = self.folder.run().join(family::HEAD);
            family::signal_head(&head, Signal::TERM);
            let _ = timeout(linger, family::head_ended(&head)).await;
        }
        self.kill().await.map(|()| was_up)
    }
}
