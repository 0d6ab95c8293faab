//! Finds out how much a tree of files takes, and who owns it.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hearth_guest::container::COMMON_IDS;

/// More than any container can have.
const MOST_OWNERS: usize = 256;

#[derive(Default)]
pub struct Survey {
    pub bytes: u64,
    pub files: u64,
    /// The users and groups that not every container has.
    pub high_ids: BTreeSet<u32>,
}

/// Visits all that is under `top`, parents first. It follows no link, and passes over what lies too deep to have a path.
/// Nothing may change the tree meanwhile.
pub fn walk(top: &Path, mut visit: impl FnMut(&DirEntry) -> io::Result<()>) -> io::Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::InvalidFilename => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            match visit(&entry) {
                Err(error) if error.kind() == ErrorKind::InvalidFilename => {}
                visited => visited?,
            }
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(())
}

impl Survey {
    pub fn of(top: &Path) -> io::Result<Self> {
        let mut survey = Self::default();
        walk(top, |entry| {
            let found = entry.metadata()?;
            let names = if found.is_dir() { 1 } else { found.nlink().max(1) };
            survey.bytes += found.blocks() * 512 / names;
            survey.files += 1;
            survey.note_ids([found.uid(), found.gid()]);
            Ok(())
        })?;
        Ok(survey)
    }

    pub fn note_ids(&mut self, ids: impl IntoIterator<Item = u32>) {
        for id in ids {
            if id >= COMMON_IDS && self.high_ids.len() < MOST_OWNERS {
                self.high_ids.insert(id);
            }
        }
    }
}
