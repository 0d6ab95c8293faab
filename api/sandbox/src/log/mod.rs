//! A Machine's log: its records, the text that a query makes of them, and how a reader goes on after a break.
//!
//! Wherever it is read from, a log keeps one rule: **no gap goes unmarked, and no line is joined to another.**
//! Each source of records reports what it lacks as an [`Entry::Gap`]. The [`Reader`] then drops the lines that the
//! gap has cut, and puts a line of its own in their place.

mod reader;
mod record;
mod resume;
#[cfg(test)]
mod tests;
mod text;

use serde::Deserialize;

pub use self::reader::Reader;
pub use self::record::{Entry, Gap, Record, SegmentEnd};
pub use self::resume::Resume;
pub use self::text::{Kind, Part, Position, Printer};

/// The most text in one record.
pub const RECORD_BYTES: usize = 16 << 10;
/// A log is cut into segments of at most this size.
pub const SEGMENT_BYTES: u64 = 4 << 20;
/// A log is shipped in pieces of whole records. Each ends with the record that takes it to this size.
pub const PIECE_BYTES: usize = 64 << 10;
/// A shipped piece ends with this byte unless it is known to be the last of its segment.
pub const GOES_ON: u8 = 0xff;
/// Each start of a daemon begins a segment, so there can be many short ones.
const MOST_SEGMENTS: usize = 32;

/// The query of `GET /v1/main/log`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub follow: bool,
    pub tail_lines: Option<u64>,
    pub timestamps: bool,
    /// Start at the first line that was begun at this time or later.
    pub since_micros: Option<i64>,
    /// Only the run before the latest.
    pub previous: bool,
    /// Give the text in the form that [`Resume`] reads.
    pub positions: bool,
}

/// The segments that can go while `kept` segments' worth of records stay. Each comes with its size, and the
/// newest is last. That one is still being filled, and does not count.
pub fn expired_segments(segments: &[(u64, u64)], kept: u64) -> Vec<u64> {
    let wanted_bytes = kept * (SEGMENT_BYTES - Record::MOST_BYTES as u64);
    let mut kept_bytes = 0;
    let mut expired = Vec::new();
    for (age, (number, bytes)) in segments.iter().rev().enumerate().skip(1) {
        if kept_bytes >= wanted_bytes || age >= MOST_SEGMENTS {
            expired.push(*number);
        } else {
            kept_bytes += bytes;
        }
    }
    expired.reverse();
    expired
}
