//! Keeps the host's cgroups out of libcontainer's reach.
//!
//! It cannot be told to leave cgroups alone. It joins one in each hierarchy that it finds mounted, and after a failed start
//! it kills all that is in those: the launcher before it can say why, and on v1 whatever else the host runs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::mount::{MountFlags, mount, mount_bind};

use crate::cgroup::{Cgroup, MOUNT};

/// The cgroup to name to libcontainer.
pub const PATH: &str = "/";
/// What libcontainer adds to the cause of a failed start, since it cannot remove a decoy.
pub const COMPLAINT: &str = ". error during cleanup";

/// Where one of the machine's own folders can still be found. No hierarchy has such a name.
pub fn spared(controller: &str) -> PathBuf {
    Path::new(MOUNT).join(format!("own-{controller}"))
}

/// Covers each hierarchy with one that forgets its members. The caller must have mounts of its own.
pub fn cover_all_but(own: &Cgroup) -> Result<()> {
    let mounts = fs::read("/proc/self/mounts")?;
    let cover = |folder: &Path| mount("tmpfs", folder, "tmpfs", MountFlags::empty(), None);
    let open = |(controller, folder)| Ok((controller, File::open(folder)?));
    let own = own.folders().into_iter().map(open).collect::<Result<Vec<_>>>()?;
    // With a tmpfs here, it takes any host for one with v1.
    cover(Path::new(MOUNT))?;
    for hierarchy in v1_hierarchies(&String::from_utf8_lossy(&mounts)) {
        if hierarchy.starts_with(MOUNT) {
            fs::create_dir_all(hierarchy)?;
        } else if hierarchy.is_dir() {
            cover(hierarchy)?;
        } else {
            continue;
        }
        symlink("/dev/null", hierarchy.join("cgroup.procs"))?;
    }
    for (controller, folder) in own {
        fs::create_dir(spared(controller))?;
        mount_bind(format!("/proc/self/fd/{}", folder.as_raw_fd()), spared(controller))?;
    }
    Ok(())
}

fn v1_hierarchies(mounts: &str) -> BTreeSet<&Path> {
    let hierarchies = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        fields.next().filter(|_| fields.next() == Some("cgroup"))
    });
    hierarchies.map(Path::new).collect()
}
