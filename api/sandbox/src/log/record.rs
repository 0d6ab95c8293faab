//! What a log is made of. A guest's files and the blob store hold the same records, so every later release must
//! read this form.
//!
//! A record is the time in microseconds since 1970 (8 bytes), the length of the text (4 bytes), both
//! little-endian, and the text. One with no text marks that the command was started. One that is all zeros marks
//! that output was lost: a file can be given that on a full disk, and a power cut may leave it by itself.

use super::{RECORD_BYTES, SEGMENT_BYTES};

const HEADER_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub micros: i64,
    pub text: Vec<u8>,
}

impl Record {
    /// What follows it begins with a new line.
    pub const LOSS: Self = Self { micros: 0, text: Vec::new() };
    pub const MOST_BYTES: usize = HEADER_BYTES + RECORD_BYTES;

    /// Takes a record off the start of `bytes`. `None` at the end, and at one that is torn or is none of ours.
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let (micros, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let micros = i64::from_le_bytes(*micros);
        let length = u32::from_le_bytes(*length) as usize;
        if length > RECORD_BYTES || (micros == 0 && length > 0) {
            return None;
        }
        let (text, rest) = rest.split_at_checked(length)?;
        *bytes = rest;
        Some(Self { micros, text: text.into() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.micros.to_le_bytes()[..], &(self.text.len() as u32).to_le_bytes(), &self.text].concat()
    }

    pub fn size(&self) -> u64 {
        (HEADER_BYTES + self.text.len()) as u64
    }

    pub fn is_start(&self) -> bool {
        self.text.is_empty() && *self != Self::LOSS
    }
}

/// What a source of records gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Record(Record),
    /// Records are missing here. The next one may begin within a line.
    Gap(Gap),
}

/// Why a log lacks something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    NotKept,
    NotWritten,
    NotShipped,
}

impl Gap {
    /// The line that stands in its place.
    pub fn marker(self) -> &'static str {
        match self {
            Self::NotKept => "[hearth: output is missing here: a log keeps only its newest part]\n",
            Self::NotWritten => {
                "[hearth: output may be missing here: a disk was full, or the Machine or its host went down]\n"
            }
            Self::NotShipped => {
                "[hearth: output may be missing here: this is the shipped copy, and its host did not send more]\n"
            }
        }
    }
}

/// How a segment that has been read ended.
#[derive(Clone, Copy, Debug)]
pub struct SegmentEnd {
    pub number: u64,
    /// The size of its whole records.
    pub bytes: u64,
    /// Something follows those that is no record.
    pub is_torn: bool,
}

impl SegmentEnd {
    /// What is missing between the segment before, if there is one, and the segment `number` with its `first` record.
    pub fn gap_before(earlier: Option<Self>, number: u64, first: &Record) -> Option<Gap> {
        let Some(earlier) = earlier else { return (number > 0).then_some(Gap::NotKept) };
        // A segment is begun only by a new daemon, or for a record that did not fit in the last.
        let is_complete = first.text.is_empty() || earlier.bytes + first.size() > SEGMENT_BYTES;
        if number != earlier.number + 1 || !is_complete {
            return Some(Gap::NotKept);
        }
        earlier.is_torn.then_some(Gap::NotWritten)
    }
}
