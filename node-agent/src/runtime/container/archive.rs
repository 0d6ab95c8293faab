//! Packs a container's disk as a layer or a Snapshot, and makes one from a Snapshot.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use hearth_guest::upper::{Packer, Purpose};
use tokio_util::sync::CancellationToken;

use super::launcher::{HOST_UPPER, ROOT_UPPER};
use crate::disk::Opened;
use crate::disk::room::WhileRoom;
use crate::folder::Folder;
use crate::image::ImageError;
use crate::image::unpack::{self, Dialect, opaque_attribute};
use crate::ledger::Record;
use crate::snapshot::pack;
use crate::{Node, files, threads};

pub async fn layer(node: &Node, folder: Folder, record: Record, only: Option<&'static str>) -> Result<File> {
    let file = node.images.scratch_file()?;
    let cancelled = CancellationToken::new();
    let _when_dropped = cancelled.clone().drop_guard();
    threads::on_own_thread(move || {
        let disk = folder.storage().open()?;
        pack::compress(file, &cancelled, |out| write_layer(&disk.files(), record, only, out))
    })
    .await
}

/// It takes over the calling thread's root, so that no link in the disk can lead out of it.
fn write_layer(
    disk: &Path,
    record: Record,
    only: Option<&'static str>,
    out: &mut dyn io::Write,
) -> Result<()> {
    threads::confine_thread(disk)?;
    let purpose = if only.is_some() { Purpose::Source } else { Purpose::Layer };
    let mut packer = Packer::new(out, purpose, opaque_attribute()).of_container(record.ids);
    if let Some(folder) = only {
        packer.add_folder(Path::new(&format!("{ROOT_UPPER}{folder}")), Path::new(""))?;
    } else {
        packer.add_folder(Path::new(ROOT_UPPER), Path::new(""))?;
        record.image.unwrap_or_default().host_folders.iter().try_for_each(|name| {
            packer.add_folder(Path::new(&format!("{HOST_UPPER}{name}")), Path::new(name))
        })?;
    }
    Ok(packer.finish()?)
}

/// The container is frozen meanwhile.
pub async fn snapshot(
    node: &Node,
    folder: Folder,
    record: Record,
    cancelled: CancellationToken,
) -> Result<File> {
    let file = node.images.scratch_file()?;
    let running = record.cgroup.filter(|cgroup| !cgroup.is_frozen());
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
    if let Some(cgroup) = running {
        cgroup.thaw()?;
    }
    packed
}

/// Makes a container's disk from a Snapshot's data. It is on disk when this returns.
pub async fn restore(node: &Node, folder: &Folder, size: u64, data: File) -> Result<()> {
    let storage = folder.storage();
    storage.erase().await?;
    let disk = node.disks.open_for_use(&storage, size).await?;
    match unpack_into(disk, data.try_clone()?).await {
        // It is of a machine that was not held to its size. Its start moves the folder to a filesystem that is large enough.
        Err(error) if storage.has_limit() && matches!(error.downcast_ref(), Some(ImageError::NoRoom)) => {
            storage.erase().await?;
            files::private_folder(&folder.disk())?;
            unpack_into(storage.open()?, data).await
        }
        unpacked => unpacked,
    }
}

async fn unpack_into(disk: Opened, mut data: File) -> Result<()> {
    threads::on_own_thread(move || {
        data.rewind()?;
        let on_host = data.try_clone()?;
        threads::confine_thread(&disk.files())?;
        unpack::apply(&mut WhileRoom::new(zstd::Decoder::new(data)?, on_host), Dialect::Disk)?;
        rustix::fs::syncfs(File::open("/")?)?;
        Ok(())
    })
    .await
}
