//! The Volumes on this host's disk, and who may write to each. Later releases must read these folders.
//!
//! Each is a folder named by its UID. In that, `data` is a container's [`Storage`], or `disk` is a microVM's filesystem.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hearth_guest::container::VOLUME_FILES;
use hearth_types::machine::Isolation;
use tokio::sync::watch;

use super::pauses::Pauses;
use crate::disk::generation::Generation;
use crate::disk::survey::Survey;
use crate::disk::{Storage, filesystem};
use crate::disk::{ext4, generation};
use crate::files::{self, Survives};
use crate::ledger::Record;
use crate::threads;
use crate::uid::Uid;

pub(super) const DISK: &str = "disk";
/// Holds the UID of the machine that had it last.
const WRITER: &str = "writer";
/// Lists the IDs that its files may have, and that not every container has.
const HIGH_IDS: &str = "ids.json";

pub struct Volumes {
    root: PathBuf,
    /// What each machine holds. The scheduler gives a Volume to one Machine at a time, but only here is it known
    /// when the last one's processes have really ended.
    holdings: watch::Sender<HashMap<Uid, Holding>>,
    pub pauses: Pauses,
}

struct Holding {
    volumes: Vec<Uid>,
    /// Those of them that others may have too, if they share them as well.
    shared: Vec<Uid>,
}

impl Volumes {
    pub async fn open(agent_folder: &Path, records: &[(Uid, Record)]) -> Result<Self> {
        let root = agent_folder.join("volumes");
        files::private_folder(&root)?;
        generation::sweep(&root).await?;
        let holdings = records
            .iter()
            .filter(|(_, record)| !record.volumes.is_empty() && record.runs().is_none())
            .map(|(uid, record)| {
                let shares_all = record.pod.is_some() && record.vm.is_none();
                let shared = if shares_all { &record.volumes } else { &record.shared_volumes };
                (uid.clone(), Holding { volumes: record.volumes.clone(), shared: shared.clone() })
            });
        Ok(Self { root, holdings: watch::Sender::new(holdings.collect()), pauses: Pauses::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, volume: &Uid) -> PathBuf {
        self.root.join(volume.to_string())
    }

    pub fn uids(&self) -> Vec<Uid> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter_map(|entry| Uid::parse(entry.file_name().to_str()?)).collect()
    }

    /// What a machine is given of it.
    pub fn path(&self, volume: &Uid, isolation: Isolation) -> PathBuf {
        match isolation {
            Isolation::Container => self.storage(volume).path(),
            Isolation::MicroVM => self.folder(volume).join(DISK),
        }
    }

    /// What a container is given of it.
    pub fn storage(&self, volume: &Uid) -> Storage {
        Storage { home: self.folder(volume), name: VOLUME_FILES }
    }

    /// No container may have it meanwhile.
    pub async fn high_ids(&self, volume: &Uid) -> Result<BTreeSet<u32>> {
        if let Some(noted) = self.noted_ids(volume) {
            return Ok(noted);
        }
        let storage = self.storage(volume);
        threads::blocking(move || {
            let files = storage.open()?;
            files::open_folder(&files.files())?;
            let mut survey = Survey::of(&files.files())?;
            let top = files.files().metadata()?;
            survey.note_ids([top.uid(), top.gid()]);
            Ok(survey.high_ids)
        })
        .await
    }

    fn noted_ids(&self, volume: &Uid) -> Option<BTreeSet<u32>> {
        serde_json::from_slice(&fs::read(self.folder(volume).join(HIGH_IDS)).ok()?).ok()
    }

    /// Before a container gets it that can give files these IDs.
    pub async fn note_high_ids(&self, volume: &Uid, ids: &[u32]) -> Result<()> {
        let noted = self.noted_ids(volume);
        let all: BTreeSet<u32> = noted.iter().flatten().chain(ids).copied().collect();
        if noted.as_ref() == Some(&all) {
            return Ok(());
        }
        let path = self.folder(volume).join(HIGH_IDS);
        threads::blocking(move || {
            files::replace(&path, &serde_json::to_vec(&all)?, 0o600, Survives::PowerLoss)
        })
        .await
    }

    /// All of them, or none.
    pub fn try_take(&self, holder: &Uid, volumes: &[Uid], shared: &[Uid]) -> bool {
        if volumes.is_empty() {
            return true;
        }
        let wanted = Holding { volumes: volumes.into(), shared: shared.into() };
        self.holdings.send_if_modified(|holdings| {
            let is_in_the_way = |held: &Holding| {
                let can_share = |volume| held.shared.contains(volume) && shared.contains(volume);
                held.volumes.iter().any(|volume| volumes.contains(volume) && !can_share(volume))
            };
            let is_free = holdings.iter().all(|(other, held)| other == holder || !is_in_the_way(held));
            if is_free {
                holdings.insert(holder.clone(), wanted);
            }
            is_free
        })
    }

    /// It is safe to cancel.
    pub async fn take(&self, holder: &Uid, wanted: &[Uid], shared: &[Uid]) {
        let mut changes = self.holdings.subscribe();
        while !self.try_take(holder, wanted, shared) && changes.changed().await.is_ok() {}
    }

    pub fn give_back(&self, holder: &Uid) {
        self.holdings.send_if_modified(|holdings| holdings.remove(holder).is_some());
    }

    /// Waits until some machine has given its Volumes back, or has taken some.
    pub async fn changed(&self) {
        let _ = self.holdings.subscribe().changed().await;
    }

    pub fn is_held(&self, volume: &Uid) -> bool {
        self.holdings.borrow().values().flat_map(|holding| &holding.volumes).any(|held| held == volume)
    }

    /// It appears whole and on disk, or not at all.
    pub async fn make(&self, volume: &Uid, isolation: Isolation, bytes: u64, has_limit: bool) -> Result<()> {
        let place = Generation(self.folder(volume));
        threads::blocking(move || {
            place.create(|folder| match isolation {
                Isolation::Container if has_limit => {
                    filesystem::create(&Storage { home: folder.into(), name: VOLUME_FILES }.file(), bytes)
                }
                Isolation::Container => Ok(files::open_folder(&folder.join(VOLUME_FILES))?),
                Isolation::MicroVM => ext4::blank(&folder.join(DISK), whole_blocks(bytes)),
            })
        })
        .await
    }

    /// The guest makes its filesystem follow.
    pub fn grow(&self, volume: &Uid, bytes: u64) -> Result<()> {
        let disk = File::options().write(true).open(self.path(volume, Isolation::MicroVM))?;
        Ok(disk.set_len(disk.metadata()?.len().max(whole_blocks(bytes)))?)
    }

    pub fn was_last_written_by(&self, volume: &Uid, machine: &Uid) -> bool {
        fs::read_to_string(self.folder(volume).join(WRITER)).is_ok_and(|writer| writer == machine.to_string())
    }

    pub async fn note_writer(&self, volume: &Uid, machine: &Uid) -> Result<()> {
        let path = self.folder(volume).join(WRITER);
        let writer = machine.to_string();
        threads::blocking(move || files::replace(&path, writer.as_bytes(), 0o600, Survives::PowerLoss)).await
    }

    /// In whole MiB.
    pub async fn measure(&self, volume: &Uid) -> Result<u64> {
        Ok(files::measure(&self.folder(volume)).await? >> 20 << 20)
    }

    pub async fn until_free(&self, volume: &Uid) {
        let _ = self
            .holdings
            .subscribe()
            .wait_for(|holdings| {
                !holdings.values().flat_map(|holding| &holding.volumes).any(|held| held == volume)
            })
            .await;
    }

    /// It waits until no machine has it.
    pub async fn erase(&self, volume: &Uid) -> Result<()> {
        self.take(volume, std::slice::from_ref(volume), &[]).await;
        self.pauses.until_over(std::slice::from_ref(volume)).await;
        let erased = files::remove_tree(&self.folder(volume)).await;
        self.give_back(volume);
        erased
    }
}

pub(super) fn whole_blocks(bytes: u64) -> u64 {
    bytes >> 12 << 12
}
