//! Reads the log as text, also while it grows.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{RECORD_BYTES, Record, SEGMENT_BYTES, segment_path, segments};
use crate::protocol::LogQuery;
use crate::state::open_plain;

pub struct Reader {
    cursor: Cursor,
    lines_to_skip: u64,
    with_timestamps: bool,
    is_at_line_start: bool,
}

impl Reader {
    pub fn open(folder: &Path, query: LogQuery) -> io::Result<Self> {
        let mut lines_to_skip = 0;
        if let Some(tail) = query.tail_lines {
            let (mut cursor, mut lines, mut is_open) = (Cursor::new(folder), 0, false);
            while let Some(Record { text, .. }) = cursor.next()? {
                lines += text.iter().filter(|byte| **byte == b'\n').count() as u64;
                is_open = !text.ends_with(b"\n");
            }
            lines_to_skip = (lines + u64::from(is_open)).saturating_sub(tail);
        }
        Ok(Self {
            cursor: Cursor::new(folder),
            lines_to_skip,
            with_timestamps: query.timestamps,
            is_at_line_start: true,
        })
    }

    /// The next piece of text. It is empty when there is no more for now.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < RECORD_BYTES {
            let Some(record) = self.cursor.next()? else { break };
            for piece in record.text.split_inclusive(|byte| *byte == b'\n') {
                let ends_line = piece.ends_with(b"\n");
                if self.lines_to_skip > 0 {
                    self.lines_to_skip -= u64::from(ends_line);
                    continue;
                }
                if self.with_timestamps && self.is_at_line_start {
                    write!(text, "{:.6} ", Timestamp::from_microsecond(record.micros).unwrap_or_default())?;
                }
                text.extend_from_slice(piece);
                self.is_at_line_start = ends_line;
            }
        }
        Ok(text)
    }
}

struct Cursor {
    folder: PathBuf,
    /// The file that is being read, which stays readable after the writer has removed it.
    file: Option<File>,
    offset: u64,
    next_number: u64,
}

impl Cursor {
    fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file: None, offset: 0, next_number: 0 }
    }

    fn next(&mut self) -> io::Result<Option<Record>> {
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
        let record = Record::read(self.file.as_ref().filter(|_| self.offset < SEGMENT_BYTES)?, self.offset)?;
        self.offset += record.size();
        Some(record)
    }
}
