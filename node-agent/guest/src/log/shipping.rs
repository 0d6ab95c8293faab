//! Cuts the log into the pieces that the blob store keeps.
//!
//! Where a piece starts depends only on the log, so sending one again replaces it and repeats nothing. The last
//! piece is sent again as it grows.

use std::fs::File;
use std::io;
use std::path::Path;

use hearth_sandbox::log::PIECE_BYTES;
use serde::{Deserialize, Serialize};

use super::{SEGMENT_BYTES, record_at, segment_path, segments};
use crate::state::open_plain;

/// Where a piece lies in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
    length: usize,
    /// The time of its first record. A guest that crashed may have written others in its place.
    micros: i64,
}

/// The first piece that has something which was not in `sent` or before it.
pub fn next_piece(folder: &Path, sent: Place) -> io::Result<Option<(Place, Vec<u8>)>> {
    for segment in segments(folder)?.into_iter().filter(|segment| *segment >= sent.segment) {
        let file = open_plain(&segment_path(folder, segment), File::options().read(true))?;
        if segment == sent.segment && file.metadata()?.len() == sent.offset + sent.length as u64 {
            continue;
        }
        let is_intact = segment == sent.segment
            && record_at(&file, sent.offset).is_some_and(|first| first.micros == sent.micros);
        let offset = match is_intact {
            true if sent.length >= PIECE_BYTES => sent.offset + sent.length as u64,
            true => sent.offset,
            false => 0,
        };
        let (mut bytes, mut micros) = (Vec::new(), None);
        while bytes.len() < PIECE_BYTES
            && offset < SEGMENT_BYTES
            && let Some(record) = record_at(&file, offset + bytes.len() as u64)
        {
            micros.get_or_insert(record.micros);
            bytes.extend(record.to_bytes());
        }
        let place = micros.map(|micros| Place { segment, offset, length: bytes.len(), micros });
        if let Some(place) = place.filter(|place| *place != sent) {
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
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
        let (mut writer, mut written) = (Writer::open(folder.path()).unwrap(), Vec::new());
        let (mut stored, mut sent) = (BTreeMap::new(), Place::default());
        for round in 0..80u8 {
            let text = vec![round; random.usize(..300_000) >> (round % 2 * 10)];
            writer.append(&text).unwrap();
            written.extend(text);
            if round % 25 == 0 {
                sent = Place::default();
            }
            while let Some((place, bytes)) = next_piece(folder.path(), sent).unwrap() {
                stored.insert((place.segment, place.offset), bytes);
                sent = place;
            }
        }
        assert!(sent.segment > 0);
        let mut all = io::Cursor::new(Vec::from_iter(stored.into_values()).concat());
        let records = std::iter::from_fn(|| Record::read(|buffer| io::Read::read_exact(&mut all, buffer)));
        assert!(records.flat_map(|record| record.text).eq(written));
    }
}
