//! Cuts the log into the pieces that the blob store keeps.
//!
//! Where a piece starts depends only on the log, so sending one again replaces it and repeats nothing. While the
//! last piece grows only its end is sent. It is sent whole once it is full, or its segment is known to end with it.

use std::fs::File;
use std::io;
use std::path::Path;

use hearth_sandbox::log::{GOES_ON, PIECE_BYTES};
use serde::{Deserialize, Serialize};

use super::{is_open, records_at, segment_path, segments};
use crate::state::open_plain;

/// Where a piece lies in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
    length: usize,
    /// The time of its first record. After a crash, a daemon of the first release may have written others in its place.
    micros: i64,
    /// Its segment was known to end with it.
    #[serde(default)]
    is_last: bool,
}

/// The end of a piece is sent again with what follows until it is this long, which bounds how many parts a piece has.
const PART_BYTES: usize = 2048;

impl Place {
    /// Whether both are one piece, which may have grown.
    pub fn is_same_piece(self, other: Self) -> bool {
        self.segment == other.segment && self.offset == other.offset && self.micros == other.micros
    }

    /// From which byte on this piece is to be sent, if the last one was `sent` from `start` on.
    pub fn start_after(self, sent: Self, start: usize) -> usize {
        if !self.is_same_piece(sent)
            || self.is_last
            || self.length >= PIECE_BYTES
            || self.length < sent.length
        {
            0
        } else if sent.length >= start + PART_BYTES {
            sent.length
        } else {
            start
        }
    }
}

/// The first piece that has something which was not in `sent` or before it.
pub fn next_piece(folder: &Path, sent: Place) -> io::Result<Option<(Place, Vec<u8>)>> {
    // Before the files are read, so that one which counts as finished cannot grow meanwhile.
    let is_log_open = is_open(folder);
    let numbers = segments(folder)?;
    for &segment in numbers.iter().filter(|segment| **segment >= sent.segment) {
        let is_finished = !is_log_open || Some(&segment) != numbers.last();
        let file = open_plain(&segment_path(folder, segment), File::options().read(true))?;
        let file_bytes = file.metadata()?.len();
        let mut offset = 0;
        if segment == sent.segment {
            let sent_end = sent.offset + sent.length as u64;
            if file_bytes == sent_end && (sent.is_last || !is_finished) {
                continue;
            }
            if records_at(&file, sent.offset)?.first().is_some_and(|first| first.micros == sent.micros) {
                let is_followed = sent.length >= PIECE_BYTES && file_bytes > sent_end;
                offset = if is_followed { sent_end } else { sent.offset };
            }
        }
        let records = records_at(&file, offset)?;
        let Some(first) = records.first() else { continue };
        let mut bytes = Vec::new();
        for record in &records {
            if bytes.len() < PIECE_BYTES {
                bytes.extend(record.to_bytes());
            }
        }
        let is_last = is_finished && offset + bytes.len() as u64 == file_bytes;
        let place = Place { segment, offset, length: bytes.len(), micros: first.micros, is_last };
        if place != sent {
            bytes.extend((!is_last).then_some(GOES_ON));
            return Ok(Some((place, bytes)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::log::{Record, Writer};

    #[test]
    fn the_pieces_hold_each_record_once_however_often_the_shipper_starts_over() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        let mut stored = BTreeMap::new();
        let mut ship = |mut sent: Place| {
            while let Some((place, bytes)) = next_piece(folder.path(), sent).unwrap() {
                stored.insert((place.segment, place.offset), bytes);
                sent = place;
            }
            sent
        };
        let mut writer = Writer::open(folder.path(), 0).unwrap();
        let mut written = Vec::new();
        let mut sent = Place::default();
        for round in 0..80u8 {
            let text = vec![round; random.usize(..300_000) >> (round % 2 * 10)];
            writer.append(&text);
            written.extend(text);
            sent = ship(if round % 25 == 0 { Place::default() } else { sent });
        }
        assert!(sent.segment > 0 && !sent.is_last);
        writer.close().unwrap();
        ship(sent);

        let mut shipped = Vec::new();
        for ((segment, offset), bytes) in &stored {
            let mut rest = &bytes[..];
            while let Some(record) = Record::take(&mut rest) {
                shipped.extend(record.text);
            }
            let is_followed = stored.range((*segment, offset + 1)..(segment + 1, 0)).next().is_some();
            assert_eq!(rest == [GOES_ON], is_followed);
        }
        assert!(shipped == written);
    }
}
