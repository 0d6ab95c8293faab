//! Walks the records of the log, from file to file, and finds the gaps between the files.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use hearth_sandbox::log::{Entry, Record, SegmentEnd};

use super::{records_at, segment_path, segments};
use crate::state::open_plain;

pub struct Cursor {
    folder: PathBuf,
    /// The file that is being read, which stays readable after the writer has removed it.
    file: Option<File>,
    /// That of the file, or of the last one that could not be opened.
    number: Option<u64>,
    offset: u64,
    /// The last file that had any record.
    earlier: Option<SegmentEnd>,
    ready: VecDeque<Entry>,
}

impl Iterator for Cursor {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

impl Cursor {
    pub(super) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            file: None,
            number: None,
            offset: 0,
            earlier: None,
            ready: VecDeque::new(),
        }
    }

    fn advance(&mut self) -> io::Result<Option<Entry>> {
        while self.ready.is_empty() && !self.read_on()? {
            let later = segments(&self.folder)?.into_iter().find(|number| Some(*number) > self.number);
            let Some(later) = later else { break };
            // The writer may have added to this file just before it started the next.
            if !self.read_on()? {
                self.move_to(later)?;
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Whether the file had more records.
    fn read_on(&mut self) -> io::Result<bool> {
        let (Some(file), Some(number)) = (&self.file, self.number) else { return Ok(false) };
        let records = records_at(file, self.offset)?;
        let Some(first) = records.first() else { return Ok(false) };
        if self.offset == 0 {
            self.ready.extend(SegmentEnd::gap_before(self.earlier, number, first).map(Entry::Gap));
        }
        self.offset += records.iter().map(Record::size).sum::<u64>();
        self.ready.extend(records.into_iter().map(Entry::Record));
        Ok(true)
    }

    fn move_to(&mut self, later: u64) -> io::Result<()> {
        if let (Some(file), Some(number)) = (&self.file, self.number)
            && self.offset > 0
        {
            let is_torn = file.metadata()?.len() > self.offset;
            self.earlier = Some(SegmentEnd { number, bytes: self.offset, is_torn });
        }
        let path = segment_path(&self.folder, later);
        self.file = match open_plain(&path, File::options().read(true)) {
            Ok(file) => Some(file),
            // The writer has just removed it, or the workload has put something else in its place.
            Err(error) if error.kind() == ErrorKind::NotFound || !is_plain_file(&path) => None,
            Err(error) => return Err(error),
        };
        self.number = Some(later);
        self.offset = 0;
        Ok(())
    }
}

fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file())
}
