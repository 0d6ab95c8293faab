//! Makes filesystems in files. The host never mounts a microVM's, since its guest may have written anything to it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::programs::find_program;

const BLOCK_BYTES: u64 = 4096;

/// An empty one, which takes up next to no room.
pub fn blank(file: &Path, bytes: u64) -> Result<()> {
    // Twice the usual number of inodes, for the many small files that package managers write.
    make(
        file,
        bytes,
        mke2fs()?.args(["-i", "8192", "-O", "^resize_inode", "-E", "lazy_itable_init=1,lazy_journal_init=1"]),
    )
}

/// One that holds a copy of `tree`, to be mounted read-only.
pub fn copy_of(tree: &Path, file: &Path) -> Result<()> {
    let mut pending = vec![tree.to_owned()];
    let mut entries = 64;
    let mut blocks = 4096;
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder)? {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            // With a block for its attributes, and one for its share of inodes and folders.
            entries += 1;
            blocks = blocks + metadata.len().div_ceil(BLOCK_BYTES) + 2;
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
    let used = crate::disk::survey::Survey::of(tree)?.bytes;
    crate::disk::room::require(file.parent().unwrap_or(file), used)?;
    let options = ["-N", &entries.to_string(), "-O", "^has_journal,^resize_inode", "-d"];
    make(file, (blocks + blocks / 8) * BLOCK_BYTES, mke2fs()?.args(options).arg(tree))?;
    Ok(fs::set_permissions(file, PermissionsExt::from_mode(0o444))?)
}

pub fn mke2fs() -> Result<Command> {
    let mut command = Command::new(find_program("mke2fs").context("mke2fs is not installed")?);
    command.args(["-q", "-F", "-t", "ext4", "-b", &BLOCK_BYTES.to_string(), "-I", "256", "-m", "0"]);
    Ok(command)
}

pub fn make(file: &Path, bytes: u64, command: &mut Command) -> Result<()> {
    File::create(file)?.set_len(bytes).with_context(|| format!("cannot make a disk of {bytes} bytes"))?;
    let output = command.arg(file).output().context("cannot run mke2fs")?;
    ensure!(output.status.success(), "mke2fs failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
