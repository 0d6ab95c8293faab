//! Applies one layer's archive to the filesystem at `/`, as the OCI image specification says.
//! The caller must have confined this thread to the image.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use hearth_guest::upper::{OPAQUE_ATTRIBUTE, OPAQUE_RECORD, XATTR_RECORD, is_safe_attribute};
use hearth_sandbox::archive::for_each_member;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat, utimensat,
};
use tar::{Entry, EntryType};

use super::ImageError;
use super::root::Root;
use crate::rootless::is_rootless;

const SPARSE_BYTES: u64 = 64 << 10;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// How an archive says that something was deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// With `.wh.` names, which are carried out.
    Layer,
    /// With overlayfs's own marks, which are put back.
    Disk,
    /// It does not. Its files get the time of their unpacking: with one fixed time, a browser would never fetch a
    /// changed page again.
    Source,
}

/// The attribute with which overlayfs marks an opaque folder.
pub fn opaque_attribute() -> &'static str {
    if is_rootless() { "user.overlay.opaque" } else { OPAQUE_ATTRIBUTE }
}

/// Reads `archive` to its very end, so that its digest can be checked.
pub fn apply(archive: &mut dyn Read, dialect: Dialect) -> Result<()> {
    unpack(archive, dialect, None)
}

/// The same for a layer of an image. It waits for those below only if it depends on them, and then as late as it can.
pub(super) fn apply_layer(archive: &mut dyn Read, root: &mut Root<'_>) -> Result<()> {
    let alone = root.is_partial().then(|| Alone {
        root,
        folders: HashSet::from(["/".into()]),
        whiteouts: Vec::new(),
    });
    unpack(archive, Dialect::Layer, alone)
}

fn unpack(archive: &mut dyn Read, dialect: Dialect, alone: Option<Alone<'_, '_>>) -> Result<()> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let time = (dialect == Dialect::Source).then(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let mut layer = Layer { dialect, time, written: HashSet::new(), folder_times: Vec::new(), alone };
    let mut applied = for_each_member(archive, |entry| {
        let path = rooted(&entry.path()?);
        layer.apply(&path, entry).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot unpack {}: {error}", path.display()))
        })
    });
    if layer.alone.as_ref().is_some_and(|alone| !alone.whiteouts.is_empty()) {
        applied = applied.and_then(|()| layer.join_lower_layers());
    }
    applied.map_err(|error| match error.kind() {
        ErrorKind::InvalidData | ErrorKind::FileTooLarge => {
            ImageError::Invalid(format!("a layer is unusable: {error}"))
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => ImageError::NoRoom,
        _ => ImageError::Failed(error.to_string()),
    })?;
    // Last, because each file that was put in a folder changed that folder's time.
    for (folder, seconds) in layer.folder_times {
        let _ = set_time(&folder, seconds);
    }
    Ok(())
}

struct Layer<'a, 'b> {
    dialect: Dialect,
    /// For every member, in place of its own.
    time: Option<u64>,
    /// What this layer has written, and the folders above that. A whiteout hides only lower layers' files.
    written: HashSet<PathBuf>,
    folder_times: Vec<(PathBuf, u64)>,
    alone: Option<Alone<'a, 'b>>,
}

/// While the lower layers are not in sight, because no member so far would have turned out otherwise with them.
struct Alone<'a, 'b> {
    root: &'a mut Root<'b>,
    /// Those that the archive has named. Any other may be a link in a lower layer, or have its owner from there.
    folders: HashSet<PathBuf>,
    /// They hide nothing of this layer, and so can wait.
    whiteouts: Vec<PathBuf>,
}

impl Layer<'_, '_> {
    fn apply(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if self.alone.is_some() && self.depends_on_lower_layers(path, entry)? {
            self.join_lower_layers()?;
        }
        if self.dialect == Dialect::Layer && name.as_bytes().starts_with(WHITEOUT) {
            let Some(alone) = &mut self.alone else { return self.white_out(path) };
            alone.whiteouts.push(path.into());
            return Ok(());
        }
        let kind = entry.header().entry_type();
        let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
        let is_folder = kind.is_dir() || (is_file && entry.path_bytes().ends_with(b"/"));
        if self.dialect == Dialect::Disk && kind.is_character_special() {
            fs::create_dir_all(parent)?;
            return Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?);
        }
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
            _ if write_sparsely(entry, &File::create_new(path)?)? == entry.size() => {}
            _ => return Err(io::Error::new(ErrorKind::InvalidData, "it is cut short")),
        }
        let seconds = self.time.unwrap_or_else(|| entry.header().mtime().unwrap_or(0));
        if is_folder {
            self.folder_times.push((path.into(), seconds));
            if let Some(alone) = &mut self.alone {
                alone.folders.insert(path.into());
            }
        }
        set_attributes(path, entry, self.dialect)?;
        set_time(path, seconds)
    }

    fn depends_on_lower_layers(&self, path: &Path, entry: &Entry<'_, impl Read>) -> io::Result<bool> {
        let is_in_own_folder = |path: &Path| {
            self.alone
                .as_ref()
                .zip(path.parent())
                .is_some_and(|(alone, parent)| alone.folders.contains(parent))
        };
        // A folder that takes the place of this layer's own file must not show a lower layer's folder.
        if !is_in_own_folder(path) || self.written.contains(path) {
            return Ok(true);
        }
        if !entry.header().entry_type().is_hard_link() {
            return Ok(false);
        }
        Ok(!self.written.contains(&rooted(&entry.link_name()?.unwrap_or_default())))
    }

    fn join_lower_layers(&mut self) -> io::Result<()> {
        let Some(alone) = self.alone.take() else { return Ok(()) };
        alone.root.show_all()?;
        alone.whiteouts.iter().try_for_each(|whiteout| self.white_out(whiteout))
    }

    fn white_out(&self, whiteout: &Path) -> io::Result<()> {
        let (Some(parent), Some(name)) = (whiteout.parent(), whiteout.file_name()) else { return Ok(()) };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => self.clear(parent),
            None | Some(b"" | b"." | b"..") => Ok(()),
            Some(hidden) => self.hide(&parent.join(OsStr::from_bytes(hidden))),
        }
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
fn set_attributes(path: &Path, entry: &mut Entry<'_, impl Read>, dialect: Dialect) -> io::Result<()> {
    let header = entry.header();
    let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok());
    match lchown(path, id(header.uid()), id(header.gid())) {
        // Without root, only the first 65,536 IDs exist. The file then stays root's.
        Err(error) if error.kind() == ErrorKind::InvalidInput && is_rootless() => {}
        changed => changed?,
    }
    if header.entry_type().is_symlink() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        let name = match extension.key() {
            Ok(OPAQUE_RECORD) if dialect == Dialect::Disk => Some(opaque_attribute()),
            key => {
                key.ok().and_then(|key| key.strip_prefix(XATTR_RECORD)).filter(|name| is_safe_attribute(name))
            }
        };
        if let Some(name) = name {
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

/// Leaves a hole for each stretch of zeros, so that a sparse file does not come back full. Gives the size.
pub fn write_sparsely(from: &mut impl Read, file: &File) -> io::Result<u64> {
    let mut offset = 0;
    let mut chunk = Vec::new();
    while from.take(SPARSE_BYTES).read_to_end(&mut chunk)? > 0 {
        if chunk.iter().any(|byte| *byte != 0) {
            file.write_all_at(&chunk, offset)?;
        }
        offset += chunk.len() as u64;
        chunk.clear();
    }
    file.set_len(offset).map(|()| offset)
}
