//! The agent's record of each machine, in that machine's folder.
//!
//! A host resource is written down before it is made, and struck out after it is gone. So the record
//! names all that may exist, and the kernel is asked what does. Later releases must read these files.
//!
//! Doubt never erases. A record that we cannot read in full, damaged or from a newer release, is never taken for a blank one
//! and never written over. Its machine is not started, and only the deletion of its Machine erases its disk.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hearth_guest::container::IdMap;
use hearth_guest::protocol::Exit;
use hearth_types::Digest;
use hearth_types::machine::{Isolation, Resources, SuspendedBy};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::cgroup::Cgroup;
use crate::disk::Storage;
use crate::files::{self, Survives};
use crate::folder::Folder;
use crate::guest::Guest;
use crate::image::Image;
use crate::network::{Placed, Policy, Slot};
use crate::pod_record::{Part, Runs};
use crate::runner::Runner;
use crate::threads;
use crate::uid::Uid;

const SALVAGED_GRACE_SECONDS: u64 = 30;

/// It holds the machine's token, and so has no `Debug`. A field that is added needs a default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub token: String,
    pub grace_seconds: u64,
    /// The image that its disk lies on. A tag may move, but the disk fits only this.
    pub image: Option<Image>,
    pub slot: Option<Slot>,
    pub cgroup: Option<Cgroup>,
    /// The user IDs that it has, or had last, if it is a container with its own. Their range is its own while it has a slot.
    pub ids: Option<IdMap>,
    /// What runs it, if it is a microVM.
    pub vm: Option<Runner>,
    pub policy: Policy,
    /// The Volumes that it may be writing to.
    pub volumes: Vec<Uid>,
    /// Those of them that others may have too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_volumes: Vec<Uid>,
    /// Its disk has been made, and must never be again. A container of the first release has this only if it came from a Snapshot.
    pub is_restored: bool,
    /// It was last started from the memory of another machine, and may not have taken on its own identity.
    pub is_new_fork: bool,
    pub suspension: Option<Suspension>,
    /// What it was last started with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    pub life: Life,
    /// For a machine that builds an Image: its result in the blob store.
    pub layer: Option<Digest>,
    pub restarts: u32,
    /// Since when the cluster has not known this machine.
    pub disowned_at: Option<Timestamp>,
    /// If it is that of a Pod, or of one of a Pod's containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Part>,
}

impl Record {
    pub fn isolation(&self) -> Isolation {
        if self.vm.is_some() { Isolation::MicroVM } else { Isolation::Container }
    }

    /// If it is that of a container of a Pod.
    pub fn runs(&self) -> Option<&Runs> {
        if let Some(Part::Container(runs)) = &self.pod { Some(runs) } else { None }
    }

    pub fn is_in_pods_microvm(&self) -> bool {
        self.runs().is_some_and(|runs| runs.is_in_microvm)
    }

    /// The way to its daemon. `folder` is its own.
    pub fn guest(&self, folder: &Folder) -> Guest {
        let guest = Guest::new(folder.clone(), &self.token);
        match self.runs() {
            Some(runs) if runs.is_in_microvm => {
                guest.inside(Folder(folder.0.with_file_name(runs.pod.to_string())))
            }
            _ => guest,
        }
    }

    pub fn image(&self) -> Result<&Image> {
        self.image.as_ref().context("its record names no image")
    }

    pub fn placed(&self) -> Option<Placed> {
        Some(Placed { namespace: self.namespace.clone(), slot: self.slot?, policy: self.policy.clone() })
    }

    pub fn slot(&self) -> Result<Slot> {
        self.slot.context("its record names no address")
    }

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

/// What the ledger has for one machine.
pub enum Entry {
    /// No record, and nothing that a workload has written.
    Absent,
    Whole(Record),
    Unreadable {
        why: String,
        /// What could be read of it or found in the kernel, which is enough to keep clear of the machine and to stop it.
        remains: Record,
    },
}

impl Entry {
    pub fn into_record(self) -> Record {
        match self {
            Self::Absent => Record::default(),
            Self::Whole(record) | Self::Unreadable { remains: record, .. } => record,
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Record> {
    let mut unknown = None;
    let value: Value = serde_json::from_slice(bytes)?;
    let record = serde_ignored::deserialize(&value, |field| unknown = Some(field.to_string()));
    match unknown {
        Some(field) => bail!("it has the field {field}, which this release does not know"),
        None => Ok(record?),
    }
}

/// The fields that can be read one by one.
fn salvage(bytes: &[u8]) -> Record {
    let mut known =
        json!(Record { life: Life::Started, grace_seconds: SALVAGED_GRACE_SECONDS, ..Record::default() });
    for (name, value) in serde_json::from_slice::<Map<String, Value>>(bytes).unwrap_or_default() {
        let mut tried = known.clone();
        tried[name] = value;
        if Record::deserialize(&tried).is_ok() {
            known = tried;
        }
    }
    Record::deserialize(&known).unwrap_or_default()
}

#[derive(Clone)]
pub struct Ledger {
    root: PathBuf,
}

impl Ledger {
    pub fn open(agent_folder: &Path) -> Result<Self> {
        let ledger = Self::at(agent_folder);
        files::private_folder(&ledger.root)?;
        Ok(ledger)
    }

    /// For reading only.
    pub fn at(agent_folder: &Path) -> Self {
        Self { root: agent_folder.join("machines") }
    }

    pub fn folder(&self, uid: &Uid) -> Folder {
        Folder(self.root.join(uid.to_string()))
    }

    /// The `emptyDir` volumes on disk that a container of a Pod writes to.
    pub fn empty_dirs(&self, record: &Record) -> Vec<Storage> {
        let of =
            |runs: &Runs| runs.empty_dirs.iter().map(|name| self.folder(&runs.pod).empty_dir(name)).collect();
        record.runs().map(of).unwrap_or_default()
    }

    pub fn inspect(&self, uid: &Uid) -> Entry {
        let folder = self.folder(uid);
        if folder.0.try_exists().is_ok_and(|exists| !exists) {
            return Entry::Absent;
        }
        let read = fs::read(folder.record());
        let error = match &read {
            Ok(bytes) => match parse(bytes) {
                Ok(record) => return Entry::Whole(record),
                Err(error) => error.to_string(),
            },
            Err(error) => error.to_string(),
        };
        // Power may have failed while the first record was being written.
        let is_blank = read.as_ref().map_or_else(|error| error.kind() == ErrorKind::NotFound, Vec::is_empty);
        if is_blank && !folder.may_hold_work() {
            return Entry::Absent;
        }
        let mut remains = salvage(&read.unwrap_or_default());
        remains.cgroup = remains.cgroup.or_else(|| Cgroup::find(&uid.to_string(), &folder));
        Entry::Unreadable { why: format!("{} cannot be read ({error})", folder.record().display()), remains }
    }

    /// For whatever must not act on a guess. A machine that has no record gives a blank one.
    pub fn load(&self, uid: &Uid) -> Result<Record> {
        match self.inspect(uid) {
            Entry::Unreadable { why, .. } => bail!(why),
            entry => Ok(entry.into_record()),
        }
    }

    pub fn uids(&self) -> Result<Vec<Uid>> {
        let entries = fs::read_dir(&self.root).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.with_context(|| format!("cannot read {}", self.root.display()))?;
        Ok(entries.iter().filter_map(|entry| Uid::parse(entry.file_name().to_str()?)).collect())
    }

    /// Fails if any record cannot be read.
    pub fn load_all(&self) -> Result<Vec<(Uid, Record)>> {
        self.uids()?.into_iter().map(|uid| Ok((uid.clone(), self.load(&uid)?))).collect()
    }

    /// Every record, or what remains of it.
    pub fn inspect_all(&self) -> Result<Vec<(Uid, Record)>> {
        Ok(self.uids()?.into_iter().map(|uid| (uid.clone(), self.inspect(&uid).into_record())).collect())
    }

    pub async fn save(&self, uid: &Uid, record: &Record) -> Result<()> {
        let folder = self.folder(uid);
        let bytes = serde_json::to_vec(record)?;
        threads::blocking(move || {
            files::private_folder(&folder.0)?;
            files::replace(&folder.record(), &bytes, 0o600, Survives::PowerLoss)
        })
        .await
    }

    /// Erases what the workload has written, and keeps the record.
    pub async fn erase_disk(&self, uid: &Uid) -> Result<()> {
        self.folder(uid).storage().erase().await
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
    fn only_a_record_that_reads_in_full_is_whole_and_only_an_unused_folder_is_blank() {
        let agent_folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(agent_folder.path()).unwrap();
        let uid = Uid::parse("0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e").unwrap();
        let folder = ledger.folder(&uid);
        fs::create_dir(&folder.0).unwrap();
        let with = |text: &str| {
            fs::write(folder.record(), text).unwrap();
            ledger.inspect(&uid)
        };
        assert!(matches!(with(""), Entry::Absent));

        fs::create_dir_all(folder.disk().join("root")).unwrap();
        let whole = json!(Record { token: "secret".into(), ..Record::default() }).to_string();
        assert!(matches!(with(&whole), Entry::Whole(_)));
        for damaged in ["", "{}", "null", &whole[..40]] {
            assert!(matches!(with(damaged), Entry::Unreadable { .. }), "{damaged}");
        }
        for newer in [whole.replace("\"due\"", "\"dormant\""), whole.replacen('{', "{\"quota\":1,", 1)] {
            assert!(
                matches!(with(&newer), Entry::Unreadable { remains, .. } if remains.token == "secret"),
                "{newer}"
            );
        }
        fs::remove_file(folder.record()).unwrap();
        assert!(ledger.load(&uid).is_err() && ledger.load_all().is_err());
    }
}
