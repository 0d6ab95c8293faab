//! The agent's record of each machine, in that machine's folder.
//!
//! A host resource is written down before it is made, and struck out after it is gone. So the record
//! names all that may exist, and the kernel is asked what does. Later releases must read these files.

use std::fmt;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_guest::protocol::Exit;
use hearth_types::Digest;
use hearth_types::machine::SuspendedBy;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;
use crate::files::{self, Survives};
use crate::image::Image;
use crate::microvm::{Generation, Runner, generation};
use crate::network::{Policy, Slot};
use crate::threads;

const RECORD: &str = "record.json";

/// An object's UID, known to be safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Uid(String);

impl Uid {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'))
            .then(|| Self(text.into()))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// It holds the machine's token, and so has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub token: String,
    pub grace_seconds: u64,
    /// The image that its disk lies on. A tag may move, but the disk fits only this.
    pub image: Option<Image>,
    pub slot: Option<Slot>,
    pub cgroup: Option<Cgroup>,
    /// What runs it, if it is a microVM.
    pub vm: Option<Runner>,
    pub policy: Policy,
    /// The Volumes that it may be writing to.
    pub volumes: Vec<Uid>,
    /// Its disk has been made, from its Snapshot or for a microVM, and must never be again.
    pub is_restored: bool,
    /// It was last started from the memory of another machine, and may not have taken on its own identity.
    pub is_new_fork: bool,
    pub suspension: Option<Suspension>,
    pub life: Life,
    /// For a machine that builds an Image: its result in the blob store.
    pub layer: Option<Digest>,
    pub restarts: u32,
    /// Since when the cluster has not known this machine.
    pub disowned_at: Option<Timestamp>,
}

impl Record {
    /// Every run is recorded before it begins, and counts as a restart once another is due.
    pub fn has_never_run(&self) -> bool {
        self.life == Life::Due && self.restarts == 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Life {
    /// Its command is not running, and is to be started.
    #[default]
    Due,
    /// Its command may have started. This is on disk before it can be true.
    Started,
    /// Its command has ended for good.
    Finished(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspension {
    pub by: SuspendedBy,
    pub at: Timestamp,
}

/// Where the parts of one machine are.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Shared with a container's daemon, and so writable by the workload. For a microVM, a copy of its log.
    pub fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    /// What the workload has written.
    pub fn disk(&self) -> PathBuf {
        self.0.join("disk")
    }

    /// A microVM's writable disk.
    pub fn vm_disk(&self) -> PathBuf {
        self.disk().join(generation::DISK)
    }

    /// What a microVM goes on from. While this exists, no guest may run on its disk.
    pub fn saved(&self) -> Generation {
        Generation(self.disk().join("saved"))
    }

    /// What belongs to one run of its container or VMM.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }
}

pub struct Ledger {
    root: PathBuf,
}

impl Ledger {
    pub fn open(agent_folder: &Path) -> Result<Self> {
        let root = agent_folder.join("machines");
        files::private_folder(&root)?;
        Ok(Self { root })
    }

    pub fn folder(&self, uid: &Uid) -> Folder {
        Folder(self.root.join(&uid.0))
    }

    /// A folder without a readable record gives a blank one: power failed before its command could start.
    pub fn load(&self, uid: &Uid) -> Result<Record> {
        let path = self.folder(uid).0.join(RECORD);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Record::default()),
            read => {
                let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
                Ok(serde_json::from_slice(&bytes).unwrap_or_else(|error| {
                    tracing::warn!("{} is damaged: {error}", path.display());
                    Record::default()
                }))
            }
        }
    }

    pub fn load_all(&self) -> Result<Vec<(Uid, Record)>> {
        let entries =
            fs::read_dir(&self.root).with_context(|| format!("cannot read {}", self.root.display()))?;
        let uids = entries.flatten().filter_map(|entry| Uid::parse(entry.file_name().to_str()?));
        uids.map(|uid| Ok((uid.clone(), self.load(&uid)?))).collect()
    }

    pub async fn save(&self, uid: &Uid, record: &Record) -> Result<()> {
        let (Folder(folder), bytes) = (self.folder(uid), serde_json::to_vec(record)?);
        let is_due = record.life == Life::Due;
        threads::blocking(move || {
            // A first record names only what a power loss takes with it anyway.
            let survives = if is_due && !folder.exists() { Survives::Kill } else { Survives::PowerLoss };
            files::private_folder(&folder)?;
            files::replace(&folder.join(RECORD), &bytes, 0o600, survives)
        })
        .await
    }

    /// Erases what the workload has written, and keeps the record.
    pub async fn erase_disk(&self, uid: &Uid) -> Result<()> {
        files::remove_tree(&self.folder(uid).disk()).await
    }

    /// Erases the machine's disk, log and record.
    pub async fn erase(&self, uid: &Uid) -> Result<()> {
        files::remove_tree(&self.folder(uid).0).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_cannot_name_another_folder() {
        assert!(Uid::parse("0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e").is_some());
        for bad in ["", "..", "../../../../../../../../../../../etc"] {
            assert!(Uid::parse(bad).is_none(), "{bad}");
        }
    }
}
