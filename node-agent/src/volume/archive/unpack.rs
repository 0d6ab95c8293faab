//! Unpacks a Volume's archive, or any other tar archive. It may be hostile, so the thread's root must be the folder that it
//! goes to.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use hearth_guest::upper::XATTR_RECORD;
use hearth_types::backup::DISK_MEMBER;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat, utimensat,
};
use tar::{Archive, Entry, EntryType};

/// What may come before one member's data. Its name, its attributes and the map of its holes are all held in memory.
const HEAD_BYTES: u64 = 64 << 20;
/// With this, GNU tar says that a member of a POSIX archive is not its file's bytes as they are.
const PAX_SPARSE_RECORD: &[u8] = b"GNU.sparse.";

#[derive(Debug, PartialEq, Eq)]
pub enum Contents {
    Files,
    /// Only the file [`DISK_MEMBER`].
    Disk,
}

/// Reads `input` to its very end, so that an error there is not missed.
pub fn unpack(input: impl Read, top: &Path) -> io::Result<Contents> {
    let progress = Progress { allowed: Cell::new(HEAD_BYTES), has_ended: Cell::new(false) };
    let mut archive = Archive::new(Watched { input, progress: &progress });
    let mut folders: Vec<(PathBuf, u64)> = Vec::new();
    let mut contents = None;
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| match error.kind() {
            ErrorKind::Other if contents.is_none() => invalid(format!("it is not a tar archive: {error}")),
            _ => error,
        })?;
        progress.allowed.set(u64::MAX);
        let name = relative(&entry.path()?)?;
        let is_disk = contents.is_none() && name == Path::new(DISK_MEMBER);
        contents = Some(if is_disk { Contents::Disk } else { Contents::Files });
        add(&mut entry, top, &name, &mut folders).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot unpack {name:?}: {}", cause(&error)))
        })?;
        progress.allowed.set(HEAD_BYTES);
    }
    // An archive ends with blocks of zeros, and not just where its bytes do.
    if progress.has_ended.get() {
        return Err(invalid("the archive is cut short"));
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    // Last, because each file that was put in a folder has changed that folder's time.
    for (folder, seconds) in folders {
        let _ = set_time(&folder, seconds);
    }
    contents.ok_or_else(|| invalid("the archive has nothing in it"))
}

fn add(
    entry: &mut Entry<'_, impl Read>,
    top: &Path,
    name: &Path,
    folders: &mut Vec<(PathBuf, u64)>,
) -> io::Result<()> {
    let path = top.join(name);
    let kind = entry.header().entry_type();
    let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
    let is_folder = kind.is_dir() || (is_file && entry.path_bytes().ends_with(b"/"));
    // That leaves out devices, which would be a way to the host's disks.
    if !(is_file || is_folder || kind.is_symlink() || kind.is_hard_link() || kind.is_fifo()) {
        return Ok(());
    }
    let attributes = attributes(entry)?;
    match name.parent() {
        Some(parent) => fs::create_dir_all(top.join(parent))?,
        None if is_folder => {}
        None => return Err(invalid("the top of a Volume must be a folder")),
    }
    if path.symlink_metadata().is_ok_and(|earlier| !earlier.is_dir()) {
        fs::remove_file(&path)?;
    }
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match kind {
        _ if is_folder => fs::create_dir_all(&path)?,
        EntryType::Link => return fs::hard_link(top.join(relative(&target)?), &path),
        EntryType::Symlink => symlink(target, &path)?,
        EntryType::Fifo => mknodat(CWD, &path, FileType::Fifo, Mode::empty(), 0)?,
        // It seeks past holes, so it takes no longer than the data does.
        _ => drop(entry.unpack(&path)?),
    }

    // The owner comes first, because changing it clears the set-user-ID bit and capabilities.
    let header = entry.header();
    let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).map_err(|_| invalid("its owner is no ID"));
    lchown(&path, Some(id(header.uid())?), Some(id(header.gid())?))?;
    if !kind.is_symlink() {
        fs::set_permissions(&path, Permissions::from_mode(header.mode()? & 0o7777))?;
        for (attribute, value) in attributes {
            match lsetxattr(&path, attribute, &value, XattrFlags::empty()) {
                Ok(()) | Err(rustix::io::Errno::NOTSUP) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    let seconds = header.mtime().unwrap_or(0);
    if is_folder {
        folders.push((path.clone(), seconds));
    }
    set_time(&path, seconds)
}

fn attributes(entry: &mut Entry<'_, impl Read>) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut kept = Vec::new();
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if record.key_bytes().starts_with(PAX_SPARSE_RECORD) {
            return Err(invalid("it is a sparse file in the POSIX format; pack it with --format=gnu"));
        }
        let name = record.key().ok().and_then(|key| key.strip_prefix(XATTR_RECORD));
        if let Some(name) = name.filter(|name| super::is_kept(name)) {
            kept.push((name.into(), record.value_bytes().into()));
        }
    }
    Ok(kept)
}

fn relative(name: &Path) -> io::Result<PathBuf> {
    if name.as_os_str().as_bytes().len() >= libc::PATH_MAX as usize {
        return Err(invalid("a name in the archive is too long"));
    }
    let mut relative = PathBuf::new();
    for step in name.components() {
        match step {
            Component::Normal(step) => relative.push(step),
            Component::ParentDir => return Err(invalid(format!("{name:?} leads out of the Volume"))),
            Component::Prefix(_) | Component::RootDir | Component::CurDir => {}
        }
    }
    Ok(relative)
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: i64::try_from(seconds).unwrap_or(0), tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}

/// tar wraps the error that says what happened in others that say only where.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

struct Progress {
    /// How much more may be read before the next member's data.
    allowed: Cell<u64>,
    has_ended: Cell<bool>,
}

struct Watched<'a, R> {
    input: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            self.progress.has_ended.set(true);
        }
        let left = self.progress.allowed.get().checked_sub(count as u64);
        self.progress
            .allowed
            .set(left.ok_or_else(|| invalid("the archive has a header of more than 64 MiB"))?);
        Ok(count)
    }
}
