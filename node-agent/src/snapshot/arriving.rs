//! Reads memory that the agent is still fetching (`arrival.rs`). The two talk through files, so either can outlive the other.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use super::table::CHUNK_BYTES;
use crate::disk::generation::MEMORY;

/// A byte for each chunk of the memory.
pub const MISSING: &str = "missing";
pub const IS_HERE: u8 = 0;
pub const IS_MISSING: u8 = 1;
/// A pipe to which a guest writes the number of a chunk that it waits for, in 8 bytes with the lowest first.
pub const WANTED: &str = "wanted";
const LOOK_INTERVAL: Duration = Duration::from_millis(1);
const LOOKS_FOR_ONE_REQUEST: u32 = 200;

pub struct Arriving {
    pub memory: File,
    missing: File,
    wanted: File,
}

impl Arriving {
    /// `None` if it has all arrived.
    pub fn open(arrival: &Path) -> io::Result<Option<Self>> {
        let open = || {
            // Also to read, so that it opens while no agent runs.
            let wanted = File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(arrival.join(WANTED))?;
            Ok(Self {
                memory: File::open(arrival.join(MEMORY))?,
                missing: File::open(arrival.join(MISSING))?,
                wanted,
            })
        };
        match open() {
            Err(_) if !arrival.try_exists()? => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// Waits for as long as a part of that is missing.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let end = offset + buffer.len() as u64;
        for number in offset / CHUNK_BYTES as u64..end.div_ceil(CHUNK_BYTES as u64) {
            self.wait_for(number)?;
        }
        self.memory.read_exact_at(buffer, offset)
    }

    fn wait_for(&self, number: u64) -> io::Result<()> {
        let mut mark = [IS_MISSING];
        for look in (0..LOOKS_FOR_ONE_REQUEST).cycle() {
            self.missing.read_exact_at(&mut mark, number)?;
            if mark == [IS_HERE] {
                break;
            }
            if look == 0 {
                // If the pipe is full, or the agent that reads this ends, it is asked for again.
                let _ = (&self.wanted).write(&number.to_le_bytes());
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
        Ok(())
    }
}
