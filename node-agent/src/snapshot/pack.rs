//! Packs a container's disk. Snapshots are kept, so every later release must read this form.
//!
//! It is a tar archive, compressed with zstd, of the disk's overlay upper folders. A deleted file is a
//! character device 0:0, as in overlayfs, and a folder that hides its lower ones has the record [`OPAQUE_RECORD`].

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_sandbox::archive;
use hearth_types::limits::BLOB_BYTES;
use rustix::fs::{lgetxattr, llistxattr};
use tar::{Builder, EntryType, Header};
use tokio_util::sync::CancellationToken;

use crate::files;
use crate::image::unpack::{OPAQUE_RECORD, XATTR_RECORD, is_safe_attribute, opaque_attribute};

/// The machine is frozen meanwhile, so speed counts for more than size.
const LEVEL: i32 = 1;
const ATTRIBUTE_BYTES: usize = 64 << 10;

/// Fills `file` with what `write` gives, as a blob.
pub fn compress(
    file: File,
    cancelled: &CancellationToken,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<File> {
    let mut encoder = zstd::Encoder::new(Bounded { file, written: 0, cancelled }, LEVEL)?;
    encoder.include_checksum(true)?;
    write(&mut encoder)?;
    Ok(encoder.finish()?.file)
}

/// It takes over the calling thread's root, so that no link in the disk can lead out of it.
pub fn disk(disk: &Path, out: impl Write) -> Result<()> {
    files::confine_thread(disk)?;
    let mut packer =
        Packer { archive: Builder::new(out), first_names: HashMap::new(), buffer: vec![0; ATTRIBUTE_BYTES] };
    let mut pending = vec![PathBuf::from(".")];
    let (mut members, mut bytes) = (0, 0u64);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
            let path = entry?.path();
            let metadata = path.symlink_metadata()?;
            // The limits of unpacking, so that no Snapshot is taken that could not be used.
            (members, bytes) =
                (members + 1, bytes.saturating_add(if metadata.is_file() { metadata.len() } else { 0 }));
            archive::check_limits(members, bytes)?;
            packer.add(&path, &metadata).with_context(|| format!("cannot save {}", path.display()))?;
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
    Ok(packer.archive.finish()?)
}

/// A file that takes no more than one blob, and nothing once nobody wants it.
struct Bounded<'a> {
    file: File,
    written: u64,
    cancelled: &'a CancellationToken,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written += bytes.len() as u64;
        if self.written > BLOB_BYTES {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "it packs to more than the limit of 8 GiB",
            ));
        }
        if self.cancelled.is_cancelled() {
            return Err(io::Error::other("the Snapshot was deleted"));
        }
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Packer<W: Write> {
    archive: Builder<W>,
    /// For each file with several names, the one that is in the archive.
    first_names: HashMap<u64, PathBuf>,
    buffer: Vec<u8>,
}

impl<W: Write> Packer<W> {
    fn add(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let (mut header, kind) = (Header::new_gnu(), metadata.file_type());
        header.set_metadata(metadata);
        if kind.is_socket() {
            return Ok(());
        }
        if kind.is_symlink() {
            return self.archive.append_link(&mut header, path, fs::read_link(path)?);
        }
        if kind.is_file() && metadata.nlink() > 1 {
            let first = self.first_names.entry(metadata.ino()).or_insert_with(|| path.into());
            if first != path {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.archive.append_link(&mut header, path, first);
            }
        }
        let records = records(path, &mut self.buffer)?;
        self.archive
            .append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        if kind.is_file() {
            return self.archive.append_data(&mut header, path, File::open(path)?.take(metadata.len()));
        }
        self.archive.append_data(&mut header, path, io::empty())
    }
}

/// The extended attributes that are kept, as PAX records. `buffer` must hold the largest that Linux allows.
fn records(path: &Path, buffer: &mut [u8]) -> io::Result<Vec<(String, Vec<u8>)>> {
    let names = match llistxattr(path, &mut *buffer) {
        Err(rustix::io::Errno::NOTSUP) => Vec::new(),
        length => buffer[..length?].to_vec(),
    };
    let mut records = Vec::new();
    for name in names.split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok()) {
        let key = if name == opaque_attribute() {
            Some(OPAQUE_RECORD.into())
        } else {
            is_safe_attribute(name).then(|| format!("{XATTR_RECORD}{name}"))
        };
        if let Some(key) = key {
            let length = lgetxattr(path, name, &mut *buffer)?;
            records.push((key, buffer[..length].to_vec()));
        }
    }
    Ok(records)
}
