//! The files of an archive that are written and have no name yet. They are put on disk together, because a sync
//! for each would make a folder of many small files slow.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// Up to this many files are synced one by one. For more, their whole filesystem is, with others' writes in it.
const FEW_FILES: usize = 16;
/// These bound what a crash leaves under hidden names, and the room that old and new files take side by side.
const MOST_FILES: usize = 2048;
const MOST_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Batch {
    /// For each path in the archive, the hidden name in the same folder.
    hidden_names: BTreeMap<PathBuf, String>,
    few_files: Vec<File>,
    /// One file on each filesystem, by its device. A folder can have Volumes mounted in it.
    filesystems: BTreeMap<u64, File>,
    bytes: u64,
}

impl Batch {
    pub fn add_file(&mut self, path: PathBuf, hidden_name: String, file: File) -> io::Result<()> {
        self.hidden_names.insert(path, hidden_name);
        let metadata = file.metadata()?;
        self.bytes += metadata.len();
        if self.few_files.len() <= FEW_FILES {
            self.few_files.push(file.try_clone()?);
        }
        self.filesystems.entry(std::os::unix::fs::MetadataExt::dev(&metadata)).or_insert(file);
        Ok(())
    }

    pub fn add_link(&mut self, path: PathBuf, hidden_name: String) {
        self.hidden_names.insert(path, hidden_name);
    }

    pub fn hidden_name(&self, path: &Path) -> Option<&str> {
        self.hidden_names.get(path).map(String::as_str)
    }

    pub fn is_full(&self) -> bool {
        self.hidden_names.len() >= MOST_FILES || self.bytes >= MOST_BYTES
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.few_files.len() <= FEW_FILES {
            return self.few_files.iter().try_for_each(File::sync_all);
        }
        self.filesystems.values().try_for_each(|file| Ok(rustix::fs::syncfs(file)?))
    }

    pub fn into_names(self) -> BTreeMap<PathBuf, String> {
        self.hidden_names
    }
}
