//! Copies of files that are mostly holes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Makes `to`, which must not exist. Where the filesystem can, the two share their blocks.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    copy_into(&File::open(from)?, &File::create_new(to)?)
}

/// The same, into an empty file.
pub fn copy_into(from: &File, to: &File) -> io::Result<()> {
    to.set_len(from.metadata()?.len())?;
    let mut end = 0;
    while let Some(data) = next_data(from, end)? {
        end = data.end;
        copy_range(from, to, data)?;
    }
    Ok(())
}

/// The first part of a file, at or after `offset`, that is no hole.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    let start = match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => return Ok(None),
        start => start?,
    };
    Ok(Some(start..seek(file, SeekFrom::Hole(start))?))
}

/// To the same place.
pub fn copy_range(from: &File, mut to: &File, range: Range<u64>) -> io::Result<()> {
    seek(from, SeekFrom::Start(range.start))?;
    seek(to, SeekFrom::Start(range.start))?;
    io::copy(&mut from.take(range.end - range.start), &mut to).map(drop)
}

/// Fills `buffer`, with zeros from where the file ends.
pub fn read_or_zeros(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        let count = file.read_at(buffer, offset)?;
        if count == 0 {
            break;
        }
        buffer = &mut buffer[count..];
        offset += count as u64;
    }
    buffer.fill(0);
    Ok(())
}

/// For a file that never changes.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::TooManyLinks) => {
            copy(from, to).and_then(|()| fs::set_permissions(to, PermissionsExt::from_mode(0o444)))
        }
        linked => linked,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_copy_has_the_same_bytes_and_keeps_the_holes() {
        let folder = tempfile::tempdir().unwrap();
        let from = folder.path().join("from");
        let to = folder.path().join("to");
        let file = File::create(&from).unwrap();
        file.set_len(32 << 20).unwrap();
        for offset in [5000, 9 << 20, (16 << 20) - 2] {
            file.write_all_at(b"data", offset).unwrap();
        }
        copy(&from, &to).unwrap();
        assert!(fs::read(&from).unwrap() == fs::read(&to).unwrap());
        assert!(to.metadata().unwrap().blocks() * 512 < 16 << 20);
    }
}
