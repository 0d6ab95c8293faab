//! The records of a Machine's log, and the text that a query makes of them. A guest's files and the blob store
//! hold the same records, so every later release must read this form.
//!
//! A record is the time in microseconds since 1970 (8 bytes), the length of the text (4 bytes), both
//! little-endian, and the text. One with no text marks that the command was started.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Deserialize;

/// The most text in one record.
pub const RECORD_BYTES: usize = 16 << 10;
/// A log is cut into segments of this size. A Machine keeps between one and two.
pub const SEGMENT_BYTES: u64 = 4 << 20;
/// A log is shipped in pieces of whole records. Each ends with the record that takes it to this size.
pub const PIECE_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub micros: i64,
    pub text: Vec<u8>,
}

impl Record {
    /// `None` at the end, and at a record that is torn or is none of ours.
    pub fn read(mut fill: impl FnMut(&mut [u8]) -> io::Result<()>) -> Option<Self> {
        let mut header = [0; HEADER_BYTES];
        fill(&mut header).ok()?;
        let (micros, length) =
            (i64::from_le_bytes(*header.first_chunk()?), u32::from_le_bytes(*header.last_chunk()?) as usize);
        // A crash can leave zeros at the end of a file.
        let mut text = vec![0; Some(length).filter(|length| *length <= RECORD_BYTES && micros != 0)?];
        fill(&mut text).ok()?;
        Some(Self { micros, text })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.micros.to_le_bytes()[..], &(self.text.len() as u32).to_le_bytes(), &self.text].concat()
    }

    pub fn size(&self) -> u64 {
        (HEADER_BYTES + self.text.len()) as u64
    }
}

/// The query of `GET /v1/main/log`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub follow: bool,
    pub tail_lines: Option<u64>,
    pub timestamps: bool,
    /// Only the lines that were begun at this time or later.
    pub since_micros: Option<i64>,
    /// Only the run before the latest.
    pub previous: bool,
}

/// Reads records as text. They may go on after they have given `None`, and then so does this.
pub struct Reader<R> {
    records: R,
    query: Query,
    /// How many starts come before the records that are wanted, if not all are.
    wanted_run: Option<i64>,
    run: i64,
    lines_to_skip: u64,
    /// Within a line: whether it is shown.
    open_line: Option<bool>,
}

impl<R: Iterator<Item = io::Result<Record>>> Reader<R> {
    /// `records` gives them from the start, each time that it is called.
    pub fn open(records: impl Fn() -> R, query: Query) -> io::Result<Self> {
        let count_run =
            |run, record: io::Result<Record>| record.map(|record| run + i64::from(record.text.is_empty()));
        let wanted_run = query.previous.then(|| records().try_fold(-1, count_run)).transpose()?;
        let skipping = |lines_to_skip| Self {
            records: records(),
            query,
            wanted_run,
            run: 0,
            lines_to_skip,
            open_line: None,
        };
        let Some(tail) = query.tail_lines else { return Ok(skipping(0)) };
        let mut counter = skipping(u64::MAX);
        counter.read()?;
        Ok(skipping((u64::MAX - counter.lines_to_skip).saturating_sub(tail)))
    }

    /// The next piece of text. It is empty when there is no more for now.
    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < RECORD_BYTES {
            let Some(record) = self.records.next().transpose()? else { break };
            self.run += i64::from(record.text.is_empty());
            if self.wanted_run.is_some_and(|wanted| wanted != self.run) {
                continue;
            }
            for piece in record.text.split_inclusive(|byte| *byte == b'\n') {
                let is_shown = self.open_line.unwrap_or_else(|| self.shows_line_of(record.micros));
                if is_shown && self.query.timestamps && self.open_line.is_none() {
                    write!(text, "{:.6} ", Timestamp::from_microsecond(record.micros).unwrap_or_default())?;
                }
                if is_shown {
                    text.extend_from_slice(piece);
                }
                self.open_line = (!piece.ends_with(b"\n")).then_some(is_shown);
            }
        }
        Ok(text)
    }

    fn shows_line_of(&mut self, micros: i64) -> bool {
        if self.query.since_micros.is_some_and(|since| micros < since) {
            return false;
        }
        let is_skipped = self.lines_to_skip > 0;
        self.lines_to_skip -= u64::from(is_skipped);
        !is_skipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(texts: &[&str], query: Query) -> String {
        let records =
            || (1..).zip(texts).map(|(micros, text)| Ok(Record { micros, text: text.as_bytes().into() }));
        String::from_utf8(Reader::open(records, query).unwrap().read().unwrap()).unwrap()
    }

    #[test]
    fn since_takes_whole_lines() {
        let since = |micros| Query { since_micros: Some(micros), ..Default::default() };
        assert_eq!(read(&["a\nb", "c\nd\n", "e\n"], since(2)), "d\ne\n");
        assert_eq!(read(&["a\n", "b\n"], Query { tail_lines: Some(5), ..since(2) }), "b\n");
    }

    #[test]
    fn previous_is_the_run_before_the_latest_even_if_its_start_has_been_dropped() {
        let previous = Query { previous: true, ..Default::default() };
        assert_eq!(read(&["", "1\n", "", "2\n", "2b\n", "", "3\n"], previous), "2\n2b\n");
        assert_eq!(read(&["", "1\n", "1b\n", "", "2\n"], Query { tail_lines: Some(1), ..previous }), "1b\n");
        assert_eq!(read(&["1\n", "", "2\n"], previous), "1\n");
        assert_eq!(read(&["", "1\n"], previous) + &read(&["1\n"], previous), "");
    }
}
