//! Applies one layer's archive to the filesystem at `/`, as the OCI image specification says.
//! The caller must have confined this thread to the image.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat, utimensat,
};
use tar::{Archive, Entry, EntryType};

use super::ImageError;

const MAX_MEMBERS: usize = 1_000_000;
const MAX_BYTES: u64 = 64 << 30;
/// The tar crate reads a member's long name and attributes into memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: usize = 512;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// Reads `archive` to its very end, so that its digest can be checked.
pub fn apply(archive: &mut impl Read) -> Result<()> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(Blocks { inner: archive, position: 0, allowance: &allowance });
    let (mut layer, mut total) = (Layer::default(), 0u64);
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry
            .map_err(|error| ImageError::Invalid(format!("a layer is not a valid tar archive: {error}")))?;
        total = total.saturating_add(entry.size());
        if count >= MAX_MEMBERS || total > MAX_BYTES {
            return Err(ImageError::Invalid(
                "a layer is past the limit of 1,000,000 files or of 64 GiB".into(),
            )
            .into());
        }
        allowance.set(entry.size() + MAX_HEADER_BYTES);
        let path = rooted(&entry.path()?);
        layer.apply(&path, &mut entry).with_context(|| format!("cannot unpack {}", path.display()))?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    allowance.set(MAX_BYTES);
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    // Last, because each file that was put in a folder changed that folder's time.
    for (folder, seconds) in layer.folder_times {
        let _ = set_time(&folder, seconds);
    }
    Ok(())
}

#[derive(Default)]
struct Layer {
    /// What this layer has written, and the folders above that. A whiteout hides only lower layers' files.
    written: HashSet<PathBuf>,
    folder_times: Vec<(PathBuf, u64)>,
}

impl Layer {
    fn apply(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => return self.clear(parent),
            Some(b"" | b"." | b"..") => return Ok(()),
            Some(hidden) => return self.hide(&parent.join(OsStr::from_bytes(hidden))),
            None => {}
        }
        let kind = entry.header().entry_type();
        let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
        let is_folder = kind.is_dir() || (is_file && entry.path_bytes().ends_with(b"/"));
        // That leaves out devices, which would be a way to the host's disks.
        if !(is_file || is_folder || kind.is_symlink() || kind.is_hard_link() || kind.is_fifo()) {
            return Ok(());
        }
        fs::create_dir_all(parent)?;
        if !(is_folder && path.symlink_metadata().is_ok_and(|existing| existing.is_dir())) {
            remove(path)?;
        }
        for ancestor in path.ancestors() {
            if !self.written.insert(ancestor.into()) {
                break;
            }
        }
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            _ if is_folder => fs::create_dir_all(path)?,
            EntryType::Link => return fs::hard_link(rooted(&target), path),
            EntryType::Symlink => symlink(target, path)?,
            EntryType::Fifo => mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
            _ => drop(io::copy(entry, &mut File::create_new(path)?)?),
        }
        let seconds = entry.header().mtime().unwrap_or(0);
        if is_folder {
            self.folder_times.push((path.into(), seconds));
        }
        set_attributes(path, entry)?;
        set_time(path, seconds)
    }

    fn hide(&self, path: &Path) -> io::Result<()> {
        if self.written.contains(path) { self.clear(path) } else { remove(path) }
    }

    /// Hides all that lower layers have in a folder.
    fn clear(&self, folder: &Path) -> io::Result<()> {
        if !folder.symlink_metadata().is_ok_and(|existing| existing.is_dir()) {
            return Ok(());
        }
        let children: Vec<PathBuf> =
            fs::read_dir(folder)?.map(|child| Ok(child?.path())).collect::<io::Result<_>>()?;
        children.iter().try_for_each(|child| self.hide(child))
    }
}

/// The owner comes first, because changing it clears the set-user-ID bit and capabilities.
fn set_attributes(path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
    let header = entry.header();
    let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok());
    lchown(path, id(header.uid()), id(header.gid()))?;
    if header.entry_type().is_symlink() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        // Any others could speak to overlayfs, or to the host's security modules.
        let is_safe = |name: &&str| {
            *name == "security.capability"
                || (name.starts_with("user.") && !name.starts_with("user.overlay."))
        };
        if let Some(name) =
            extension.key().ok().and_then(|key| key.strip_prefix("SCHILY.xattr.")).filter(is_safe)
        {
            match lsetxattr(path, name, extension.value_bytes(), XattrFlags::empty()) {
                Ok(()) | Err(rustix::io::Errno::NOTSUP) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = Timespec { tv_sec: i64::try_from(seconds).unwrap_or(0), tv_nsec: 0 };
    Ok(utimensat(
        CWD,
        path,
        &Timestamps { last_access: time, last_modification: time },
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(existing) if existing.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}

/// One spelling for each member's name. It is the thread's root that confines it, and not this.
fn rooted(path: &Path) -> PathBuf {
    let mut rooted = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => rooted.push(name),
            Component::ParentDir => drop(rooted.pop()),
            Component::Prefix(_) | Component::RootDir | Component::CurDir => {}
        }
    }
    rooted
}

/// An archive as whole blocks, which fails once its allowance is spent.
struct Blocks<'a, R> {
    inner: R,
    position: usize,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Blocks<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.inner.read(buffer)?;
        if count == 0 {
            // umoci leaves the last file unpadded. Go's reader, and so Docker, does not mind.
            count = (self.position.next_multiple_of(BLOCK_BYTES) - self.position).min(buffer.len());
            buffer[..count].fill(0);
        }
        self.position += count;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance
            .set(left.ok_or_else(|| io::Error::other("a header is larger than the limit of 1 MiB"))?);
        Ok(count)
    }
}
