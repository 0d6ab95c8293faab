//! Keeps machines from filling the host's disk, on which their own disks are only promised.
//!
//! Each container's filesystem is capped at what
//! the host can spare. Once the host is under pressure each gets one more small share, so that the machine which has used up the
//! room is refused first. One that goes on growing, as a microVM can, is stopped.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use hearth_disk::Space;
use hearth_types::machine::Isolation;

use super::stop::{can_stop, stop};
use crate::disk::cap::{self, UNTOUCHED, allowance, read_setting, setting, unwritten_bytes};
use crate::disk::device::{self, Device};
use crate::disk::filesystem::Mount;
use crate::folder::Folder;
use crate::ledger::Record;
use crate::uid::Uid;
use crate::{Node, threads};

const INTERVAL: Duration = Duration::from_secs(1);
/// A machine is not stopped for less growth than this.
const LEAST_EXCESS: u64 = 64 << 20;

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
        let watching = guard.clone();
        let watched = node.clone();
        let culprits = threads::blocking(move || watching.lock().look(&watched)).await;
        for (uid, record, why) in
            culprits.inspect_err(|error| tracing::debug!("{error:#}")).unwrap_or_default()
        {
            stop(&node, &uid, &record, why).await;
        }
    }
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
                self.has_capped |= cap::set(&mount, allowance(space, grown)).unwrap_or(true);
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
                for file in files.iter() {
                    self.before.remove(file);
                }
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
        let storages =
            volumes.map(|volume| node.volumes.storage(volume)).chain(node.ledger.empty_dirs(record));
        storages.chain([folder.storage()]).map(|storage| storage.file()).collect()
    };
    files.into_iter().filter_map(|file| file.canonicalize().ok()).collect()
}
