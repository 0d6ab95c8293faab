//! Writes the members of an archive into the machine's files, among those that are there.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;

use hearth_sandbox::archive::for_each_member;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat, utimensat,
};
use tar::{Entry, EntryType};

use super::patterns::cleaned;
use crate::failure::doing;
use crate::folder;
use crate::upper::{XATTR_RECORD, is_safe_attribute};

pub type Owner = (u32, u32);

/// What every member gets in place of its own.
#[derive(Clone, Copy, Default)]
pub struct Overrides {
    pub owner: Option<Owner>,
    pub mode: Option<u32>,
}

/// `owner` gets those folders of the path that are new.
pub fn make_folder(path: &Path, owner: Option<Owner>) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let new = Vec::from_iter(path.ancestors().take_while(|above| above.symlink_metadata().is_err()));
    doing(format_args!("make the folder {}", path.display()), folder::ensure(path))?;
    if let Some((uid, gid)) = owner {
        new.iter().try_for_each(|folder| lchown(folder, Some(uid), Some(gid)))?;
    }
    Ok(())
}

/// If `to` is there, it keeps its owner and its mode.
pub fn folder(archive: &Path, to: &Path, overrides: Overrides) -> io::Result<()> {
    let is_new = !to.exists();
    make_folder(to, overrides.owner)?;
    for_each_member(&mut BufReader::new(File::open(archive)?), |entry| {
        let name = cleaned(&entry.path()?);
        if name != Path::new("") {
            member(entry, to, &to.join(name), overrides)
        } else if is_new {
            set_attributes(entry, to, overrides)
        } else {
            Ok(())
        }
    })
}

/// If `to` is a folder, the file goes into it.
pub fn file(archive: &Path, to: &Path, overrides: Overrides) -> io::Result<()> {
    for_each_member(&mut BufReader::new(File::open(archive)?), |entry| {
        let path = if to.is_dir() { to.join(cleaned(&entry.path()?)) } else { to.into() };
        member(entry, to, &path, overrides)
    })
}

fn member(entry: &mut Entry<'_, impl Read>, top: &Path, path: &Path, overrides: Overrides) -> io::Result<()> {
    let written = write(entry, top, path, overrides);
    doing(format_args!("write {}", path.display()), written)
}

fn write(entry: &mut Entry<'_, impl Read>, top: &Path, path: &Path, overrides: Overrides) -> io::Result<()> {
    let kind = entry.header().entry_type();
    let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
    // No Machine can make a device, and each gets its own /dev.
    if !(is_file || kind.is_dir() || kind.is_symlink() || kind.is_hard_link() || kind.is_fifo()) {
        return Ok(());
    }
    make_folder(path.parent().unwrap_or(path), overrides.owner)?;
    if kind.is_dir() && path.is_dir() {
        // In many images, /bin and /lib are links.
        return if path.is_symlink() { Ok(()) } else { set_attributes(entry, path, overrides) };
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    match kind {
        EntryType::Directory => fs::create_dir(path)?,
        EntryType::Link => return fs::hard_link(top.join(cleaned(&target)), path),
        EntryType::Symlink => symlink(target, path)?,
        EntryType::Fifo => mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
        _ if io::copy(entry, &mut File::create_new(path)?)? == entry.size() => {}
        _ => return Err(io::Error::other("its archive is cut short")),
    }
    set_attributes(entry, path, overrides)
}

/// The owner comes first, because changing it clears the set-user-ID bit and capabilities.
fn set_attributes(entry: &mut Entry<'_, impl Read>, path: &Path, overrides: Overrides) -> io::Result<()> {
    let header = entry.header().clone();
    let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok()).unwrap_or(0);
    let (uid, gid) = overrides.owner.unwrap_or_else(|| (id(header.uid()), id(header.gid())));
    doing(format_args!("give it to {uid}:{gid}"), lchown(path, Some(uid), Some(gid)))?;
    if path.is_symlink() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(overrides.mode.unwrap_or(header.mode()? & 0o7777)))?;
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        let name = record.key().ok().and_then(|key| key.strip_prefix(XATTR_RECORD));
        if let Some(name) = name.filter(|name| is_safe_attribute(name)) {
            lsetxattr(path, name, record.value_bytes(), XattrFlags::empty())?;
        }
    }
    // One that was packed without its time has that of now.
    if let Ok(seconds @ 1..) = i64::try_from(header.mtime().unwrap_or(0)) {
        let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
        utimensat(CWD, path, &Timestamps { last_access: time, last_modification: time }, AtFlags::empty())?;
    }
    Ok(())
}
