//! The logs that hosts have shipped, which outlast their Machines.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hearth_sandbox::log::{PIECE_BYTES, Record};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{Blobs, LOGS, Space, failed, if_found};
use crate::error::Result;

/// Of one log, at 4 MiB each. The newest of them is still being filled.
const KEPT_SEGMENTS: u32 = 4;
const CONCURRENT_READS: usize = 16;

/// One Machine's log.
pub struct Log<'a> {
    pub space: &'a Space,
    pub machine: &'a str,
    pub uid: &'a str,
}

/// The segment and the index of a piece.
fn place(piece: &ObjectMeta) -> Option<(u32, u32)> {
    let (segment, offset) = piece.location.filename()?.split_once('-')?;
    Some((segment.parse().ok()?, offset.parse().ok()?))
}

impl Blobs {
    pub async fn put_log_piece(
        &self,
        Log { space, machine, uid }: Log<'_>,
        (segment, offset): (u32, u32),
        records: Bytes,
    ) -> Result<()> {
        // Pieces start at least this far apart, so whatever a workload does to its log, a segment has only so many.
        let key = space.key(&[LOGS, machine, uid, &format!("{segment}-{}", offset as usize / PIECE_BYTES)]);
        self.store.put(&key, records.into()).await.map_err(failed)?;
        if offset == 0 && segment >= KEPT_SEGMENTS {
            for piece in self.list(&space.key(&[LOGS, machine, uid])).await? {
                if place(&piece).is_some_and(|(old, _)| old <= segment - KEPT_SEGMENTS) {
                    self.delete(&piece.location).await?;
                }
            }
        }
        Ok(())
    }

    /// `None` if nothing of it is here.
    pub async fn read_log(&self, Log { space, machine, uid }: Log<'_>) -> Result<Option<Vec<Record>>> {
        let mut pieces = self.list(&space.key(&[LOGS, machine, uid])).await?;
        pieces.sort_by_key(place);
        let reads = Vec::from_iter(pieces.iter().map(|piece| self.read_piece(piece)));
        let records = stream::iter(reads).buffered(CONCURRENT_READS).try_concat().await?;
        Ok(Some(records).filter(|records| !records.is_empty()))
    }

    async fn read_piece(&self, piece: &ObjectMeta) -> Result<Vec<Record>> {
        let Some(found) = if_found(self.store.get(&piece.location).await)? else { return Ok(Vec::new()) };
        let mut bytes = Cursor::new(found.bytes().await.map_err(failed)?);
        Ok(std::iter::from_fn(|| Record::read(|buffer| bytes.read_exact(buffer))).collect())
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
