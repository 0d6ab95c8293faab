//! Room that is kept back in the data folder, so that Hearth still starts, deletes and explains when the disk is full.
//!
//! The reserve is a folder of small files. They are given up one at a time, just before a write that needs one, so a
//! workload that keeps filling the disk gets little of them. Each also gives back an inode. They are made again when
//! there is room.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use crate::Space;

const SLICE_BYTES: u64 = 1 << 20;
const MOST_SLICES: u64 = 64;
/// On a small disk, the reserve is this part of it.
const SHARE_OF_DISK: u64 = 10;
const REFILL_INTERVAL: Duration = Duration::from_secs(1);

/// A process has one data folder.
static RESERVE: OnceLock<Reserve> = OnceLock::new();

struct Reserve {
    data_folder: PathBuf,
    device: u64,
    slices: u64,
    is_refilling: Mutex<bool>,
}

/// Keeps a reserve in this data folder from now on. On a full disk it first makes room for the process to start.
/// It starts a thread.
pub fn keep(data_folder: &Path) -> io::Result<()> {
    let space = Space::of(data_folder)?;
    let device = data_folder.metadata()?.dev();
    let reserve = RESERVE.get_or_init(|| Reserve {
        data_folder: data_folder.into(),
        device,
        slices: (space.total_bytes / SHARE_OF_DISK / SLICE_BYTES).min(MOST_SLICES),
        is_refilling: Mutex::new(false),
    });
    if space.is_full() {
        // The start may need no room at all, and says so itself if it does.
        let _ = with_room(data_folder, || allocate(&tempfile::tempfile_in(data_folder)?));
    }
    reserve.start_refilling();
    Ok(())
}

/// Runs `write`, and again with more of the reserve for as long as it fails for lack of room. `folder` is where it writes.
pub fn with_room<T>(folder: &Path, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match write() {
            Err(error) if is_out_of_room(&error) && make_room(folder) => {}
            result => return result,
        }
    }
}

pub fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Gives up a part of the reserve. False if none is left, or if `path` is on another filesystem.
pub fn make_room(path: &Path) -> bool {
    let Some(reserve) = RESERVE.get() else { return false };
    if !path.metadata().is_ok_and(|found| found.dev() == reserve.device) {
        return false;
    }
    let has_made_room = (0..reserve.slices).any(|number| fs::remove_file(reserve.slice(number)).is_ok());
    reserve.start_refilling();
    has_made_room
}

/// Sets blocks aside for the holes of a file and for `beyond` bytes after its end, where no other writer can take them.
/// False if the disk cannot spare them now.
pub fn set_aside_for(path: &Path, beyond: u64) -> io::Result<bool> {
    let file = File::options().write(true).open(path)?;
    let metadata = file.metadata()?;
    let wanted = metadata.len() + beyond;
    let lacking = wanted.saturating_sub(metadata.blocks() * 512);
    if Space::of(path)?.after(lacking).is_full() {
        return Ok(false);
    }
    rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, wanted)?;
    Ok(true)
}

impl Reserve {
    fn folder(&self) -> PathBuf {
        self.data_folder.join("reserve")
    }

    fn slice(&self, number: u64) -> PathBuf {
        self.folder().join(number.to_string())
    }

    fn first_missing(&self) -> Option<PathBuf> {
        let is_whole = |slice: &PathBuf| slice.metadata().is_ok_and(|found| found.len() == SLICE_BYTES);
        (0..self.slices).map(|number| self.slice(number)).find(|slice| !is_whole(slice))
    }

    fn start_refilling(&'static self) {
        let mut is_refilling = self.is_refilling.lock();
        if !*is_refilling {
            *is_refilling =
                std::thread::Builder::new().name("reserve".into()).spawn(|| self.refill()).is_ok();
        }
    }

    fn refill(&self) {
        loop {
            // Under the lock, so that a slice which goes just now is not left without a thread.
            let mut is_refilling = self.is_refilling.lock();
            let Some(slice) = self.first_missing() else {
                *is_refilling = false;
                return;
            };
            drop(is_refilling);
            if self.make(&slice).is_err() {
                std::thread::sleep(REFILL_INTERVAL);
            }
        }
    }

    fn make(&self, slice: &Path) -> io::Result<()> {
        if Space::of(&self.data_folder)?.after(SLICE_BYTES).is_full() {
            return Err(ErrorKind::StorageFull.into());
        }
        fs::create_dir_all(self.folder())?;
        allocate(&File::create(slice)?)
    }
}

/// The C library's call also works on a filesystem that cannot allocate without writing.
fn allocate(file: &File) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and the descriptor is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, SLICE_BYTES as libc::off_t) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
