//! Writes a file under another name, so that the old one stays whole until the new one is.
//!
//! A file gets its name only once its data is on disk. So a power cut leaves the old file or the new, never a part.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, Mode, OFlags, fchmod, fstatvfs, openat, renameat, unlinkat};

use crate::limits::TRANSFER_BYTES;
use crate::pipe::CHUNK_BYTES;

/// How the name of a file starts until it is whole.
pub const STAGED_PREFIX: &str = ".hearth-";
/// How much is written between two looks at the free space.
const CHECK_EVERY_BYTES: u64 = 4 << 20;

/// How new files are made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// The user and group that get them. With `None` they are the caller's.
    pub owner: Option<(u32, u32)>,
    /// The free space that must be left.
    pub reserve_bytes: u64,
}

/// Fails, with the free space, unless `bytes` more fit beside the reserve on the filesystem of `place`.
pub fn ensure_room(place: impl AsFd, bytes: u64, reserve_bytes: u64) -> io::Result<()> {
    let Some(disk) = fstatvfs(place).ok().filter(|disk| disk.f_blocks > 0) else { return Ok(()) };
    // On a small tmpfs the usual reserve would be all of it.
    let free = disk.f_bavail * disk.f_frsize;
    let reserve = reserve_bytes.min(disk.f_blocks * disk.f_frsize / 8);
    if free < bytes.saturating_add(reserve) {
        let why = format!("the disk is full: {free} bytes are free, and {reserve} must stay so");
        return Err(io::Error::new(ErrorKind::StorageFull, why));
    }
    Ok(())
}

/// Has `make` create something under a hidden name that is not taken, and gives that name.
pub(super) fn under_free_name<T>(make: impl Fn(&str) -> rustix::io::Result<T>) -> io::Result<(String, T)> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    loop {
        let name = format!("{STAGED_PREFIX}{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        match make(&name) {
            Err(rustix::io::Errno::EXIST) => {}
            made => return Ok((name, made?)),
        }
    }
}

/// A file that is removed on drop, unless it has been given its name.
pub struct Staged<'a> {
    folder: BorrowedFd<'a>,
    name: Option<String>,
    pub file: File,
    reserve_bytes: u64,
}

impl<'a> Staged<'a> {
    pub fn new(folder: BorrowedFd<'a>, mode: u32, policy: Policy) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let (name, file) = under_free_name(|name| openat(folder, name, flags, Mode::WUSR).map(File::from))?;
        let staged = Self { folder, name: Some(name), file, reserve_bytes: policy.reserve_bytes };
        if let Some((uid, gid)) = policy.owner {
            std::os::unix::fs::fchown(&staged.file, Some(uid), Some(gid))?;
        }
        fchmod(&staged.file, Mode::from_raw_mode(mode))?;
        Ok(staged)
    }

    /// Writes all that `from` gives. If `size` is known, anything else is an error.
    pub fn fill(&mut self, from: &mut dyn Read, size: Option<u64>) -> io::Result<()> {
        let too_large = || io::Error::new(ErrorKind::FileTooLarge, "it is past the limit of 64 GiB");
        if size.is_some_and(|size| size > TRANSFER_BYTES) {
            return Err(too_large());
        }
        ensure_room(&self.file, size.unwrap_or(0), self.reserve_bytes)?;
        let mut buffer = vec![0; size.map_or(CHUNK_BYTES, |size| (size as usize).clamp(1, CHUNK_BYTES))];
        let mut total = 0;
        let mut checked = 0;
        while let count @ 1.. = from.read(&mut buffer)? {
            total += count as u64;
            if total > TRANSFER_BYTES {
                return Err(too_large());
            }
            if total - checked >= CHECK_EVERY_BYTES {
                checked = total;
                ensure_room(&self.file, 0, self.reserve_bytes)?;
            }
            self.file.write_all(&buffer[..count])?;
        }
        if size.is_some_and(|size| size != total) {
            return Err(super::broken("it is cut short"));
        }
        Ok(())
    }

    /// Puts it in the place of whatever has this name in its folder. A link there is replaced, not followed.
    pub fn commit(mut self, name: &OsStr) -> io::Result<()> {
        self.file.sync_all()?;
        renameat(self.folder, self.name.as_deref().unwrap_or_default(), self.folder, name)?;
        self.name = None;
        Ok(())
    }

    /// Leaves it under its hidden name, for a caller that syncs and names many files at once.
    pub(super) fn keep(mut self) -> io::Result<(String, File)> {
        let file = self.file.try_clone()?;
        Ok((self.name.take().unwrap_or_default(), file))
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = unlinkat(self.folder, name, AtFlags::empty());
        }
    }
}
