//! Makes a microVM's writable disk.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::served;
use crate::disk::generation::{DISK, Generation};
use crate::disk::{layered, sparse};
use crate::folder::Folder;
use crate::snapshot::table::TABLE;
use crate::{files, threads};

/// A disk with no more data than this is copied, since a layered one takes a process and is slower to use.
const LARGEST_COPY_BYTES: u64 = 8 << 20;

pub fn replace(folder: &Folder, with: &Path) -> Result<()> {
    files::private_folder(&folder.disk())?;
    let _ = fs::remove_file(folder.vm_disk());
    sparse::copy(with, &folder.vm_disk()).context("cannot make its disk")
}

pub fn sync(folder: &Folder) -> Result<()> {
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
        share(&folder, &snapshot.file(DISK))?;
        // Without it, its own first Snapshot only stores more.
        let _ = fs::hard_link(snapshot.file(TABLE), folder.snapshot_table());
        sync(&folder)
    })
    .await
}

/// Makes a disk that takes room only for what the machine changes, if the host has a way to.
fn share(folder: &Folder, base: &Path) -> Result<()> {
    files::private_folder(&folder.disk())?;
    let disk = folder.vm_disk();
    if rustix::fs::ioctl_ficlone(File::create_new(&disk)?, File::open(base)?).is_ok() {
        return Ok(());
    }
    fs::remove_file(&disk)?;
    let is_large = base.metadata()?.blocks() * 512 > LARGEST_COPY_BYTES;
    if is_large && served::can_serve(base, &folder.disk())? {
        return layered::create(base, &disk).context("cannot make its disk");
    }
    replace(folder, base)
}

/// For a disk that was layered while its host could serve that.
pub fn ensure_usable(folder: &Folder) -> Result<()> {
    if layered::is_layered(&folder.vm_disk())? && !served::is_possible() {
        layered::flatten(&folder.vm_disk()).context("cannot make its disk a plain one")?;
    }
    Ok(())
}

/// For a machine that has been resized. Its guest grows the filesystem.
pub fn grow(folder: &Folder, bytes: u64) -> Result<()> {
    let disk = std::fs::File::options().write(true).open(folder.vm_disk())?;
    if disk.metadata()?.len() < bytes {
        disk.set_len(bytes)?;
    }
    Ok(())
}
