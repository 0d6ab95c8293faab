//! Saves a microVM to its host's disk, and ends its VMM.

use std::io;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use hearth_types::Reason;

use super::MicroVm;
use crate::disk::generation;
use crate::guest::Guest;
use crate::ledger::{Life, Record};
use crate::runtime::microvm::disk;
use crate::runtime::microvm::room::DiskFull;
use crate::runtime::microvm::vm::Vm;
use crate::runtime::{Memory, NotSuspended, Runtime, Suspend, Suspended};
use crate::threads;

#[derive(Debug, thiserror::Error)]
#[error("a request has come in")]
struct NotIdle;

impl MicroVm {
    pub(super) async fn save_and_end(
        &self,
        record: &Record,
        request: Suspend<'_>,
    ) -> Result<Suspended, NotSuspended> {
        let has_started = record.life == Life::Started;
        if let Some(vm) = Vm::of(&self.folder, record) {
            if has_started && !self.has_saved_memory() {
                self.require_whole_memory(record).await.map_err(|error| self.classify(error))?;
                self.save(&vm, &self.guest(record), request).await?;
            }
            vm.cgroup.remove().await.map_err(NotSuspended::Unfinished)?;
        }
        Ok(Suspended { memory: if has_started { Memory::OnDisk } else { Memory::Nothing }, frees_room: true })
    }

    /// A save starts from a copy of that memory.
    pub(super) async fn require_whole_memory(&self, record: &Record) -> Result<()> {
        let Some(arrival) = self.arrival(record) else { return Ok(()) };
        self.handle.unless_removed(arrival.wait(self.node.microvms.deadline())).await
    }

    /// Saves a running guest. After an error it runs on.
    async fn save(&self, vm: &Vm, guest: &Guest, request: Suspend<'_>) -> Result<(), NotSuspended> {
        let room = self.node.microvms.room.reserve(&self.folder, request.resources, false);
        let _room = self.handle.unless_removed(room).await.map_err(|error| self.classify(error))?;
        (request.on_save)();
        self.is_awake.store(false, Ordering::Relaxed);
        let may_go_on = async {
            // Gateways reach a replica past us, so only its guest knows of their requests.
            if let Some(has_had_a_request) = request.has_had_a_request
                && (has_had_a_request() || guest.health().await?.busy)
            {
                bail!(NotIdle);
            }
            Ok(())
        };
        let saving = async {
            generation::sweep(&self.folder.disk()).await?;
            vm.save_to_suspend(guest, may_go_on).await
        };
        let saved = async {
            let next = self.handle.unless_removed(saving).await?;
            let folder = self.folder.clone();
            let commit =
                move || folder.saved().create(|to| disk::sync(&folder).and(Ok(next.share_with(to)?)));
            threads::blocking(commit).await
        };
        let Err(error) = saved.await else { return Ok(()) };
        if self.has_saved_memory() {
            return Ok(());
        }
        // While what was written still takes its room.
        let refusal = self.classify(error);
        let _ = vm.drop_save().await;
        let is_awake = self.handle.unless_removed(vm.go_on(guest)).await.is_ok();
        self.is_awake.store(is_awake, Ordering::Relaxed);
        Err(refusal)
    }

    /// A VMM says only in words that it has run out of room, so the disk is asked.
    fn classify(&self, error: anyhow::Error) -> NotSuspended {
        if error.is::<NotIdle>() {
            return NotSuspended::Busy;
        }
        let is_full = error.is::<DiskFull>()
            || error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::StorageFull)
            || hearth_disk::Space::of(&self.folder.0).is_ok_and(|space| space.is_full());
        NotSuspended::Refused(if is_full { Reason::DiskFull } else { Reason::SuspendFailed }, error)
    }
}
