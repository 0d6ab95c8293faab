//! How much room a filesystem has.

use std::io;
use std::path::Path;

const FULL_BYTES: u64 = 4 << 20;
const FULL_FILES: u64 = 64;
/// A disk is under pressure with less than a twentieth free, within these bounds.
const LEAST_PRESSURE_BYTES: u64 = 8 << 20;
const MOST_PRESSURE_BYTES: u64 = 1 << 30;
const PRESSURE_FILES: u64 = 512;

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// How many more files it can have.
    pub free_files: u64,
}

impl Space {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self::from_report(&rustix::fs::statvfs(path)?))
    }

    /// Of the filesystem that has this file.
    pub fn of_file(file: &std::fs::File) -> io::Result<Self> {
        Ok(Self::from_report(&rustix::fs::fstatvfs(file)?))
    }

    fn from_report(filesystem: &rustix::fs::StatVfs) -> Self {
        Self {
            total_bytes: filesystem.f_blocks.saturating_mul(filesystem.f_frsize),
            free_bytes: filesystem.f_bavail.saturating_mul(filesystem.f_frsize),
            // Btrfs and others have no such limit, and report none.
            free_files: if filesystem.f_files == 0 { u64::MAX } else { filesystem.f_favail },
        }
    }

    /// What the host keeps back for itself. With less free, it is under pressure.
    pub fn kept_bytes(self) -> u64 {
        (self.total_bytes / 20).clamp(LEAST_PRESSURE_BYTES, MOST_PRESSURE_BYTES)
    }

    /// What is free beyond that.
    pub fn spare_bytes(self) -> u64 {
        self.free_bytes.saturating_sub(self.kept_bytes())
    }

    /// What is left is only for Hearth to keep going.
    pub fn is_full(self) -> bool {
        self.free_bytes < FULL_BYTES || self.free_files < FULL_FILES
    }

    /// Too little is left for another machine. It takes twice the room to end a pressure, so that it does not flap.
    pub fn is_under_pressure(self, was_under_pressure: bool) -> bool {
        let margin = if was_under_pressure { 2 } else { 1 };
        self.free_bytes < margin * self.kept_bytes() || self.free_files < margin * PRESSURE_FILES
    }

    /// What would be left after a file of this size.
    pub fn after(self, bytes: u64) -> Self {
        Self { free_bytes: self.free_bytes.saturating_sub(bytes), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_begins_with_few_bytes_or_few_files_and_ends_only_with_twice_as_many() {
        let disk = |free_mib: u64, free_files| Space {
            total_bytes: 100 << 30,
            free_bytes: free_mib << 20,
            free_files,
        };
        assert!(disk(1023, 1 << 20).is_under_pressure(false));
        assert!(disk(50_000, 10).is_under_pressure(false));
        assert!(!disk(1200, 1 << 20).is_under_pressure(false));
        assert!(disk(1200, 1 << 20).is_under_pressure(true));
        assert!(!disk(2048, 1 << 20).is_under_pressure(true));
    }
}
