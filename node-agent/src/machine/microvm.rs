//! Starts, finds and suspends a machine that is a microVM.
//!
//! Its folder says which state it is in. Suspending commits by making `saved`, and resuming by taking that away
//! before the guest may run. So after a crash, a VMM beside `saved` is ended, and one without is let go on.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_guest::protocol::{Cause, MainStatus};
use hearth_types::machine::{Resources, SuspendedBy};
use hearth_types::{MachineSpec, Outcome, Placement, platform};
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{self, Found};
use super::report::Report;
use super::suspension::NotIdle;
use super::worker::Worker;
use crate::ledger::{Folder, Life};
use crate::microvm::generation::{self, DISK};
use crate::microvm::{Generation, GuestFailure, Recipe, Runner, TAP, Toolkit, Vm, sparse};
use crate::network::Namespace;
use crate::{files, guest, random, threads};

/// A VMM can refuse saved memory for a reason that passes, so it is given up only after this many tries.
const REFUSALS_UNTIL_SURE: usize = 3;
const RESTORE_PAUSE: Duration = Duration::from_secs(60);
const BRIEF_RESTORE_PAUSE: Duration = Duration::from_secs(1);

/// The end of a command whose guest has failed.
pub fn last_status(GuestFailure(detail): GuestFailure) -> MainStatus {
    MainStatus { last_exit: Some(plan::killed(Cause::GuestFailed { detail })), ..Default::default() }
}

impl Worker {
    pub(super) fn vm(&self) -> Option<Vm> {
        Vm::of(&self.folder(), &self.record)
    }

    pub(super) async fn observe_microvm(&mut self, spec: &MachineSpec) -> Result<Found> {
        if self.folder().saved().exists() {
            return Ok(Found::Saved);
        }
        let (Some(vm), guest, presence) = (self.vm(), self.guest(), self.presence.clone()) else {
            return Ok(Found::Down(None));
        };
        if !guest.is_up().await? {
            let result = hearth_guest::state::read_result(&self.folder().state());
            return Ok(Found::Down(
                result.or_else(|| self.stopped_by_host()).or_else(|| vm.ending().map(last_status)),
            ));
        }
        if self.is_awake {
            return Ok(Found::Running);
        }
        let _turn = presence.turn.lock().await;
        let Err(error) = self.presence.unless_removed(vm.go_on(&guest)).await else {
            // An earlier agent may not have got to these.
            vm.cgroup.limit_cpu(&spec.resources)?;
            vm.drop_save().await?;
            self.is_awake = true;
            return Ok(Found::Running);
        };
        match guest::refusal(&error) {
            Some(StatusCode::SERVICE_UNAVAILABLE) => Ok(Found::Blank),
            // A fork that still has its parent's token was never thawed, and can start over.
            Some(StatusCode::UNAUTHORIZED) if self.record.is_new_fork => {
                self.update(|record| record.is_restored = false).await.map(|()| Found::Blank)
            }
            _ if guest::is_silence(&error) || !guest.is_up().await? => {
                Ok(Found::Down(Some(last_status(vm.failure(&error).await))))
            }
            _ => Err(error),
        }
    }

    /// One attempt. If something is missing, it reports that, waits for a change, and returns.
    pub(super) async fn start_microvm(&mut self, placement: &Placement) -> Result<()> {
        let (node, spec, folder) = (self.node.clone(), &placement.spec.machine, self.folder());
        let Some(toolkit) = self.toolkit().await else { return Ok(()) };
        if !self.ensure_disk(placement).await? {
            return Ok(());
        }
        let saved = match folder.saved().manifest() {
            Ok(None) if folder.saved().exists() => {
                return self.cannot_restore(placement, "what was saved has no manifest".into(), true).await;
            }
            Ok(saved) => saved,
            Err(error) => {
                let is_damaged =
                    error.downcast_ref::<io::Error>().is_some_and(|error| error.raw_os_error().is_none());
                return if is_damaged {
                    self.cannot_restore(placement, format!("{error:#}"), true).await
                } else {
                    Err(error)
                };
            }
        };
        if let Some(saved) =
            saved.as_ref().filter(|saved| !platform::can_restore(&toolkit.platform, &saved.platform))
        {
            let why = format!("it was saved by {}, and its host has {}", saved.platform, toolkit.platform);
            return self.cannot_restore(placement, why, true).await;
        }
        if let Some((generation, retry)) = self.refusals.last()
            && *generation == placement.spec.machine_generation
            && *retry > Instant::now()
        {
            self.unless_reordered(sleep_until(*retry)).await;
            return Ok(());
        }
        if !self.raise_claim(placement).await? {
            return Ok(());
        }
        // A machine that goes on as itself needs neither its Secrets nor its registry.
        let new = match saved.as_ref().is_some_and(|saved| saved.token == self.record.token) {
            true => None,
            false => match self.gather(placement).await? {
                None => return Ok(()),
                gathered => gathered,
            },
        };

        if !self.take_volumes(placement, saved.is_some()).await? {
            return Ok(());
        }
        if self.has_lost_a_volume() {
            return self
                .cannot_restore(placement, "another Machine has had its Volume since".into(), true)
                .await;
        }
        let presence = self.presence.clone();
        let _alone = presence.turn.lock().await;
        let slot = self.reserve_slot(placement)?;
        let vm = Vm {
            folder: folder.clone(),
            cgroup: node.cgroups.of(&self.uid.to_string(), &folder),
            runner: Runner::new(&toolkit, Some(slot)),
            volumes: self.volume_paths(spec),
        };
        let token = if new.is_some() { random::token()? } else { self.record.token.clone() };
        self.update(|record| {
            (record.cgroup, record.vm, record.token) =
                (Some(vm.cgroup.clone()), Some(vm.runner.clone()), token);
            (record.grace_seconds, record.disowned_at) = (spec.grace_period().as_secs(), None);
            record.image = new.as_ref().map(|(_, image)| image.clone()).or(record.image.take());
        })
        .await?;

        let source = match new.as_ref().filter(|_| saved.is_none()) {
            None => folder.saved(),
            Some((_, image)) => {
                let template =
                    toolkit.template(&self.record.namespace, image, &spec.resources, &vm.volume_sizes()?);
                let recipe = Recipe {
                    toolkit: &toolkit,
                    images: &node.images,
                    image,
                    resources: &spec.resources,
                    deadline: node.microvms.deadline(),
                };
                if !template.exists() {
                    self.report_waiting(Outcome::reconciling(
                        "Starting",
                        "booting the first guest of this image and size",
                    ));
                }
                let Some(ensured) =
                    self.unless_reordered(node.microvms.templates.ensure(&template, recipe, &vm)).await
                else {
                    return Ok(());
                };
                ensured.map(|()| template)?
            }
        };
        let Some(_turn) = self.unless_reordered(node.starts.acquire()).await else { return Ok(()) };
        let namespace = match self.load(&vm, &toolkit, &spec.resources, &source).await {
            Err(error) if error.is::<GuestFailure>() && saved.is_some() => {
                vm.kill().await?;
                drop((_alone, _turn));
                let pause = if spec.boot_from_disk { BRIEF_RESTORE_PAUSE } else { RESTORE_PAUSE };
                self.refusals.truncate(REFUSALS_UNTIL_SURE);
                self.refusals.push((placement.spec.machine_generation, Instant::now() + pause));
                return self
                    .cannot_restore(placement, error.to_string(), self.refusals.len() >= REFUSALS_UNTIL_SURE)
                    .await;
            }
            Err(error) if error.is::<GuestFailure>() => {
                source.retire()?;
                anyhow::bail!("its template does not load, and is made again: {error}");
            }
            loaded => loaded?,
        };

        self.refusals.clear();
        let is_fork = saved.is_some() && new.is_some();
        node.network
            .connect_tap(&self.uid, slot, &self.record.policy, &namespace, TAP)
            .await
            .context("cannot connect it to the network")?;
        self.update(|record| {
            (record.life, record.is_restored, record.is_new_fork) = (Life::Started, true, is_fork)
        })
        .await?;
        if saved.is_some() {
            threads::blocking(move || source.retire().map(drop)).await?;
        }
        vm.run().await?;

        let message = new
            .map(|(inputs, image)| self.bootstrap_message(placement, slot, &image, &inputs))
            .transpose()?;
        let greeting = async {
            match (saved, message) {
                (None, Some(message)) => self.guest().bootstrap(&message).await,
                (saved, identity) => {
                    self.guest_with(&saved.map(|saved| saved.token).unwrap_or_default()).renew(identity).await
                }
            }
        };
        let greeted = self.presence.unless_removed(greeting).await;
        // Only now, so that a low ceiling does not slow the start.
        vm.cgroup.limit_cpu(&spec.resources)?;
        self.is_awake = greeted.is_ok();
        greeted
    }

    async fn toolkit(&mut self) -> Option<Arc<Toolkit>> {
        let lack = match self.unless_reordered(self.node.microvms.toolkit()).await? {
            Ok(toolkit) => return Some(toolkit),
            Err(lack) => lack,
        };
        self.report_waiting(Outcome::stalled(
            "NoVmm",
            format!("its host no longer runs microVMs: {lack}; see `hearth doctor`"),
        ));
        self.pause().await;
        None
    }

    /// Has the VMM load `source`, with a blank disk if the machine has none yet. Gives the VMM's network namespace.
    async fn load(
        &self,
        vm: &Vm,
        toolkit: &Toolkit,
        resources: &Resources,
        source: &Generation,
    ) -> Result<Namespace> {
        let (folder, blank) = (vm.folder.clone(), (!self.record.is_restored).then(|| source.file(DISK)));
        let (namespace, ()) = tokio::try_join!(
            Namespace::create(),
            threads::blocking(move || {
                files::private_folder(&folder.state())?;
                blank.map_or(Ok(()), |blank| replace_disk(&folder, &blank))
            })
        )?;
        let folder = vm.folder.clone();
        tokio::try_join!(
            self.presence.unless_removed(vm.restore(toolkit, resources, source, &namespace)),
            threads::blocking(move || sync_disk(&folder))
        )?;
        Ok(namespace)
    }

    /// `is_sure` says that trying again will not help.
    async fn cannot_restore(&mut self, placement: &Placement, why: String, is_sure: bool) -> Result<()> {
        if placement.spec.machine.boot_from_disk && !is_sure {
            return Ok(());
        }
        if !placement.spec.machine.boot_from_disk {
            let advice = "set spec.bootFromDisk to give up its processes and keep its files";
            self.lower_claim(placement).await?;
            self.report_waiting(Outcome::stalled(
                "MemoryNotRestorable",
                format!("nothing is lost, but its memory cannot be restored here; {advice}: {why}"),
            ));
            self.pause().await;
            return Ok(());
        }
        self.refusals.clear();
        let restarts = self.record.restarts + u32::from(self.record.life == Life::Started);
        self.update(|record| (record.life, record.restarts) = (Life::Due, restarts)).await?;
        self.folder().saved().retire().map(drop)
    }

    /// A guest has no time server, and its clock drifts. Runs without end.
    pub(super) async fn keep_clock_right(&self) -> Infallible {
        loop {
            sleep(self.node.microvms.deadline()).await;
            // Setting it also thaws the guest, which a Snapshot may have frozen.
            let _turn = self.presence.turn.lock().await;
            let _ = self.guest().renew(None).await;
        }
    }

    /// Saves a running guest. After an error it runs on.
    pub(super) async fn save(&mut self, vm: &Vm, resources: &Resources, by: SuspendedBy) -> Result<()> {
        let (presence, guest, folder) = (self.presence.clone(), self.guest(), self.folder());
        let _turn = presence.turn.lock().await;
        let node = self.node.clone();
        let _room =
            self.presence.unless_removed(node.microvms.room.reserve(&folder, resources, false)).await?;
        self.publish(Report::suspending(&self.record));
        self.is_awake = false;
        let saving = async {
            generation::sweep(&folder.disk()).await?;
            let may_go_on = async {
                // Gateways reach a replica past us, so only its guest knows of their requests.
                if by == SuspendedBy::Idle && (self.has_had_a_request() || guest.health().await?.busy) {
                    return Err(NotIdle.into());
                }
                Ok(())
            };
            vm.save_if(Some(&guest), may_go_on).await
        };
        let saved = match self.presence.unless_removed(saving).await {
            Ok(next) => {
                threads::blocking(move || {
                    folder.saved().create(|to| sync_disk(&folder).and(Ok(next.share_with(to)?)))
                })
                .await
            }
            Err(error) => Err(error),
        };
        if saved.is_err() && !self.folder().saved().exists() {
            let _ = vm.drop_save().await;
            self.is_awake = self.presence.unless_removed(vm.go_on(&guest)).await.is_ok();
            return saved;
        }
        Ok(())
    }
}

fn replace_disk(folder: &Folder, with: &std::path::Path) -> Result<()> {
    files::private_folder(&folder.disk())?;
    let _ = fs::remove_file(folder.vm_disk());
    sparse::copy(with, &folder.vm_disk()).context("cannot make its disk")
}

fn sync_disk(folder: &Folder) -> Result<()> {
    File::open(folder.vm_disk())?.sync_all()?;
    Ok(File::open(folder.disk())?.sync_all()?)
}

/// Makes a machine's disk, and what it goes on from, out of a Snapshot. They are on disk when this returns.
pub async fn inherit(folder: Folder, snapshot: Generation) -> Result<()> {
    files::remove_tree(&folder.disk()).await?;
    threads::blocking(move || {
        // In this order, a Snapshot that is deleted meanwhile cannot pass for one that holds no memory.
        if snapshot.manifest()?.is_some() {
            folder.saved().create(|to| Ok(snapshot.share_with(to)?))?;
        }
        replace_disk(&folder, &snapshot.file(DISK))?;
        sync_disk(&folder)
    })
    .await
}
