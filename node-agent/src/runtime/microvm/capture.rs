//! Copies a microVM into this host's cache of Snapshots. A guest that runs stands still meanwhile.

use std::io;
use std::path::Path;

use anyhow::Result;
use hearth_types::MachineSpec;

use super::room::Room;
use super::vm::Vm;
use crate::disk::generation::{DISK, Generation};
use crate::disk::{layered, sparse};
use crate::folder::Folder;
use crate::guest::Guest;
use crate::handle::MachineHandle;
use crate::ledger::{Life, Record};
use crate::threads;

pub struct Source<'a> {
    pub folder: Folder,
    pub record: &'a Record,
    pub spec: &'a MachineSpec,
    pub guest: Guest,
    pub handle: &'a MachineHandle,
}

pub async fn copy(source: Source<'_>, room: &Room, place: Generation) -> Result<()> {
    let Source { folder, record, spec, guest, handle } = source;
    let saved = folder.saved().manifest()?.map(|_| folder.saved());
    let is_running = saved.is_none() && record.life == Life::Started && guest.is_up().await?;
    // Its memory is only right together with its Volumes, and a Snapshot has none.
    let can_keep = |_: &Generation| spec.volumes.is_empty();
    let Some(vm) = Vm::of(&folder, record).filter(|_| is_running) else {
        return store(place, saved.filter(can_keep), move |to| layered::copy(&folder.vm_disk(), to)).await;
    };
    let _room = handle.unless_removed(room.reserve(&folder, &spec.resources, true)).await?;
    let saving = async {
        let next = handle.unless_removed(vm.save(Some(&guest))).await?;
        let copy = next.file(DISK);
        threads::blocking(move || Ok(layered::copy(&folder.vm_disk(), &copy)?)).await.map(|()| next)
    };
    let next = saving.await;
    // The wait for the host's disk need not keep the guest waiting too.
    let storing = async {
        let next = next?;
        let memory = Some(next.clone()).filter(can_keep);
        store(place, memory, move |to| sparse::link_or_copy(&next.file(DISK), to)).await
    };
    let (stored, _) = tokio::join!(storing, handle.unless_removed(vm.go_on(&guest)));
    stored.and(vm.drop_save().await)
}

async fn store(
    place: Generation,
    memory: Option<Generation>,
    put_disk: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    threads::blocking(move || {
        place.create(|to| {
            if let Some(memory) = memory {
                memory.share_with(to)?;
            }
            Ok(put_disk(&to.join(DISK))?)
        })
    })
    .await
}
