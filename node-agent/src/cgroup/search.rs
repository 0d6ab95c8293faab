//! Finds the cgroup of a machine whose record does not name it.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Cgroup, MOUNT, family};
use crate::folder::Folder;

impl Cgroup {
    /// It may be anywhere, since each agent puts its cgroups beneath its own.
    pub fn find(name: &str, folder: &Folder) -> Option<Self> {
        let mount = Path::new(MOUNT);
        let in_v1 = || {
            let [cpu, memory, pids, freezer] =
                ["cpu", "memory", "pids", "freezer"].map(|controller| search(&mount.join(controller), name));
            Some(Self::V1 { cpu: cpu?, memory: memory?, pids: pids?, freezer: freezer? })
        };
        let found = if mount.join("cgroup.controllers").exists() {
            search(mount, name).map(Self::V2)
        } else {
            in_v1()
        };
        let head = folder.run().join(family::HEAD);
        found.or_else(|| head.exists().then_some(Self::Absent(head)))
    }
}

fn search(folder: &Path, name: &str) -> Option<PathBuf> {
    let children = fs::read_dir(folder).ok()?.flatten();
    let mut cgroups = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
    cgroups.find_map(
        |child| if child.file_name() == name { Some(child.path()) } else { search(&child.path(), name) },
    )
}
