//! Keeps machines from filling the host's disk, on which their own disks are only promised.
//!
//! A filesystem whose file cannot grow loses writes that it has taken. So each container's is told to refuse in good time what
//! the host cannot spare. Once the host is under pressure each gets one more small share, so that the machine which has used up the
//! room is refused first. One that goes on growing, as a microVM can, is stopped.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use hearth_disk::Space;
use hearth_types::machine::Isolation;

use super::device::{self, Device};
use super::filesystem::{BLOCK_BYTES, Mount, kept_blocks};
use crate::ledger::{Folder, Record, Uid};
use crate::{Node, threads};

const INTERVAL: Duration = Duration::from_secs(1);
/// Of the room that the host keeps back: the share of each machine, and the part that none gets.
const SHARES: u64 = 8;
const UNTOUCHED: u64 = 4;
/// A machine is not stopped for less growth than this.
const LEAST_EXCESS: u64 = 64 << 20;
/// In the folder of a run: why it was stopped.
const STOPPED: &str = "stopped";

/// How much more a filesystem may take of a host with this `space`, if it has `grown` so much under pressure.
fn allowance(space: Space, grown: u64) -> u64 {
    let kept = space.kept_bytes();
    let share = (kept / SHARES).saturating_sub(grown);
    let within_reach = space.free_bytes.min(kept).saturating_sub(kept / UNTOUCHED);
    space.spare_bytes() + share.min(within_reach)
}

fn setting(device: &str, name: &str) -> PathBuf {
    Path::new("/sys/fs/ext4").join(device).join(name)
}

fn read_setting(device: &str, name: &str) -> u64 {
    fs::read_to_string(setting(device, name)).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

/// What it has taken from writers, and not yet from the host.
fn unwritten_bytes(device: &str) -> u64 {
    read_setting(device, "delayed_allocation_blocks") * BLOCK_BYTES
}

/// Makes writers get ENOSPC after `allowed` bytes more. It writes to no disk. Gives whether that is before the filesystem is full.
fn cap(mount: &Mount, allowed: u64) -> Result<bool> {
    let found = rustix::fs::statvfs(mount.path())?;
    let usual = kept_blocks(found.f_blocks);
    let withheld = found.f_bfree.saturating_sub(allowed / BLOCK_BYTES).max(usual);
    if withheld != read_setting(&mount.device.name, "reserved_clusters") {
        // Where /sys is read-only, a machine that grows too far is stopped instead.
        let _ = fs::write(setting(&mount.device.name, "reserved_clusters"), withheld.to_string());
    }
    Ok(withheld > usual)
}

/// For a filesystem in `home` that a container is about to get.
pub(super) fn cap_new(home: &Path, mount: &Mount) -> Result<()> {
    cap(mount, allowance(Space::of(home)?, 0)).map(drop)
}

/// Why the machine's last run was stopped, if the guard did that.
pub fn why_stopped(folder: &Folder) -> Option<String> {
    fs::read_link(folder.run().join(STOPPED)).ok().map(|why| why.to_string_lossy().into())
}

#[derive(Default)]
struct Guard {
    /// What each file took of the host when the pressure began, or when it was first seen under that.
    before: HashMap<PathBuf, u64>,
    has_capped: bool,
}

/// Runs without end.
pub async fn run(node: Arc<Node>) {
    let guard = Arc::new(parking_lot::Mutex::new(Guard::default()));
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (watching, watched) = (guard.clone(), node.clone());
        let culprits = threads::blocking(move || watching.lock().look(&watched)).await;
        for (uid, record, why) in
            culprits.inspect_err(|error| tracing::debug!("{error:#}")).unwrap_or_default()
        {
            stop(&node, &uid, &record, why).await;
        }
    }
}

/// Whether it runs, and has not been stopped already.
pub(super) fn can_stop(folder: &Folder, record: &Record) -> bool {
    record.cgroup.is_some() && folder.run().exists() && why_stopped(folder).is_none()
}

pub(super) async fn stop(node: &Node, uid: &Uid, record: &Record, why: &str) {
    let Some(cgroup) = &record.cgroup else { return };
    // A short link takes no block.
    let _ = std::os::unix::fs::symlink(why, node.ledger.folder(uid).run().join(STOPPED));
    let _ = cgroup.thaw();
    let _ = tokio::time::timeout(INTERVAL, cgroup.signal_and_wait(rustix::process::Signal::KILL)).await;
    node.warn_on_host("MachineStopped", format!("{}/{}: {why}", record.namespace, record.name)).await;
}

impl Guard {
    /// Gives the machines that have to be stopped, and why.
    fn look(&mut self, node: &Node) -> Result<Vec<(Uid, Record, &'static str)>> {
        let disks = &node.disks;
        let space = Space::of(&disks.agent_folder.join("machines"))?;
        if space.spare_bytes() > 0
            && !self.has_capped
            && space.spare_bytes() > disks.largest.load(Ordering::Relaxed)
        {
            self.before.clear();
            return Ok(Vec::new());
        }
        let largest_known = disks.largest.load(Ordering::Relaxed);
        let mut ours = device::attached();
        ours.retain(|(_, file)| file.starts_with(&disks.agent_folder) && !file.starts_with(disks.scratch()));
        let largest =
            ours.iter().filter_map(|(_, file)| Some(file.metadata().ok()?.len())).max().unwrap_or(0);
        // Unless a larger one has come meanwhile.
        let _ = disks.largest.compare_exchange(largest_known, largest, Ordering::Relaxed, Ordering::Relaxed);

        let space = space.after(ours.iter().map(|(device, _)| unwritten_bytes(device)).sum());
        let is_pressed = space.spare_bytes() == 0;
        if !is_pressed {
            self.before.clear();
        }
        self.has_capped = false;
        let mut broken = Vec::new();
        for (name, file) in ours {
            let grown = if is_pressed { self.growth(&file, unwritten_bytes(&name)) } else { 0 };
            if read_setting(&name, "errors_count") > 0 {
                broken.push(file.clone());
            }
            // One that nobody has mounted is on its way in or out.
            if setting(&name, "").exists()
                && let Some(mount) = Device::open_if_on(name, &file).and_then(|device| Mount::of(device).ok())
            {
                self.has_capped |= cap(&mount, allowance(space, grown)).unwrap_or(true);
            }
        }
        if !is_pressed && broken.is_empty() {
            return Ok(Vec::new());
        }
        self.has_capped = true;
        self.culprits(node, space, &broken)
    }

    fn growth(&mut self, file: &Path, unwritten: u64) -> u64 {
        let taken = file.metadata().map_or(0, |found| found.blocks() * 512) + unwritten;
        taken.saturating_sub(*self.before.entry(file.into()).or_insert(taken))
    }

    fn culprits(
        &mut self,
        node: &Node,
        space: Space,
        broken: &[PathBuf],
    ) -> Result<Vec<(Uid, Record, &'static str)>> {
        let is_pressed = space.spare_bytes() == 0;
        let excess = (space.kept_bytes() / UNTOUCHED).max(LEAST_EXCESS);
        let mut culprits = Vec::new();
        for (uid, record) in node.ledger.inspect_all()? {
            let folder = node.ledger.folder(&uid);
            if !can_stop(&folder, &record) {
                continue;
            }
            let files = files_of(node, &folder, &record);
            if is_pressed && files.iter().map(|file| self.growth(file, 0)).sum::<u64>() > excess {
                files.iter().for_each(|file| _ = self.before.remove(file));
                culprits.push((uid, record, "it kept writing while its host's disk was nearly full"));
            } else if !is_pressed && files.iter().any(|file| broken.contains(file)) {
                // The next start mends it, which needs room.
                culprits.push((uid, record, "its disk lost writes while its host's disk was full"));
            }
        }
        Ok(culprits)
    }
}

/// The files of a machine's disk and of its Volumes.
fn files_of(node: &Node, folder: &Folder, record: &Record) -> Vec<PathBuf> {
    let volumes = record.volumes.iter();
    let files: Vec<PathBuf> = if record.vm.is_some() {
        volumes
            .map(|volume| node.volumes.path(volume, Isolation::MicroVM))
            .chain([folder.vm_disk()])
            .collect()
    } else {
        volumes.map(|volume| node.volumes.storage(volume).file()).chain([folder.storage().file()]).collect()
    };
    files.into_iter().filter_map(|file| file.canonicalize().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_pressure_a_machine_gets_one_share_and_the_last_part_goes_to_none() {
        let allowed = |free_mib: u64, grown_mib: u64| {
            let space = Space { total_bytes: 1 << 40, free_bytes: free_mib << 20, free_files: 1 << 20 };
            allowance(space, grown_mib << 20) >> 20
        };
        assert_eq!(allowed(5000, 0), 5000 - 1024 + 128);
        assert_eq!([allowed(900, 0), allowed(900, 100), allowed(900, 500)], [128, 28, 0]);
        assert_eq!([allowed(300, 0), allowed(256, 0), allowed(0, 0)], [44, 0, 0]);
    }
}
