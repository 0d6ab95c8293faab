//! Packs what a bind names, for the guest's tool `follow` to unpack. The same files always give the same bytes.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use crate::files::{Entry, Files, Kind};

/// The folder that has all else, in the archive and in the volume that it goes to.
pub const COPY: &str = "files";
/// What a bind's one file is called in the archive.
pub const ONLY_FILE: &str = "file";
/// A container has no IDs from here on.
const IDS: u32 = 65536;

/// A folder or a file, and all that is in it.
pub struct Contents {
    source: PathBuf,
    pub(crate) top: Entry,
    pub(crate) entries: Vec<(PathBuf, Entry)>,
}

impl Contents {
    /// `None` if nothing is there.
    pub fn of(files: &dyn Files, source: &Path) -> io::Result<Option<Self>> {
        let Some(top) = files.entry(source)? else { return Ok(None) };
        let entries = match top.kind {
            Kind::Folder => files.list(source)?,
            Kind::File => vec![(ONLY_FILE.into(), top.clone())],
            Kind::Link(_) | Kind::Special => {
                return Err(io::Error::other("it is a socket or a device of the host"));
            }
        };
        Ok(Some(Self { source: source.into(), top, entries }))
    }

    pub(crate) fn is_file(&self) -> bool {
        self.top.kind == Kind::File
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.entries.iter().map(|(_, entry)| entry.size).sum()
    }

    /// It changes when a file does, and reads none.
    pub fn fingerprint(&self) -> String {
        let line = |(path, entry): &(PathBuf, Entry)| {
            let target = if let Kind::Link(target) = &entry.kind { target.as_path() } else { Path::new("") };
            format!(
                "{}\0{}\0{} {} {}\0",
                path.display(),
                target.display(),
                entry.mode,
                entry.size,
                entry.stamp
            )
        };
        crate::marks::hash(String::from_iter(self.entries.iter().map(line)))
    }

    /// Where one of its entries is.
    pub(crate) fn path_of(&self, entry: &Path) -> PathBuf {
        if self.is_file() { self.source.clone() } else { self.source.join(entry) }
    }

    /// As a gzipped tar archive. Sockets and the like are left out.
    pub fn pack(&self, files: &dyn Files, out: impl Write) -> io::Result<()> {
        let mut archive = Builder::new(GzEncoder::new(out, Compression::new(4)));
        if !self.is_file() {
            archive.append_data(&mut header(&self.top, EntryType::Directory), COPY, io::empty())?;
        }
        for (path, entry) in &self.entries {
            let name = Path::new(COPY).join(path);
            let added = match &entry.kind {
                Kind::Folder => {
                    archive.append_data(&mut header(entry, EntryType::Directory), name, io::empty())
                }
                Kind::Link(target) => {
                    archive.append_link(&mut header(entry, EntryType::Symlink), name, target)
                }
                Kind::File => files.open(&self.path_of(path)).and_then(|file| {
                    let mut data = file.take(entry.size);
                    archive.append_data(&mut header(entry, EntryType::Regular), name, &mut data)?;
                    if data.limit() > 0 || data.into_inner().read(&mut [0])? > 0 {
                        return Err(io::Error::other("it changed while it was being read"));
                    }
                    Ok(())
                }),
                Kind::Special => Ok(()),
            };
            added.map_err(|error| {
                if self.is_file() { error } else { io::Error::other(format!("{}: {error}", path.display())) }
            })?;
        }
        archive.into_inner()?.finish().map(drop)
    }
}

fn header(entry: &Entry, kind: EntryType) -> Header {
    let id = |id: u32| u64::from(if id < IDS { id } else { 0 });
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(entry.size);
    header.set_mode(entry.mode);
    header.set_uid(id(entry.owner.0));
    header.set_gid(id(entry.owner.1));
    header.set_mtime(0);
    header
}
