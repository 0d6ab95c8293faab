//! The logs that hosts have shipped, which outlast their Machines.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hearth_sandbox::log::{Entry, Gap, PIECE_BYTES, Record, SegmentEnd, expired_segments};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{Blobs, LOGS, Space, failed, if_found};
use crate::error::Result;

/// Of one log, at 4 MiB each, beside the one that is still being filled.
const KEPT_SEGMENTS: u32 = 3;
const CONCURRENT_READS: usize = 16;

/// One Machine's log.
pub struct Log<'a> {
    pub space: &'a Space,
    pub machine: &'a str,
    pub uid: &'a str,
}

/// The segment and the index of a piece, and where in that this part of it starts.
fn place(part: &ObjectMeta) -> Option<(u32, u32, u32)> {
    let mut numbers = part.location.filename()?.split('-').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next().unwrap_or(Ok(0)).ok()?))
}

struct Piece {
    segment: u64,
    /// Its offset, divided by [`PIECE_BYTES`].
    index: u64,
    /// Where in it `bytes` start.
    start: u64,
    bytes: Bytes,
}

/// Adds to each piece the later parts of it, which are in order. Any part may have been sent again with more in it.
fn assemble(parts: impl Iterator<Item = Piece>) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for part in parts {
        let reaches_it = |piece: &&mut Piece| {
            piece.segment == part.segment
                && piece.index == part.index
                && part.start <= piece.start + piece.bytes.len() as u64
        };
        match pieces.last_mut().filter(reaches_it) {
            None => pieces.push(part),
            Some(piece) => {
                let kept = (part.start - piece.start) as usize;
                // One byte more is only the one that says that more follows.
                if kept + part.bytes.len() > piece.bytes.len() + 1 {
                    piece.bytes = [&piece.bytes[..kept], &part.bytes].concat().into();
                }
            }
        }
    }
    pieces
}

/// The records of pieces that are in order, and the gaps between them.
fn join(pieces: impl Iterator<Item = Piece>) -> Vec<Entry> {
    const STEP: u64 = PIECE_BYTES as u64;
    let mut entries = Vec::new();
    let mut earlier: Option<SegmentEnd> = None;
    // After a gap, only the index says where a piece starts. `earlier.bytes` may then be short by this much.
    let mut doubt = 0;
    let mut was_full = false;
    for piece in pieces {
        let mut rest = &piece.bytes[..];
        let records = Vec::from_iter(std::iter::from_fn(|| Record::take(&mut rest)));
        let Some(first) = records.first() else { continue };
        let fits = |end: &SegmentEnd| {
            let indexes = end.bytes / STEP..=(end.bytes + doubt) / STEP;
            was_full && end.number == piece.segment && indexes.contains(&piece.index)
        };
        let mut offset = piece.index * STEP;
        let has_gap = if piece.start > 0 {
            doubt = if piece.index == 0 { 0 } else { STEP - 1 };
            true
        } else if let Some(end) = earlier.filter(fits) {
            offset = end.bytes;
            false
        } else if piece.index == 0 {
            let longest = earlier.map(|end| SegmentEnd { bytes: end.bytes + doubt, ..end });
            doubt = 0;
            SegmentEnd::gap_before(longest, piece.segment, first).is_some()
        } else {
            doubt = STEP - 1;
            true
        };
        if has_gap {
            entries.push(Entry::Gap(if earlier.is_some() { Gap::NotShipped } else { Gap::NotKept }));
        }
        let length = piece.start + (piece.bytes.len() - rest.len()) as u64;
        was_full = length >= STEP;
        // What is left over is either the byte that says that more follows, or a torn record.
        earlier =
            Some(SegmentEnd { number: piece.segment, bytes: offset + length, is_torn: !rest.is_empty() });
        entries.extend(records.into_iter().map(Entry::Record));
    }
    if earlier.is_some_and(|end| end.is_torn) {
        entries.push(Entry::Gap(Gap::NotShipped));
    }
    entries
}

impl Blobs {
    pub async fn put_log_piece(
        &self,
        Log { space, machine, uid }: Log<'_>,
        (segment, offset): (u32, u32),
        start: u32,
        records: Bytes,
    ) -> Result<()> {
        // Pieces start at least this far apart, so whatever a workload does to its log, a segment has only so many.
        let mut name = format!("{segment}-{}", offset as usize / PIECE_BYTES);
        if start > 0 {
            name += &format!("-{start}");
        }
        let key = space.key(&[LOGS, machine, uid, &name]);
        self.store.put(&key, records.into()).await.map_err(failed)?;
        if offset == 0 && start == 0 && segment > KEPT_SEGMENTS {
            self.remove_expired_pieces(Log { space, machine, uid }).await?;
        }
        Ok(())
    }

    async fn remove_expired_pieces(&self, Log { space, machine, uid }: Log<'_>) -> Result<()> {
        let pieces = self.list(&space.key(&[LOGS, machine, uid])).await?;
        let segment_of = |piece| place(piece).map(|(segment, ..)| u64::from(segment));
        let mut sizes = BTreeMap::<u64, u64>::new();
        for piece in &pieces {
            if let Some((segment, _, 0)) = place(piece) {
                *sizes.entry(segment.into()).or_default() += piece.size;
            }
        }
        let expired = expired_segments(&Vec::from_iter(sizes), KEPT_SEGMENTS.into());
        for piece in &pieces {
            if segment_of(piece).is_some_and(|segment| expired.contains(&segment)) {
                self.delete(&piece.location).await?;
            }
        }
        Ok(())
    }

    /// `None` if nothing of it is here.
    pub async fn read_log(&self, Log { space, machine, uid }: Log<'_>) -> Result<Option<Vec<Entry>>> {
        let mut listed = self.list(&space.key(&[LOGS, machine, uid])).await?;
        listed.sort_by_key(place);
        // A piece that is full was last sent whole.
        listed.dedup_by(|later, piece| {
            let of = |part: &ObjectMeta| place(part).map(|(segment, index, _)| (segment, index));
            piece.size > PIECE_BYTES as u64 && of(later) == of(piece)
        });
        let reads = Vec::from_iter(listed.iter().map(|piece| self.read_piece(piece)));
        let pieces: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
        let entries = join(assemble(pieces.into_iter().flatten()).into_iter());
        Ok(Some(entries).filter(|entries| !entries.is_empty()))
    }

    async fn read_piece(&self, piece: &ObjectMeta) -> Result<Option<Piece>> {
        let Some((segment, index, start)) = place(piece) else { return Ok(None) };
        let Some(found) = if_found(self.store.get(&piece.location).await)? else { return Ok(None) };
        let bytes = found.bytes().await.map_err(failed)?;
        Ok(Some(Piece { segment: segment.into(), index: index.into(), start: start.into(), bytes }))
    }

    /// The UID of each Machine of this name that has a log here, and when that was last added to. The latest is last.
    pub async fn logs_of(&self, space: &Space, machine: &str) -> Result<Vec<(String, SystemTime)>> {
        let mut logs = BTreeMap::<String, SystemTime>::new();
        for piece in self.list(&space.key(&[LOGS, machine])).await? {
            let Some(uid) = piece.location.parts().nth(3) else { continue };
            let latest = logs.entry(uid.as_ref().into()).or_insert(SystemTime::UNIX_EPOCH);
            *latest = SystemTime::from(piece.last_modified).max(*latest);
        }
        let mut logs = Vec::from_iter(logs);
        logs.sort_by_key(|(_, written)| *written);
        Ok(logs)
    }

    /// The names of the Machines that have a log here.
    pub async fn logged_machines(&self, space: &Space) -> Result<Vec<String>> {
        self.folders(Some(&space.key(&[LOGS]))).await
    }
}

#[cfg(test)]
mod tests {
    use hearth_sandbox::log::{GOES_ON, SEGMENT_BYTES};

    use super::*;

    /// Two full segments. Without `says_more`, they are as the first release shipped them.
    fn pieces(says_more: bool) -> Vec<Piece> {
        let record = Record { micros: 1, text: vec![b'x'; 13_000] };
        let count = (SEGMENT_BYTES / record.size()) as usize;
        let mut pieces = Vec::new();
        for segment in 0..2 {
            for first in (0..count).step_by(6) {
                let mut bytes = record.to_bytes().repeat(6.min(count - first));
                bytes.extend((says_more && first + 6 < count).then_some(GOES_ON));
                let index = first as u64 * record.size() / PIECE_BYTES as u64;
                pieces.push(Piece { segment, index, start: 0, bytes: bytes.into() });
            }
        }
        pieces
    }

    fn gaps(pieces: Vec<Piece>) -> usize {
        join(pieces.into_iter()).iter().filter(|entry| matches!(entry, Entry::Gap(_))).count()
    }

    #[test]
    fn any_piece_that_is_missing_or_torn_is_one_gap() {
        for says_more in [true, false] {
            assert_eq!(gaps(pieces(says_more)), 0);
            let count = pieces(says_more).len();
            // Only the byte at the end of the one before tells that the very last is missing.
            for lost in 0..count - usize::from(!says_more) {
                let mut without = pieces(says_more);
                without.remove(lost);
                assert_eq!(gaps(without), 1, "without piece {lost}");
                let mut torn = pieces(says_more);
                torn[lost].bytes.truncate(20_000);
                assert_eq!(gaps(torn), 1, "with piece {lost} torn");
            }
        }
    }
}
