//! A fork's disk that has only the blocks which the fork has written, and shares the rest with its Snapshot.
//!
//! Beside the disk's own file lie `base`, a link to the Snapshot's disk, and `written`, with a byte for each block. That is
//! 1 if the block is in the own file. A disk with no `base` is all in its own file. Later releases must read this form.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::sparse;

const BASE: &str = "base";
const WRITTEN: &str = "written";
const BLOCK_BYTES: u64 = 4096;
const IS_OWN: u8 = 1;
/// Bounds the memory that a guest can take by writing without a flush.
const MOST_UNSYNCED_BLOCKS: usize = 1 << 16;

fn base_of(disk: &Path) -> PathBuf {
    disk.with_file_name(BASE)
}

pub fn is_layered(disk: &Path) -> io::Result<bool> {
    base_of(disk).try_exists()
}

/// Makes `disk`, which must not exist. It is not yet sure to be on the host's disk.
pub fn create(base: &Path, disk: &Path) -> io::Result<()> {
    fs::hard_link(base, base_of(disk))?;
    File::create(disk.with_file_name(WRITTEN))?.sync_all()?;
    File::create_new(disk)?.set_len(base.metadata()?.len())
}

/// The most that [`copy`] writes.
pub fn used_bytes(disk: &Path) -> io::Result<u64> {
    let shared = base_of(disk).metadata().map_or(0, |base| base.blocks());
    Ok((disk.metadata()?.blocks() + shared) * 512)
}

/// Makes `to` one plain file with all of any disk. No guest may be writing to that.
pub fn copy(disk: &Path, to: &Path) -> io::Result<()> {
    let Some(layered) = Layered::open(disk)? else { return sparse::copy(disk, to) };
    sparse::copy(&base_of(disk), to)?;
    let to = File::options().write(true).open(to)?;
    to.set_len(layered.length)?;
    let mut end = 0;
    while let Some(blocks) = sparse::next_data(&layered.written, end)? {
        end = blocks.end;
        let bytes = blocks.start * BLOCK_BYTES..(blocks.end * BLOCK_BYTES).min(layered.length);
        for (range, is_own) in layered.runs(bytes)? {
            if is_own {
                sparse::copy_range(&layered.own, &to, range)?;
            }
        }
    }
    Ok(())
}

/// Makes a layered disk a plain one. Safe to cut short, and to repeat.
pub fn flatten(disk: &Path) -> io::Result<()> {
    let flat = disk.with_extension("flat");
    let _ = fs::remove_file(&flat);
    copy(disk, &flat)?;
    File::open(&flat)?.sync_all()?;
    // It reads the same with its base as without.
    fs::rename(&flat, disk)?;
    let folder = File::open(disk.parent().unwrap_or(disk))?;
    folder.sync_all()?;
    fs::remove_file(base_of(disk))?;
    folder.sync_all()?;
    fs::remove_file(disk.with_file_name(WRITTEN))
}

/// As with a real disk, a write is sure to last only after a flush.
pub struct Layered {
    base: File,
    own: File,
    written: File,
    pub length: u64,
    /// In the own file, and not yet marked. A mark that reached the host's disk before its block would show zeros there.
    unsynced: BTreeSet<u64>,
}

impl Layered {
    /// `None` for a plain disk.
    pub fn open(disk: &Path) -> io::Result<Option<Self>> {
        let base = match File::open(base_of(disk)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            base => base?,
        };
        let open = |path: &Path| File::options().read(true).write(true).open(path);
        let own = open(disk)?;
        let written = open(&disk.with_file_name(WRITTEN))?;
        Ok(Some(Self { length: own.metadata()?.len(), base, own, written, unsynced: BTreeSet::new() }))
    }

    /// Cuts a range of bytes into parts, and says of each whether it is in the own file.
    fn runs(&self, bytes: Range<u64>) -> io::Result<Vec<(Range<u64>, bool)>> {
        let blocks = bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES);
        let mut marks = vec![0; blocks.end.saturating_sub(blocks.start) as usize];
        sparse::read_or_zeros(&self.written, &mut marks, blocks.start)?;
        for block in self.unsynced.range(blocks.start..).take_while(|block| **block < blocks.end) {
            marks[(block - blocks.start) as usize] = IS_OWN;
        }
        let mut runs = Vec::new();
        let mut start = blocks.start * BLOCK_BYTES;
        for alike in marks.chunk_by(|one, other| one == other) {
            let end = start + alike.len() as u64 * BLOCK_BYTES;
            runs.push((start.max(bytes.start)..end.min(bytes.end), alike[0] == IS_OWN));
            start = end;
        }
        Ok(runs)
    }

    pub fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        for (range, is_own) in self.runs(offset..offset + buffer.len() as u64)? {
            let part = &mut buffer[(range.start - offset) as usize..(range.end - offset) as usize];
            // A disk that has been enlarged is longer than its base.
            sparse::read_or_zeros(if is_own { &self.own } else { &self.base }, part, range.start)?;
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let end = offset.checked_add(bytes.len() as u64).filter(|end| *end <= self.length);
        let end = end.ok_or_else(|| io::Error::from_raw_os_error(libc::ENOSPC))?;
        let whole = offset / BLOCK_BYTES * BLOCK_BYTES..end.next_multiple_of(BLOCK_BYTES).min(self.length);
        if whole == (offset..end) {
            self.own.write_all_at(bytes, offset)?;
        } else {
            let mut blocks = vec![0; (whole.end - whole.start) as usize];
            self.read(&mut blocks, whole.start)?;
            blocks[(offset - whole.start) as usize..][..bytes.len()].copy_from_slice(bytes);
            self.own.write_all_at(&blocks, whole.start)?;
        }
        for (range, is_own) in self.runs(whole)? {
            if !is_own {
                self.unsynced.extend(range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES));
            }
        }
        if self.unsynced.len() > MOST_UNSYNCED_BLOCKS {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.own.sync_data()?;
        if self.unsynced.is_empty() {
            return Ok(());
        }
        let blocks = Vec::from_iter(self.unsynced.iter().copied());
        for run in blocks.chunk_by(|one, next| one + 1 == *next) {
            self.written.write_all_at(&vec![IS_OWN; run.len()], run[0])?;
        }
        self.written.sync_data()?;
        self.unsynced.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: usize = 64 * BLOCK_BYTES as usize;

    fn on_base(folder: &Path, bytes: &[u8]) -> PathBuf {
        let disk = folder.join("data");
        fs::write(folder.join("snapshot"), bytes).unwrap();
        create(&folder.join("snapshot"), &disk).unwrap();
        disk
    }

    fn all_of(layered: &Layered) -> Vec<u8> {
        let mut bytes = vec![1; layered.length as usize];
        layered.read(&mut bytes, 0).unwrap();
        bytes
    }

    #[test]
    fn it_reads_as_a_plain_disk_would_also_when_enlarged_copied_and_flattened() {
        for seed in 0..5 {
            let mut random = fastrand::Rng::with_seed(seed);
            let folder = tempfile::tempdir().unwrap();
            let original = Vec::from_iter((0..LENGTH).map(|_| random.u8(..)));
            let disk = on_base(folder.path(), &original);
            let mut plain = [&original[..], &[0; LENGTH]].concat();
            File::options().write(true).open(&disk).unwrap().set_len(plain.len() as u64).unwrap();

            let mut layered = Layered::open(&disk).unwrap().unwrap();
            for _ in 0..25 {
                let unit = if random.bool() { BLOCK_BYTES as usize } else { 512 };
                let bytes = vec![random.u8(..3); unit * random.usize(1..5)];
                let offset = random.usize(..=plain.len() - bytes.len()) / unit * unit;
                layered.write(&bytes, offset as u64).unwrap();
                plain[offset..][..bytes.len()].copy_from_slice(&bytes);
                if random.u8(..5) == 0 {
                    layered.flush().unwrap();
                }
                let start = random.usize(..plain.len() - 20_000);
                let mut read = vec![1; random.usize(..20_000)];
                layered.read(&mut read, start as u64).unwrap();
                assert!(read == plain[start..][..read.len()], "seed {seed}");
            }
            assert!(layered.write(&[0; 2], plain.len() as u64 - 1).is_err());
            layered.flush().unwrap();
            assert!(all_of(&Layered::open(&disk).unwrap().unwrap()) == plain, "seed {seed}");
            flatten(&disk).unwrap();
            assert!(!is_layered(&disk).unwrap() && fs::read(&disk).unwrap() == plain, "seed {seed}");
            assert!(fs::read(folder.path().join("snapshot")).unwrap() == original);
        }
    }

    #[test]
    fn after_a_crash_a_block_that_was_not_flushed_is_as_it_was_before() {
        let folder = tempfile::tempdir().unwrap();
        let disk = on_base(folder.path(), &[7; LENGTH]);
        let mut layered = Layered::open(&disk).unwrap().unwrap();
        layered.write(&[8; 4096], 0).unwrap();
        layered.flush().unwrap();
        layered.write(&[9; 4096], 4096).unwrap();
        // The host never wrote it.
        layered.own.write_all_at(&[0; 4096], 4096).unwrap();
        let found = all_of(&Layered::open(&disk).unwrap().unwrap());
        assert!(found[..4096] == [8; 4096] && found[4096..] == [7; LENGTH - 4096]);
    }
}
