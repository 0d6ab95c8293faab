//! A stack of layers under a writable one. The agent also builds layers with it.

use std::ffi::CString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde::{Deserialize, Serialize};

use crate::failure::doing;
use crate::folder;

#[derive(Serialize, Deserialize)]
pub struct Overlay {
    /// Lowest first.
    pub lower: Vec<String>,
    pub upper: String,
    pub work: String,
    pub target: PathBuf,
    pub is_rootless: bool,
}

impl Overlay {
    pub fn mount(&self) -> io::Result<()> {
        let Self { lower, upper, work, target, is_rootless } = self;
        [Path::new(upper), Path::new(work), target].into_iter().try_for_each(folder::ensure)?;
        let lower = lower.iter().rev().map(String::as_str).collect::<Vec<_>>().join(":");
        let attributes = if *is_rootless { ",userxattr" } else { "" };
        // With these features off, an upper folder is whole by itself, and can later be a layer.
        let options = format!(
            "lowerdir={lower},upperdir={upper},workdir={work},index=off,metacopy=off,redirect_dir=nofollow{attributes}"
        );
        doing(
            "mount an overlay; the data folder must be on a filesystem such as ext4, XFS or Btrfs",
            mount("overlay", target, "overlay", MountFlags::NODEV, &*CString::new(options)?),
        )
    }
}

/// Gives the calling thread a root, a working folder and mounts that are its own.
pub fn enter_private_mounts() -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
    doing("make a mount namespace", unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) })?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}
