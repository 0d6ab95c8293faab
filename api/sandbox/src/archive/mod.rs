//! Packs a folder as a tar archive, and unpacks one that cannot be trusted.
//!
//! Errors have these kinds: `InvalidData` for an archive that breaks a rule, `FileTooLarge` for one past
//! a limit, and `StorageFull` when the disk is.

mod batch;
mod extract;
mod pack;
mod staged;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};

use tar::{Archive, Entry};

pub use self::extract::{Links, extract};
pub use self::pack::{Measure, measure, pack};
pub use self::staged::{Policy, STAGED_PREFIX, Staged, ensure_room};
use crate::limits::{ARCHIVE_MEMBERS, TRANSFER_BYTES};

/// The tar crate reads a member's long name and attributes into memory, whatever their size.
const HEADER_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 512;

/// Calls `visit` for each member, within the limits, and then reads `archive` to its very end.
pub fn for_each_member(
    archive: &mut dyn Read,
    mut visit: impl FnMut(&mut Entry<'_, Blocks<'_>>) -> io::Result<()>,
) -> io::Result<()> {
    let allowance = Cell::new(HEADER_BYTES);
    let mut archive = Archive::new(Blocks { inner: archive, position: 0, allowance: &allowance });
    let mut total = 0u64;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry.map_err(|error| match error.kind() {
            ErrorKind::Other => broken(
                "it is not a tar archive, or is damaged; one that is compressed must be unpacked first",
            ),
            _ => error,
        })?;
        total = total.saturating_add(entry.size());
        check_limits(count + 1, total)?;
        allowance.set(entry.size() + HEADER_BYTES);
        visit(&mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(HEADER_BYTES);
    }
    allowance.set(TRANSFER_BYTES);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// Fails if an archive with this much in it could not be unpacked.
pub fn check_limits(members: usize, bytes: u64) -> io::Result<()> {
    if members > ARCHIVE_MEMBERS || bytes > TRANSFER_BYTES {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            "it is past the limit of 1,000,000 files or of 64 GiB",
        ));
    }
    Ok(())
}

fn broken(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}

/// An archive as whole blocks, which fails once its allowance is spent.
pub struct Blocks<'a> {
    inner: &'a mut dyn Read,
    position: u64,
    allowance: &'a Cell<u64>,
}

impl Read for Blocks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.inner.read(buffer)?;
        // umoci leaves its last file unpadded, which Go's reader and so Docker accept. Only between members
        // is the allowance this low, so a file that is cut short is never filled up.
        if count == 0 && self.allowance.get() <= HEADER_BYTES {
            count =
                ((self.position.next_multiple_of(BLOCK_BYTES) - self.position) as usize).min(buffer.len());
            buffer[..count].fill(0);
        }
        self.position += count as u64;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| broken("a header is larger than the limit of 1 MiB"))?);
        Ok(count)
    }
}
