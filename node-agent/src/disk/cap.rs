//! Tells a container's filesystem to refuse in good time what the host cannot spare.
//!
//! A filesystem whose file cannot grow loses writes that it has taken.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hearth_disk::Space;

use super::device::BLOCK_BYTES;
use super::filesystem::{Mount, kept_blocks};

/// Of the room that the host keeps back: the share of each machine, and the part that none gets.
const SHARES: u64 = 8;
pub const UNTOUCHED: u64 = 4;

/// How much more a filesystem may take of a host with this `space`, if it has `grown` so much under pressure.
pub fn allowance(space: Space, grown: u64) -> u64 {
    let kept = space.kept_bytes();
    let share = (kept / SHARES).saturating_sub(grown);
    let within_reach = space.free_bytes.min(kept).saturating_sub(kept / UNTOUCHED);
    space.spare_bytes() + share.min(within_reach)
}

pub fn setting(device: &str, name: &str) -> PathBuf {
    Path::new("/sys/fs/ext4").join(device).join(name)
}

pub fn read_setting(device: &str, name: &str) -> u64 {
    fs::read_to_string(setting(device, name)).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

/// What it has taken from writers, and not yet from the host.
pub fn unwritten_bytes(device: &str) -> u64 {
    read_setting(device, "delayed_allocation_blocks") * BLOCK_BYTES
}

/// Makes writers get ENOSPC after `allowed` bytes more. It writes to no disk. Gives whether that is before the filesystem is full.
pub fn set(mount: &Mount, allowed: u64) -> Result<bool> {
    let found = rustix::fs::statvfs(mount.path())?;
    let usual = kept_blocks(found.f_blocks);
    let withheld = found.f_bfree.saturating_sub(allowed / BLOCK_BYTES).max(usual);
    if withheld != read_setting(&mount.device.name, "reserved_clusters") {
        // Where /sys is read-only, a machine that grows too far is stopped instead.
        let _ = fs::write(setting(&mount.device.name, "reserved_clusters"), withheld.to_string());
    }
    Ok(withheld > usual)
}

/// For a filesystem in `home` that a container is about to get.
pub fn set_for_new(home: &Path, mount: &Mount) -> Result<()> {
    set(mount, allowance(Space::of(home)?, 0)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_pressure_a_machine_gets_one_share_and_the_last_part_goes_to_none() {
        let allowed = |free_mib: u64, grown_mib: u64| {
            let space = Space { total_bytes: 1 << 40, free_bytes: free_mib << 20, free_files: 1 << 20 };
            allowance(space, grown_mib << 20) >> 20
        };
        assert_eq!(allowed(5000, 0), 5000 - 1024 + 128);
        assert_eq!([allowed(900, 0), allowed(900, 100), allowed(900, 500)], [128, 28, 0]);
        assert_eq!([allowed(300, 0), allowed(256, 0), allowed(0, 0)], [44, 0, 0]);
    }
}
