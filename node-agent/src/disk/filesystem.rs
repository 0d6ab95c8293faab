//! An ext4 filesystem in a sparse file, which holds a container to a size and takes of the host only what is in use.
//!
//! A container reaches it only through the host's kernel, so unlike a microVM's disk it is safe to mount.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string,
    fsmount, fsopen,
};

use super::device::{self, BLOCK_BYTES, Claim, Device};
use super::ext4;
use crate::linux;
use crate::programs::find_program;

pub const BYTES_PER_INODE: u64 = 8192;
pub const PROGRAMS: [&str; 3] = ["mke2fs", "e2fsck", "resize2fs"];
const INODE_BYTES: u64 = 256;
const GROUP_BLOCKS: u64 = 32_768;
/// A smaller last group is left out, and the filesystem would never reach its size.
const SMALLEST_GROUP_BLOCKS: u64 = 2048;
const MIB: u64 = 1 << 20;

fn journal_mib(size: u64) -> u64 {
    (size / 64 / MIB).clamp(4, 64)
}

/// The blocks that ext4 keeps for itself, in a filesystem of so many.
pub fn kept_blocks(blocks: u64) -> u64 {
    (blocks / 50).min(4096)
}

/// The blocks of a filesystem that has room for `size` bytes of files, beside its journal and its tables.
fn blocks_for(size: u64) -> u64 {
    let usable = size.div_ceil(BLOCK_BYTES) + journal_mib(size) * MIB / BLOCK_BYTES + 32;
    let inodes = usable / (BYTES_PER_INODE / INODE_BYTES - 2);
    let blocks = usable + inodes + kept_blocks(usable + inodes);
    if blocks < GROUP_BLOCKS {
        return blocks.next_multiple_of(8);
    }
    blocks.max(blocks / GROUP_BLOCKS * GROUP_BLOCKS + SMALLEST_GROUP_BLOCKS).next_multiple_of(8)
}

/// Makes an empty one.
pub fn create(file: &Path, size: u64) -> Result<()> {
    let mut command = ext4::mke2fs()?;
    command.args(["-i", &BYTES_PER_INODE.to_string(), "-J", &format!("size={}", journal_mib(size))]);
    // With `meta_bg`, growing it moves nothing.
    command.args(["-O", "has_journal,^resize_inode,meta_bg", "-E", "lazy_itable_init=1,lazy_journal_init=1"]);
    ext4::make(file, blocks_for(size) * BLOCK_BYTES, &mut command)
}

/// A mount that is in nobody's tree, and so goes with this process.
pub struct Mount {
    root: OwnedFd,
    pub device: Device,
}

impl Mount {
    /// A running container may have it mounted too. If none has, it is first mended if need be, and grown to `size`.
    pub fn open(file: &Path, size: u64) -> Result<Self> {
        let mounted = device::claim(file).and_then(|claim| match claim {
            Claim::Attached(device) => Self::of(device),
            Claim::Free(locked) => {
                prepare(file, &locked, size)?;
                Self::of(Device::attach(&locked)?)
            }
        });
        mounted.with_context(|| format!("cannot mount {}", file.display()))
    }

    pub fn of(device: Device) -> Result<Self> {
        let filesystem = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&filesystem, "source", device.path())?;
        fsconfig_set_string(&filesystem, "errors", "remount-ro")?;
        // What is deleted goes back to the host.
        fsconfig_set_flag(&filesystem, "discard")?;
        // The file reads as zeros already.
        fsconfig_set_flag(&filesystem, "noinit_itable")?;
        // Since this version the kernel would fill its cache with the bitmaps of all that empty room.
        if linux::is_at_least((5, 13)) {
            fsconfig_set_flag(&filesystem, "no_prefetch_block_bitmaps")?;
        }
        fsconfig_create(&filesystem)?;
        let inert = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
        Ok(Self { root: fsmount(&filesystem, FsMountFlags::FSMOUNT_CLOEXEC, inert)?, device })
    }

    /// Where we and our children reach its top folder.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.root.as_raw_fd()).into()
    }
}

/// The fields of a filesystem's first block that say whether it needs work.
struct Superblock {
    blocks: u64,
    has_errors: bool,
}

impl Superblock {
    fn read(file: &File) -> Result<Self> {
        const START: u64 = 1024;
        const ERROR_STATE: u32 = 2 << 16;
        let word = |offset: u64| {
            let mut bytes = [0; 4];
            file.read_exact_at(&mut bytes, START + offset).map(|()| u32::from_le_bytes(bytes))
        };
        let magic_and_state = word(0x38)?;
        ensure!(magic_and_state as u16 == libc::EXT4_SUPER_MAGIC as u16, "it is not an ext4 filesystem");
        Ok(Self {
            blocks: u64::from(word(0x150)?) << 32 | u64::from(word(0x4)?),
            has_errors: magic_and_state & ERROR_STATE != 0 || word(0x194)? != 0,
        })
    }
}

/// Safe to repeat. A resize that is cut short leaves the filesystem marked as having errors.
fn prepare(path: &Path, file: &File, size: u64) -> Result<()> {
    let found = Superblock::read(file)?;
    let must_grow = size > 0 && found.blocks < blocks_for(size);
    if found.has_errors || must_grow {
        // It makes only the repairs that lose nothing, and says with 1 or 2 that it has made some.
        run("e2fsck", &["-f", "-p"], path, 2)?;
    }
    if must_grow {
        file.set_len(blocks_for(size) * BLOCK_BYTES)?;
        run("resize2fs", &[], path, 0)?;
    }
    Ok(())
}

fn run(program: &str, options: &[&str], file: &Path, highest_code: i32) -> Result<()> {
    let mut command =
        Command::new(find_program(program).with_context(|| format!("{program} is not installed"))?);
    // Or resize2fs would write out every new table of inodes.
    let output = command.env("RESIZE2FS_FORCE_LAZY_ITABLE_INIT", "1").args(options).arg(file).output()?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let words: Vec<&str> = printed.split_whitespace().take(80).collect();
    ensure!(
        output.status.code().is_some_and(|code| code <= highest_code),
        "{program} failed: {}",
        words.join(" ")
    );
    Ok(())
}
