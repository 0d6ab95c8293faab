//! The folder of one machine. Later releases must find its parts under these names.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::disk::Storage;
use crate::disk::generation::{self, Generation};

/// Where the parts of one machine are.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    /// Shared with a container's daemon, and so not to be trusted. For a microVM, a copy of its log.
    pub fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    /// What a container has written.
    pub fn storage(&self) -> Storage {
        Storage { home: self.0.clone(), name: crate::disk::DISK }
    }

    /// What a microVM has written, or a container whose disk is a plain folder.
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

    /// The table of the last Snapshot of a microVM that was stored, or of the one that it started from. It may be absent.
    pub fn snapshot_table(&self) -> PathBuf {
        self.0.join("snapshot-table")
    }

    /// A Pod's `emptyDir` volumes that are on disk.
    pub fn empty_dirs(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub fn empty_dir(&self, name: &str) -> Storage {
        Storage { home: self.empty_dirs().join(name), name: hearth_guest::container::VOLUME_FILES }
    }

    /// What belongs to one run of its container or VMM.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn record(&self) -> PathBuf {
        self.0.join("record.json")
    }

    /// Whether a workload may have left anything here.
    pub fn may_hold_work(&self) -> bool {
        let is_empty = |folder: &Path| match fs::read_dir(folder) {
            Ok(mut entries) => entries.next().is_none(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        !is_empty(&self.state()) || !is_empty(&self.disk()) || self.storage().has_limit()
    }
}
