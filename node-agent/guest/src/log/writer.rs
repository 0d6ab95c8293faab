//! Appends to the log.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{RECORD_BYTES, Record, SEGMENT_BYTES, record_at, segment_path, segments};
use crate::state::open_plain;

pub struct Writer {
    folder: PathBuf,
    number: u64,
    file: File,
    /// Where the last whole record ends.
    end: u64,
}

impl Writer {
    /// Goes on after what an earlier daemon wrote.
    pub fn open(folder: &Path) -> io::Result<Self> {
        Self::at(folder, segments(folder)?.pop().unwrap_or(0))
    }

    fn at(folder: &Path, number: u64) -> io::Result<Self> {
        let file =
            open_plain(&segment_path(folder, number), File::options().read(true).write(true).create(true))?;
        let mut end = 0;
        while let Some(record) = record_at(&file, end) {
            end += record.size();
        }
        file.set_len(end)?;
        Ok(Self { folder: folder.into(), number, file, end })
    }

    /// On an error, such as a full disk, the text is lost and the log stays readable.
    pub fn append(&mut self, text: &[u8]) -> io::Result<()> {
        text.chunks(RECORD_BYTES).try_for_each(|text| self.write(text))
    }

    /// Notes that the command is being started.
    pub fn mark_start(&mut self) -> io::Result<()> {
        self.write(b"")
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        let record = Record { micros: Timestamp::now().as_microsecond(), text: text.into() }.to_bytes();
        if self.end + record.len() as u64 > SEGMENT_BYTES {
            for old in segments(&self.folder)?.into_iter().filter(|old| *old < self.number) {
                fs::remove_file(segment_path(&self.folder, old))?;
            }
            *self = Self::at(&self.folder, self.number + 1)?;
        }
        if let Err(error) = self.file.write_all_at(&record, self.end) {
            return self.file.set_len(self.end).and(Err(error));
        }
        self.end += record.len() as u64;
        Ok(())
    }
}
