//! Finds the pages of a private file mapping that a process has written. The kernel has copied exactly those.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, ensure};

const PAGE_BYTES: u64 = 4096;
const BATCH_PAGES: u64 = 512;
/// Bits of an entry in `/proc/PID/pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;

/// A range of addresses, and where in the file it starts.
struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
}

fn mapping_of(line: &str, file: &Metadata) -> Option<Mapping> {
    let [range, _, offset, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = range.split_once('-')?;
    let mapping = Mapping { start: hex(start)?, end: hex(end)?, offset: hex(offset)? };
    // The device that is shown is not always the file's, so the name is what tells it from a library.
    (inode.parse() == Ok(file.ino()) && line.contains("/jail/memory")).then_some(mapping)
}

/// Writes each page that differs from `mapped` to the same place in `out`. The process must not be writing any.
pub fn copy_changed(process: i32, mapped: &Metadata, out: &File) -> Result<()> {
    let part = |name: &str| format!("/proc/{process}/{name}");
    let maps = String::from_utf8_lossy(&fs::read(part("maps"))?).into_owned();
    let mappings: Vec<Mapping> = maps.lines().filter_map(|line| mapping_of(line, mapped)).collect();
    let length: u64 = mappings.iter().map(|mapping| mapping.end - mapping.start).sum();
    ensure!(length == mapped.len(), "QEMU does not map the guest's memory as expected");
    let table = File::open(part("pagemap"))?;
    let memory = File::open(part("mem")).context("cannot read QEMU's memory")?;

    let mut buffer = vec![0; (BATCH_PAGES * PAGE_BYTES) as usize];
    for Mapping { start, end, offset } in mappings {
        for batch in (start..end).step_by(buffer.len()) {
            let mut entries = vec![0; (8 * BATCH_PAGES.min((end - batch) / PAGE_BYTES)) as usize];
            table.read_exact_at(&mut entries, batch / PAGE_BYTES * 8)?;
            let is_changed = |entry: &[u8; 8]| {
                let entry = u64::from_ne_bytes(*entry);
                entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0
            };
            let mut address = batch;
            for run in entries.as_chunks().0.chunk_by(|a, b| is_changed(a) == is_changed(b)) {
                let bytes = &mut buffer[..run.len() * PAGE_BYTES as usize];
                if is_changed(&run[0]) {
                    memory.read_exact_at(bytes, address)?;
                    out.write_all_at(bytes, offset + address - start)?;
                }
                address += bytes.len() as u64;
            }
        }
    }
    Ok(())
}
