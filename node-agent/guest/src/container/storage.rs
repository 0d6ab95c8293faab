//! Mounts a container's disk, Volumes and layers so that their files show the IDs that they are stored with.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountFlags, mount};
use serde::{Deserialize, Serialize};

use super::{IdMap, Job, Overlay};
use crate::failure::doing;
use crate::folder;
use crate::mounts::{NO_PRIVILEGES, attach, copy_of, mapped_copy_of};

/// In the folder of the run: where the [`Job::home`] is mounted.
pub const HOME: &str = "home";
/// In a home: where the daemon keeps the output of execs, which so counts against the machine's disk.
pub(super) const SPOOL: &str = "run/spool";
/// In a Volume's source: its files.
pub const VOLUME_FILES: &str = "data";

/// Where a disk or a Volume is.
#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    Folder(PathBuf),
    /// With an ext4 filesystem that the agent has mounted too.
    Device(PathBuf),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Volume {
    /// In the container.
    pub path: String,
    pub source: Source,
    pub is_read_only: bool,
}

impl Source {
    /// Its folder `name` as a mount that is nowhere yet. A device is first mounted on `place`.
    pub(super) fn open(
        &self,
        place: &Path,
        name: &str,
        added: MountAttrFlags,
        users: Option<BorrowedFd<'_>>,
    ) -> io::Result<OwnedFd> {
        let top = match self {
            Self::Folder(folder) => folder,
            Self::Device(device) => {
                folder::ensure(place)?;
                mount(device, place, "ext4", MountFlags::NODEV, None)?;
                place
            }
        };
        match users {
            Some(users) => mapped_copy_of(top.join(name), added, users),
            None => copy_of(top.join(name), added),
        }
    }
}

/// Mounts what the overlays are made of, in the caller's own mount namespace.
pub(super) fn mount_layers(job: &Job, users: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let users = users.filter(|_| job.ids.as_ref().is_some_and(|ids| !ids.is_shifted));
    let home = job.run.join(HOME);
    folder::ensure(&home)?;
    attach(doing("open its disk", job.home.open(&home, "", MountAttrFlags::empty(), users))?, &home)?;
    let Some(users) = users else { return Ok(()) };
    doing("map the IDs of its image", map_in_place(&job.layers, users))?;
    for shown in &job.host_folders {
        // On a filesystem that cannot be mapped, the host's files are nobody's, and can only be read.
        let _ = map_in_place(&Path::new("/").join(shown), users);
    }
    Ok(())
}

/// Each Volume, with its path in the container.
pub(super) fn open_volumes<'a>(
    job: &'a Job,
    users: Option<BorrowedFd<'_>>,
) -> io::Result<Vec<(&'a String, OwnedFd)>> {
    let mut volumes = Vec::new();
    for (index, Volume { path, source, is_read_only }) in job.volumes.iter().enumerate() {
        let place = job.run.join(format!("volume-{index}"));
        let mut restrictions = NO_PRIVILEGES;
        restrictions.set(MountAttrFlags::MOUNT_ATTR_RDONLY, *is_read_only);
        let volume = source.open(&place, VOLUME_FILES, restrictions, users);
        volumes.push((path, doing(format_args!("open the Volume for {path}"), volume)?));
    }
    Ok(volumes)
}

fn map_in_place(folder: &Path, users: BorrowedFd<'_>) -> io::Result<()> {
    attach(mapped_copy_of(folder, MountAttrFlags::empty(), users)?, folder)
}

/// Lets only the daemon into its folder, which is on the host's disk and has no limit. Its group is one that the container
/// does not have, so a process that has given it up cannot get it back.
pub(super) fn close_state(state: &Path, ids: &IdMap) -> io::Result<()> {
    lchown(state, Some(0), Some(ids.keeper()))?;
    fs::set_permissions(state, Permissions::from_mode(0o2770))?;
    for entry in fs::read_dir(state)? {
        lchown(entry?.path(), Some(ids.root()), Some(ids.keeper()))?;
    }
    Ok(())
}

/// Whether an overlay can be made of mapped folders in `scratch`. It takes Linux 5.19, and a filesystem that can be mapped.
pub(super) fn try_mapped_overlay(scratch: &Path, ids: &IdMap, users: BorrowedFd<'_>) -> io::Result<()> {
    super::enter_private_mounts()?;
    map_in_place(scratch, users)?;
    ids.act_as_root()?;
    std::env::set_current_dir(scratch)?;
    folder::ensure(Path::new("lower"))?;
    let overlay = Overlay {
        lower: vec!["lower".into()],
        upper: "upper".into(),
        work: "work".into(),
        target: "merged".into(),
        is_rootless: false,
    };
    overlay.mount()?;
    fs::write("merged/file", "")
}
