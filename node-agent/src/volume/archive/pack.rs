//! Writes a Volume's archive. Sockets and devices are left out.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use hearth_guest::upper::{CAPABILITIES, XATTR_RECORD, for_any_root};
use hearth_types::backup::DISK_MEMBER;
use rustix::fs::{lgetxattr, llistxattr};
use tar::{Builder, EntryType, Header};

const ATTRIBUTE_BYTES: usize = 64 << 10;

pub fn disk(file: &Path, out: impl Write) -> io::Result<()> {
    let mut archive = Builder::new(out);
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_file(DISK_MEMBER, &mut File::open(file)?)?;
    archive.finish()
}

/// The same files give the same bytes, so that a backup finds what has not changed. A tree that may change meanwhile must be
/// the thread's root.
pub fn files(top: &Path, out: impl Write) -> io::Result<()> {
    let mut packer =
        Packer { archive: Builder::new(out), first_names: HashMap::new(), buffer: vec![0; ATTRIBUTE_BYTES] };
    let mut pending = vec![PathBuf::new()];
    while let Some(name) = pending.pop() {
        let children = packer.add(&top.join(&name), &name).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot copy /{}: {error}", name.display()))
        })?;
        pending.extend(children.into_iter().rev());
    }
    packer.archive.finish()
}

struct Packer<W: Write> {
    archive: Builder<W>,
    /// For each file with several names, the one that is in the archive.
    first_names: HashMap<u64, PathBuf>,
    buffer: Vec<u8>,
}

impl<W: Write> Packer<W> {
    /// Gives the names of what a folder has in it, in order.
    fn add(&mut self, path: &Path, name: &Path) -> io::Result<Vec<PathBuf>> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_dir() {
            self.add_leaf(path, name, &metadata)?;
            return Ok(Vec::new());
        }
        self.add_attributes(path)?;
        let shown = if name.as_os_str().is_empty() { Path::new(".") } else { name };
        self.archive.append_data(&mut header_of(&metadata), shown, io::empty())?;
        let mut children = Vec::new();
        for entry in fs::read_dir(path)? {
            children.push(name.join(entry?.file_name()));
        }
        children.sort_unstable();
        Ok(children)
    }

    fn add_leaf(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        let kind = metadata.file_type();
        let mut header = header_of(metadata);
        if kind.is_fifo() {
            return self.archive.append_data(&mut header, name, io::empty());
        }
        if kind.is_symlink() {
            let target = fs::read_link(path)?;
            // The usual way tidies a short target up.
            return match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                Ok(()) => self.archive.append_data(&mut header, name, io::empty()),
                Err(_) => self.archive.append_link(&mut header, name, target),
            };
        }
        if !kind.is_file() {
            return Ok(());
        }
        if metadata.nlink() > 1 {
            let first = self.first_names.entry(metadata.ino()).or_insert_with(|| name.into());
            if first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.archive.append_link(&mut header, name, first);
            }
        }
        self.add_attributes(path)?;
        // Should it have become a pipe, opening it must not wait for a writer.
        let mut file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
        self.archive.append_file(name, &mut file)
    }

    /// They hold for the member that comes next.
    fn add_attributes(&mut self, path: &Path) -> io::Result<()> {
        let names = match llistxattr(path, &mut self.buffer[..]) {
            Err(rustix::io::Errno::NOTSUP) => Vec::new(),
            length => self.buffer[..length?].to_vec(),
        };
        let mut records = Vec::new();
        let names = names.split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
        for name in names.filter(|name| super::is_kept(name)) {
            let length = lgetxattr(path, name, &mut self.buffer[..])?;
            let value = &self.buffer[..length];
            let value = if name == CAPABILITIES { for_any_root(value) } else { value.into() };
            records.push((format!("{XATTR_RECORD}{name}"), value));
        }
        self.archive
            .append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))
    }
}

fn header_of(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    header
}
