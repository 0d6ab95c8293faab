//! Packs an overlay's upper folder as a tar archive. Snapshots and Images are kept, so every later release must read
//! this form.
//!
//! A deleted file is a character device 0:0, as in overlayfs, and a folder that hides its lower ones has the record
//! [`OPAQUE_RECORD`].

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use hearth_sandbox::archive;
use hearth_sandbox::build_job::PICKED_FOLDER;
use rustix::fs::{lgetxattr, llistxattr};
use tar::{Builder, EntryType, Header};

use crate::container::IdMap;

/// How a PAX record that holds an extended attribute starts.
pub const XATTR_RECORD: &str = "SCHILY.xattr.";
/// The PAX record of a folder that hides what lower layers have in it.
pub const OPAQUE_RECORD: &str = "HEARTH.opaque";
/// With which overlayfs marks such a folder, where root mounted it.
pub const OPAQUE_ATTRIBUTE: &str = "trusted.overlay.opaque";
/// The attribute with a program's capabilities.
pub const CAPABILITIES: &str = "security.capability";
const ATTRIBUTE_BYTES: usize = 64 << 10;
/// What the daemon writes for each machine.
const IDENTITY: [&str; 4] = ["etc/hostname", "etc/hosts", "etc/machine-id", "etc/resolv.conf"];

fn is_the_machines_own(name: &Path) -> bool {
    IDENTITY.iter().chain(&[PICKED_FOLDER.trim_start_matches('/')]).any(|own| name == Path::new(own))
}

/// Any others could speak to overlayfs, or to the host's security modules.
pub fn is_safe_attribute(name: &str) -> bool {
    name == CAPABILITIES || (name.starts_with("user.") && !name.starts_with("user.overlay."))
}

/// A program's capabilities, without the ID of the root that they were given under. They then hold in every user namespace.
pub fn for_any_root(capabilities: &[u8]) -> Vec<u8> {
    match *capabilities {
        // The fourth byte is the revision, and the third revision adds four bytes for that ID.
        [a, b, c, 3, ref sets @ .., _, _, _, _] => [&[a, b, c, 2], sets].concat(),
        _ => capabilities.into(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Snapshot,
    /// Without the files that say which machine it was, and what its build has picked.
    Layer,
    /// Without times, so that the same files give the same archive.
    Source,
}

/// No process may change the folders meanwhile, since the paths in them are followed.
pub struct Packer<W: Write> {
    archive: Builder<W>,
    purpose: Purpose,
    opaque_attribute: &'static str,
    /// If the files have the host's IDs. The archive gets those of the container.
    shifted: Option<IdMap>,
    /// For each file with several names, the one that is in the archive.
    first_names: HashMap<(u64, u64), PathBuf>,
    packed: archive::Measure,
    buffer: Vec<u8>,
}

impl<W: Write> Packer<W> {
    pub fn new(out: W, purpose: Purpose, opaque_attribute: &'static str) -> Self {
        let archive = Builder::new(out);
        let buffer = vec![0; ATTRIBUTE_BYTES];
        Self {
            archive,
            purpose,
            opaque_attribute,
            shifted: None,
            first_names: HashMap::new(),
            packed: Default::default(),
            buffer,
        }
    }

    /// For the disk of a container that has these IDs.
    pub fn of_container(self, ids: Option<IdMap>) -> Self {
        Self { shifted: ids.filter(|ids| ids.is_shifted), ..self }
    }

    /// Adds what is in `root`, with `prefix` before each name.
    pub fn add_folder(&mut self, root: &Path, prefix: &Path) -> io::Result<()> {
        let mut pending = vec![(root.to_owned(), prefix.to_owned())];
        while let Some((folder, prefix)) = pending.pop() {
            let failed = |path: &Path, error: io::Error| {
                io::Error::new(error.kind(), format!("cannot save {}: {error}", path.display()))
            };
            let children = fs::read_dir(&folder)
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
            let mut children: Vec<_> = children.map_err(|error| failed(&prefix, error))?;
            children.sort_unstable();
            for child in children {
                let path = folder.join(&child);
                let name = prefix.join(child);
                if self.purpose == Purpose::Layer && is_the_machines_own(&name) {
                    continue;
                }
                let metadata = path.symlink_metadata().map_err(|error| failed(&name, error))?;
                // The limits of unpacking, so that nothing is saved that could not be used.
                self.packed.members += 1;
                self.packed.bytes =
                    self.packed.bytes.saturating_add(if metadata.is_file() { metadata.len() } else { 0 });
                archive::check_limits(self.packed.members, self.packed.bytes)?;
                self.add(&path, &name, &metadata).map_err(|error| failed(&name, error))?;
                pending.extend(metadata.is_dir().then_some((path, name)));
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.archive.finish()
    }

    /// Adds one member, and for a folder nothing of what is in it.
    pub(crate) fn add(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        let mut header = Header::new_gnu();
        let kind = metadata.file_type();
        header.set_metadata(metadata);
        if let Some(ids) = &self.shifted {
            header.set_uid(ids.unshifted(metadata.uid()).into());
            header.set_gid(ids.unshifted(metadata.gid()).into());
        }
        if self.purpose == Purpose::Source {
            header.set_mtime(0);
        }
        if kind.is_socket() {
            return Ok(());
        }
        if kind.is_symlink() {
            return self.archive.append_link(&mut header, name, fs::read_link(path)?);
        }
        if kind.is_file() && metadata.nlink() > 1 {
            let first =
                self.first_names.entry((metadata.dev(), metadata.ino())).or_insert_with(|| name.into());
            if first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.archive.append_link(&mut header, name, first);
            }
        }
        let records = self.records(path)?;
        self.archive
            .append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), value.as_slice())))?;
        if kind.is_file() {
            return self.archive.append_data(&mut header, name, File::open(path)?.take(metadata.len()));
        }
        self.archive.append_data(&mut header, name, io::empty())
    }

    /// The extended attributes that are kept, as PAX records.
    fn records(&mut self, path: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
        let names = match llistxattr(path, &mut self.buffer[..]) {
            Err(rustix::io::Errno::NOTSUP) => Vec::new(),
            length => self.buffer[..length?].to_vec(),
        };
        let mut records = Vec::new();
        for name in names.split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok()) {
            let key = if name == self.opaque_attribute {
                Some(OPAQUE_RECORD.into())
            } else {
                is_safe_attribute(name).then(|| format!("{XATTR_RECORD}{name}"))
            };
            if let Some(key) = key {
                let length = lgetxattr(path, name, &mut self.buffer[..])?;
                let value = &self.buffer[..length];
                records.push((key, if name == CAPABILITIES { for_any_root(value) } else { value.into() }));
            }
        }
        Ok(records)
    }
}
