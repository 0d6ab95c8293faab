//! The folder in which the daemon keeps its log and its result.
//!
//! The agent reads it when the machine is down. The workload can write there, so nothing in it is
//! trusted to be a plain file, or of a sane size.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::protocol::MainStatus;

const RESULT: &str = "result.json";
const MAX_RESULT_BYTES: u64 = 64 << 10;

/// Opens a regular file. It follows no link, and does not wait on a FIFO.
pub fn open_plain(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// Records that the command has ended for good, in case the machine goes down before the agent hears.
pub fn write_result(folder: &Path, status: &MainStatus) -> io::Result<()> {
    let mut file =
        open_plain(&folder.join(RESULT), OpenOptions::new().write(true).create(true).truncate(true))?;
    file.write_all(&serde_json::to_vec(status)?)
}

pub fn read_result(folder: &Path) -> Option<MainStatus> {
    let file = open_plain(&folder.join(RESULT), OpenOptions::new().read(true)).ok()?;
    serde_json::from_reader(io::BufReader::new(file.take(MAX_RESULT_BYTES))).ok()
}
