//! Keeps what is fetched, unpacked or copied for a machine out of the room that the host keeps back.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use hearth_disk::Space;

/// A small file of an archive takes eight times as much on disk.
const CHECK_EVERY_BYTES: usize = 128 << 10;

fn too_full() -> io::Error {
    io::Error::new(ErrorKind::StorageFull, "the host's disk has no room for it")
}

/// Fails unless the disk of `path` can spare so much.
pub fn require(path: &Path, bytes: u64) -> io::Result<()> {
    if Space::of(path)?.spare_bytes() < bytes { Err(too_full()) } else { Ok(()) }
}

/// A reader whose bytes end up on a disk. It fails once that has nothing to spare.
pub struct WhileRoom<R> {
    inner: R,
    /// Any file there. A thread that is confined to an image has no path to it.
    disk: File,
    unchecked: usize,
}

impl<R> WhileRoom<R> {
    pub fn new(inner: R, disk: File) -> Self {
        Self { inner, disk, unchecked: 0 }
    }
}

impl<R: Read> Read for WhileRoom<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unchecked >= CHECK_EVERY_BYTES {
            self.unchecked = 0;
            if Space::of_file(&self.disk)?.spare_bytes() == 0 {
                return Err(too_full());
            }
        }
        let count = self.inner.read(buffer)?;
        self.unchecked += count;
        Ok(count)
    }
}
