//! Replaces a small file in one step.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::reserve;

/// A larger file would leave too little of the reserve for everything else.
const MOST_BYTES_FROM_RESERVE: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Survives {
    /// The end of this process. After a power cut the file may be empty, so its reader must be able to do without it.
    Kill,
    PowerLoss,
}

/// Replaces a file whole, or not at all.
pub fn replace(path: &Path, bytes: &[u8], mode: u32, survives: Survives) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.as_file_mut().write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        if survives == Survives::Kill {
            file.persist(path)?;
            return Ok(());
        }
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    if bytes.len() > MOST_BYTES_FROM_RESERVE { write() } else { reserve::with_room(folder, write) }
}
