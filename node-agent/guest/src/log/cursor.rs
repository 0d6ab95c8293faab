//! Walks the records of the log, from file to file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::{Record, SEGMENT_BYTES, record_at, segment_path, segments};
use crate::state::open_plain;

pub struct Cursor {
    folder: PathBuf,
    /// The file that is being read, which stays readable after the writer has removed it.
    file: Option<File>,
    offset: u64,
    next_number: u64,
}

impl Iterator for Cursor {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

impl Cursor {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file: None, offset: 0, next_number: 0 }
    }

    fn advance(&mut self) -> io::Result<Option<Record>> {
        loop {
            if let Some(record) = self.next_in_file() {
                return Ok(Some(record));
            }
            let Some(number) = segments(&self.folder)?.into_iter().find(|number| *number >= self.next_number)
            else {
                return Ok(None);
            };
            // The writer may have added to this file just before it started the next.
            if let Some(record) = self.next_in_file() {
                return Ok(Some(record));
            }
            self.file = open_plain(&segment_path(&self.folder, number), File::options().read(true)).ok();
            (self.offset, self.next_number) = (0, number + 1);
        }
    }

    fn next_in_file(&mut self) -> Option<Record> {
        let record = record_at(self.file.as_ref().filter(|_| self.offset < SEGMENT_BYTES)?, self.offset)?;
        self.offset += record.size();
        Some(record)
    }
}
