//! The main process's output, kept on disk within a fixed size.
//!
//! It lies in files called `log.N`, each a run of [`Record`]s. A file only grows, and only by the daemon that made
//! it, so nothing ever follows a record that a crash has torn. When the newest is full a next one is started, and
//! the oldest are removed. The empty file `log.open` is there while the log may lack its end.

mod cursor;
pub mod mirror;
pub mod shipping;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hearth_sandbox::log::{PIECE_BYTES, Query, Record, expired_segments};
pub use hearth_sandbox::log::{RECORD_BYTES, SEGMENT_BYTES};

use self::cursor::Cursor;
pub use self::writer::Writer;
use crate::state::open_plain;

const OPEN: &str = "log.open";
/// The workload can write to the folder.
const MOST_FILES: usize = 128;

pub type Reader = hearth_sandbox::log::Reader<Cursor>;

/// Reads the log in `folder` as text, also while it grows.
pub fn open(folder: &Path, query: Query) -> io::Result<Reader> {
    Reader::open(|| Cursor::new(folder), query)
}

/// Whether it is still being written. If its writer is gone, that was cut off.
pub fn is_open(folder: &Path) -> bool {
    folder.join(OPEN).symlink_metadata().is_ok()
}

fn set_open(folder: &Path) -> io::Result<()> {
    open_plain(&folder.join(OPEN), File::options().write(true).create(true)).map(drop)
}

/// Puts a log that lacks nothing at its end on disk, and notes that it is whole.
pub fn close(folder: &Path) -> io::Result<()> {
    if !is_open(folder) {
        return Ok(());
    }
    for number in segments(folder)? {
        open_plain(&segment_path(folder, number), File::options().read(true))?.sync_data()?;
    }
    fs::remove_file(folder.join(OPEN))
}

/// The number of the first file that would come after all in `folder`.
pub fn next_segment(folder: &Path) -> io::Result<u64> {
    Ok(segments(folder)?.pop().map_or(0, |last| last + 1))
}

/// The whole records from `offset` on, and at least a shipped piece of them if the file has that.
///
/// They come from one read. The writer takes back a record that did not fit on the disk, and a second read could
/// find another in its place.
fn records_at(file: &File, offset: u64) -> io::Result<Vec<Record>> {
    let left = file.metadata()?.len().min(SEGMENT_BYTES).saturating_sub(offset);
    let mut bytes = vec![0; (left as usize).min(PIECE_BYTES + Record::MOST_BYTES)];
    let count = file.read_at(&mut bytes, offset)?;
    let mut rest = &bytes[..count];
    Ok(std::iter::from_fn(|| Record::take(&mut rest)).collect())
}

fn remove_expired(folder: &Path) -> io::Result<()> {
    let size = |number| segment_path(folder, number).symlink_metadata().map_or(0, |found| found.len());
    let sizes = Vec::from_iter(segments(folder)?.into_iter().map(|number| (number, size(number))));
    for number in expired_segments(&sizes, 1) {
        match fs::remove_file(segment_path(folder, number)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(())
}

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("log.{number}"))
}

/// The numbers of the files that exist, in order.
fn segments(folder: &Path) -> io::Result<Vec<u64>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("log.")?.parse::<u32>().ok();
    let mut numbers: Vec<u64> =
        entries.flatten().take(MOST_FILES).filter_map(number).map(u64::from).collect();
    numbers.sort_unstable();
    Ok(numbers)
}
