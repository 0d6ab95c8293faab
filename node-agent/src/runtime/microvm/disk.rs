//! Makes a microVM's writable disk.

use std::fs::{self, File};

use anyhow::{Context, Result};

use crate::disk::generation::{DISK, Generation};
use crate::disk::sparse;
use crate::folder::Folder;
use crate::{files, threads};

pub fn replace(folder: &Folder, with: &std::path::Path) -> Result<()> {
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
        replace(&folder, &snapshot.file(DISK))?;
        sync(&folder)
    })
    .await
}

/// For a machine that has been resized. Its guest grows the filesystem.
pub fn grow(folder: &Folder, bytes: u64) -> Result<()> {
    let disk = std::fs::File::options().write(true).open(folder.vm_disk())?;
    if disk.metadata()?.len() < bytes {
        disk.set_len(bytes)?;
    }
    Ok(())
}
