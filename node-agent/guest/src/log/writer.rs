//! Appends to the log. What it cannot write is lost, and a record says so.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{
    RECORD_BYTES, Record, SEGMENT_BYTES, is_open, next_segment, remove_expired, segment_path, set_open,
};
use crate::state::open_plain;

pub struct Writer {
    folder: PathBuf,
    /// That of `file`, or of the file that is to be made.
    number: u64,
    file: Option<File>,
    /// Where the last whole record ends.
    end: u64,
    loss: Loss,
    /// The start of a line was lost, and so its rest is not written either.
    is_within_lost_line: bool,
    /// The record of a start could not be written yet.
    owes_start: bool,
}

/// Whether output has been lost since the last record that has some.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loss {
    None,
    Unrecorded,
    Recorded,
}

impl Writer {
    /// Goes on after what an earlier daemon wrote, in a new file whose number is at least `first_segment`.
    pub fn open(folder: &Path, first_segment: u64) -> io::Result<Self> {
        let next = next_segment(folder)?;
        let was_cut_off = is_open(folder) || next < first_segment;
        Ok(Self {
            folder: folder.into(),
            number: next.max(first_segment),
            file: None,
            end: 0,
            loss: if was_cut_off { Loss::Unrecorded } else { Loss::None },
            is_within_lost_line: false,
            owes_start: false,
        })
    }

    pub fn append(&mut self, mut text: &[u8]) {
        if self.is_within_lost_line {
            let Some(end) = text.iter().position(|byte| *byte == b'\n') else { return };
            text = &text[end + 1..];
            self.is_within_lost_line = false;
        }
        if text.chunks(RECORD_BYTES).try_for_each(|text| self.write_output(text)).is_err() {
            self.is_within_lost_line = !text.ends_with(b"\n");
            if self.loss == Loss::None {
                self.loss = Loss::Unrecorded;
            }
            // If this fails too, it is tried again before the next record.
            let _ = self.record_loss();
        }
    }

    /// Notes that the command is being started.
    pub fn mark_start(&mut self) {
        self.is_within_lost_line = false;
        self.owes_start = true;
        // On an error it stays owed.
        let _ = self.catch_up();
    }

    /// For a command that has ended for good. Once this has succeeded, the log is whole and on disk.
    pub fn close(mut self) -> io::Result<()> {
        self.record_loss()?;
        super::close(&self.folder)
    }

    fn write_output(&mut self, text: &[u8]) -> io::Result<()> {
        self.catch_up()?;
        self.write(text)?;
        self.loss = Loss::None;
        Ok(())
    }

    fn catch_up(&mut self) -> io::Result<()> {
        self.record_loss()?;
        if self.owes_start {
            self.write(b"")?;
            self.owes_start = false;
        }
        Ok(())
    }

    /// That record is all zeros, and so a hole in the file, which takes no room.
    fn record_loss(&mut self) -> io::Result<()> {
        if self.loss == Loss::Unrecorded {
            let size = Record::LOSS.size();
            let (file, end) = self.room_for(size)?;
            file.set_len(end)?;
            file.set_len(end + size)?;
            self.end += size;
            self.loss = Loss::Recorded;
        }
        Ok(())
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        // A clock that stands at 1970 must not make a record look like that of a loss.
        let record = Record { micros: Timestamp::now().as_microsecond().max(1), text: text.into() };
        let (file, end) = self.room_for(record.size())?;
        if let Err(error) = file.write_all_at(&record.to_bytes(), end) {
            file.set_len(end)?;
            return Err(error);
        }
        self.end += record.size();
        Ok(())
    }

    /// The file and the offset for a record of this size.
    fn room_for(&mut self, size: u64) -> io::Result<(&File, u64)> {
        if self.end + size > SEGMENT_BYTES {
            self.file = None;
            self.number += 1;
            self.end = 0;
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => self.begin_segment()?,
        };
        Ok((self.file.insert(file), self.end))
    }

    fn begin_segment(&self) -> io::Result<File> {
        set_open(&self.folder)?;
        let path = segment_path(&self.folder, self.number);
        let file = open_plain(&path, File::options().write(true).create(true))?;
        remove_expired(&self.folder)?;
        Ok(file)
    }
}
