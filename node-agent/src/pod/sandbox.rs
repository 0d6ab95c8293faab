//! What the containers of a Pod share: a network namespace, an IPC namespace, and a folder in memory.
//!
//! The namespaces are mounted in that folder, so they outlast any container and the agent, and one unmount lets go of it all.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_guest::container::IdMap;
use hearth_types::kubernetes::PodSpec;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::folder::Folder;
use crate::network::Namespace;
use crate::{files, threads};

pub const NETWORK: &str = "net";
pub const IPC: &str = "ipc";
pub const SHARED_MEMORY: &str = "shm";
/// It is written last.
const COMPLETE: &str = "complete";
/// Room for two copies of the most ConfigMaps that a Pod can mount.
const FOLDER_BYTES: u64 = 160 << 20;
const SHARED_MEMORY_BYTES: u64 = 64 << 20;

pub fn path(pod: &Folder) -> PathBuf {
    pod.0.join("shared")
}

/// Where a volume that is in memory is, in that folder.
pub fn volume(name: &str) -> String {
    format!("volume-{name}")
}

/// False after a boot.
pub fn is_up(pod: &Folder) -> bool {
    path(pod).join(COMPLETE).exists()
}

pub fn mark_up(pod: &Folder) -> Result<()> {
    Ok(fs::write(path(pod).join(COMPLETE), "")?)
}

/// Gives a file to the container's root, and to this group of the container's.
pub fn hand_over(path: &Path, ids: Option<&IdMap>, group: u32, mode: u32) -> Result<()> {
    let on_host = |id: u32| ids.map_or(Some(id), |ids| ids.on_host(id));
    lchown(path, on_host(0), on_host(group))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

/// `texts` are files to put in the folder, by name.
pub async fn create(
    pod: &Folder,
    spec: &PodSpec,
    ids: Option<IdMap>,
    network: &Namespace,
    texts: Vec<(&'static str, String)>,
) -> Result<()> {
    let folder = path(pod);
    let network = network.path();
    let sysctls = spec.security_context.sysctls.clone();
    let mut in_memory = vec![(SHARED_MEMORY.to_owned(), Some(SHARED_MEMORY_BYTES))];
    for each in &spec.volumes {
        if let Some(empty) = each.empty_dir.as_ref().filter(|empty| empty.medium.is_some()) {
            let own_limit = empty.size_limit.as_ref().map(|limit| limit.bytes()).filter(|bytes| *bytes > 0);
            in_memory.push((volume(&each.name), own_limit.into_iter().chain(memory_limit(spec)).min()));
        }
    }
    threads::on_own_thread(move || {
        mount_memory(&folder, Some(FOLDER_BYTES))?;
        for (name, bytes) in in_memory {
            mount_memory(&folder.join(&name), bytes)?;
            hand_over(&folder.join(name), ids.as_ref(), 0, 0o1777)?;
        }
        for (name, text) in texts {
            fs::write(folder.join(name), text)?;
            hand_over(&folder.join(name), ids.as_ref(), 0, 0o644)?;
        }
        // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
        unsafe { unshare_unsafe(UnshareFlags::NEWIPC) }.context("cannot make an IPC namespace")?;
        for (namespace, name) in [(Path::new("/proc/thread-self/ns/ipc"), IPC), (&network, NETWORK)] {
            File::create(folder.join(name))?;
            mount_bind(namespace, folder.join(name)).context("cannot keep its namespaces")?;
        }
        move_into_link_name_space(File::open(&network)?.as_fd(), Some(LinkNameSpaceType::Network))?;
        for sysctl in sysctls {
            let file = Path::new("/proc/sys").join(sysctl.name.replace('.', "/"));
            fs::write(file, &sysctl.value)
                .with_context(|| format!("cannot set {} to {:?}", sysctl.name, sysctl.value))?;
        }
        Ok(())
    })
    .await
}

/// If each of its containers has one. What a container leaves in memory outlasts that container's own limit.
fn memory_limit(spec: &PodSpec) -> Option<u64> {
    spec.lasting_containers().try_fold(0u64, |sum, container| {
        Some(sum.saturating_add(container.resources.limits.get("memory")?.bytes()))
    })
}

fn mount_memory(folder: &Path, bytes: Option<u64>) -> Result<()> {
    files::private_folder(folder)?;
    let size = bytes.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    let options = CString::new(format!("mode=700{size}"))?;
    mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, &*options)
        .context("cannot mount its folder in memory")
}

/// Safe to repeat.
pub async fn remove(pod: &Folder) -> Result<()> {
    let folder = path(pod);
    threads::blocking(move || match unmount(&folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(error).context("cannot unmount its folder in memory"),
    })
    .await
}
