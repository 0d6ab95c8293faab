//! The folder in which the daemon keeps its log and its result.
//!
//! The agent reads it when the machine is down. A workload with no user namespace of its own can write there, so nothing in it is
//! trusted to be a plain file, or of a sane size.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use crate::protocol::{Cause, MainState, MainStatus};

const RESULT: &str = "result.json";
/// One block, which all but the longest explanations fit in.
const RESULT_ROOM: usize = 4096;
const MAX_RESULT_BYTES: u64 = 64 << 10;

/// Opens a regular file. It follows no link, and does not wait on a FIFO.
pub fn open_plain(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// Takes away the calling thread's right to the folder, for good. Every thread does that before it follows a path that the
/// workload can bend.
pub(crate) fn give_up_access() {
    // Where it fails, there was no such right to give up.
    let _ = rustix::thread::set_thread_groups(&[]);
}

fn open_result(folder: &Path) -> io::Result<File> {
    open_plain(&folder.join(RESULT), OpenOptions::new().write(true).create(true).truncate(false))
}

/// Takes the room for the result before the command runs, which may fill the disk. Blanks read as no result.
pub fn make_room_for_result(folder: &Path) -> io::Result<()> {
    open_result(folder)?.write_all_at(&[b' '; RESULT_ROOM], 0)
}

/// Records that the command has come to its own end for good, if it has, in case the machine goes down before the agent
/// hears. Gives the file, which is still to be synced.
pub fn write_result(folder: &Path, status: &MainStatus) -> io::Result<Option<File>> {
    if status.state != MainState::Ended
        || status.last_exit.as_ref().is_none_or(|exit| exit.cause == Cause::Stopped)
    {
        return Ok(None);
    }
    let file = open_result(folder)?;
    let text = serde_json::to_vec(status)?;
    file.write_all_at(&text, 0)?;
    file.set_len(text.len() as u64)?;
    Ok(Some(file))
}

pub fn read_result(folder: &Path) -> Option<MainStatus> {
    let file = open_plain(&folder.join(RESULT), OpenOptions::new().read(true)).ok()?;
    serde_json::from_reader(io::BufReader::new(file.take(MAX_RESULT_BYTES))).ok()
}
