//! Packs a container's disk. Snapshots are kept, so every later release must read this form.
//!
//! It is the disk's overlay upper folders as [`Packer`] writes them, compressed with zstd.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use hearth_disk::Space;
use hearth_guest::container::IdMap;
use hearth_guest::upper::{Packer, Purpose};
use hearth_types::limits::BLOB_BYTES;
use tokio_util::sync::CancellationToken;

use crate::image::unpack::opaque_attribute;
use crate::threads;

/// The machine is frozen meanwhile, so speed counts for more than size.
pub const LEVEL: i32 = 1;

/// Fills `file` with what `write` gives, as a blob.
pub fn compress(
    file: File,
    cancelled: &CancellationToken,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<File> {
    let mut encoder = zstd::Encoder::new(Bounded { file, written: 0, cancelled }, LEVEL)?;
    encoder.include_checksum(true)?;
    write(&mut encoder)?;
    Ok(encoder.finish()?.file)
}

/// It takes over the calling thread's root, so that no link in the disk can lead out of it.
pub fn disk(disk: &Path, ids: Option<IdMap>, out: impl Write) -> Result<()> {
    threads::confine_thread(disk)?;
    let mut packer = Packer::new(out, Purpose::Snapshot, opaque_attribute()).of_container(ids);
    packer.add_folder(Path::new("."), Path::new("."))?;
    Ok(packer.finish()?)
}

pub fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, "it packs to more than the limit of 8 GiB")
}

/// A file that takes no more than one blob, and nothing once nobody wants it.
struct Bounded<'a> {
    file: File,
    written: u64,
    cancelled: &'a CancellationToken,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written += bytes.len() as u64;
        if self.written > BLOB_BYTES {
            return Err(too_large());
        }
        if Space::of_file(&self.file)?.spare_bytes() == 0 {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "its host's disk has no room to pack it"));
        }
        if self.cancelled.is_cancelled() {
            return Err(io::Error::other("it is no longer wanted"));
        }
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
