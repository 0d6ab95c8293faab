//! Keeps a copy of a microVM's log on its host, which has no other way to it once the guest is down.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{SEGMENT_BYTES, segment_path, segments};
use crate::protocol::SegmentQuery;
use crate::state::open_plain;

const PIECE_BYTES: u64 = 512 << 10;
const NUMBER_BYTES: usize = size_of::<u64>();

/// How far the copy in `folder` goes.
pub fn position(folder: &Path) -> io::Result<SegmentQuery> {
    let Some(number) = segments(folder)?.pop() else { return Ok(SegmentQuery::default()) };
    Ok(SegmentQuery { number, offset: segment_path(folder, number).metadata()?.len(), wait_ms: 0 })
}

/// The next piece of the log in `folder`, or nothing.
pub fn next_piece(folder: &Path, after: SegmentQuery) -> io::Result<Vec<u8>> {
    for number in segments(folder)?.into_iter().filter(|number| *number >= after.number) {
        let file = open_plain(&segment_path(folder, number), File::options().read(true))?;
        let offset = if number == after.number { after.offset } else { 0 };
        let mut bytes = vec![0; file.metadata()?.len().saturating_sub(offset).min(PIECE_BYTES) as usize];
        if !bytes.is_empty() {
            file.read_exact_at(&mut bytes, offset)?;
            return Ok([&number.to_le_bytes()[..], &bytes].concat());
        }
    }
    Ok(Vec::new())
}

/// Adds a piece to the copy. Whatever the guest sends, the copy is no larger than a log.
pub fn add_piece(folder: &Path, piece: &[u8]) -> io::Result<()> {
    let (number, bytes) = piece.split_first_chunk::<NUMBER_BYTES>().ok_or(io::ErrorKind::InvalidData)?;
    let (number, last) = (u64::from_le_bytes(*number), position(folder)?);
    let offset = if number == last.number { last.offset } else { 0 };
    if !(last.number..=u32::MAX.into()).contains(&number) || offset + bytes.len() as u64 > SEGMENT_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    for old in segments(folder)?.into_iter().filter(|old| old + 1 < number) {
        fs::remove_file(segment_path(folder, old))?;
    }
    let file = open_plain(&segment_path(folder, number), File::options().write(true).create(true))?;
    file.write_all_at(bytes, offset)
}

/// Empties the copy, for a guest whose log may be shorter than it was.
pub fn clear(folder: &Path) -> io::Result<()> {
    segments(folder)?.into_iter().try_for_each(|number| fs::remove_file(segment_path(folder, number)))
}
