//! The files of a project, which are on a disk or in a commit.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// In one folder that is bound.
pub const MOST_ENTRIES: usize = 1_000_000;

/// Every path is absolute.
pub trait Files {
    /// It follows links. `None` if nothing is there.
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>>;
    /// All that is under a folder but `.git`, by its path from there, with each folder before what it holds.
    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Entry)>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>>;

    /// For a file that is read by itself, and not copied with its folder. It is decrypted, where that can be done.
    fn open_plain(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        self.open(path)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    /// Its user and its group.
    pub owner: (u32, u32),
    pub size: u64,
    /// It changes whenever a file's contents do.
    pub stamp: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Link(PathBuf),
    /// A socket, a pipe or a device.
    Special,
}

pub struct Disk;

impl Files for Disk {
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => describe(path, &found?).map(Some),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Entry)>> {
        let mut entries = Vec::new();
        let mut ahead = vec![PathBuf::new()];
        while let Some(inner) = ahead.pop() {
            let named =
                |error: io::Error| io::Error::new(error.kind(), format!("./{}: {error}", inner.display()));
            for child in fs::read_dir(folder.join(&inner)).map_err(named)? {
                let child = child?;
                if child.file_name() == ".git" {
                    continue;
                }
                let path = inner.join(child.file_name());
                let entry = describe(&child.path(), &child.metadata().map_err(named)?)?;
                if entry.kind == Kind::Folder {
                    ahead.push(path.clone());
                }
                entries.push((path, entry));
                if entries.len() > MOST_ENTRIES {
                    return Err(io::Error::other("it has more than the limit of 1,000,000 files"));
                }
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(File::open(path)?))
    }
}

fn describe(path: &Path, found: &fs::Metadata) -> io::Result<Entry> {
    let (kind, size, stamp) = if found.is_file() {
        (Kind::File, found.len(), format!("{}.{}", found.mtime(), found.mtime_nsec()))
    } else if found.is_dir() {
        (Kind::Folder, 0, String::new())
    } else if found.is_symlink() {
        (Kind::Link(fs::read_link(path)?), 0, String::new())
    } else {
        (Kind::Special, 0, String::new())
    };
    Ok(Entry { kind, mode: found.mode() & 0o7777, owner: (found.uid(), found.gid()), size, stamp })
}

/// A whole file, unless it has more than `most` bytes.
pub(crate) fn read(files: &dyn Files, path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    files.open_plain(path)?.take(most as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > most {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB", most >> 10)));
    }
    Ok(bytes)
}

/// `path` from `folder`, without `.` and `..`. As with Docker, links play no part.
pub fn join(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut joined = PathBuf::new();
    for step in folder.join(path).components() {
        match step {
            Component::ParentDir => _ = joined.pop(),
            step => joined.push(step),
        }
    }
    joined
}

/// The way from `folder` to `path`.
pub fn relative(folder: &Path, path: &Path) -> String {
    let shared = folder.components().zip(path.components()).take_while(|(a, b)| a == b).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    let way = PathBuf::from_iter(up.chain(path.components().skip(shared)));
    if way.as_os_str().is_empty() { ".".into() } else { way.to_string_lossy().into() }
}
