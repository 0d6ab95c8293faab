//! Keeps a copy of a microVM's log on its host, which has no other way to it once the guest is down.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{SEGMENT_BYTES, remove_expired, segment_path, segments, set_open};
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

/// Adds the piece that was given for `after` to the copy. Two who copy at once write the same bytes to the same
/// place. Whatever the guest sends, the copy is no larger than a log.
pub fn add_piece(folder: &Path, after: SegmentQuery, piece: &[u8]) -> io::Result<()> {
    let (number, bytes) = piece.split_first_chunk::<NUMBER_BYTES>().ok_or(ErrorKind::InvalidData)?;
    let number = u64::from_le_bytes(*number);
    let offset = if number == after.number { after.offset } else { 0 };
    if !(after.number..u32::MAX.into()).contains(&number) || offset + bytes.len() as u64 > SEGMENT_BYTES {
        return Err(ErrorKind::InvalidData.into());
    }
    let path = segment_path(folder, number);
    // The other may have closed the copy since.
    if path.metadata().is_ok_and(|found| found.len() >= offset + bytes.len() as u64) {
        return Ok(());
    }
    set_open(folder)?;
    let file = open_plain(&path, File::options().write(true).create(true))?;
    if offset == 0 {
        remove_expired(folder)?;
    }
    file.write_all_at(bytes, offset)
}
