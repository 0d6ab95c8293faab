//! The mounts that containers and microVMs both make.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, move_mount, open_tree,
    unmount,
};

use crate::failure::doing;
use crate::folder;

pub const NO_PRIVILEGES: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// Mounts a filesystem that has no device, and makes its folder if need be.
pub fn mount_new(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    mount_from(Path::new(kind), kind, target, flags, options)
}

pub fn mount_from(
    source: &Path,
    kind: &str,
    target: &str,
    flags: MountFlags,
    options: &CStr,
) -> io::Result<()> {
    let mounted =
        folder::ensure(Path::new(target)).and_then(|()| Ok(mount(source, target, kind, flags, options)?));
    doing(format_args!("mount {} on {target}", source.display()), mounted)
}

/// A file or a folder as a mount that is nowhere yet. It has the restrictions of the original, and those `added`.
pub fn copy_of(source: impl AsRef<Path>, added: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let copy = open_tree(CWD, source.as_ref(), flags)?;
    // A guest's kernel may be older than this call, and asks for nothing.
    if added.is_empty() {
        return Ok(copy);
    }
    set_attributes(&copy, added, None, libc::AT_RECURSIVE).map(|()| copy)
}

/// The same, without what is mounted beneath it. Its files have the IDs in the user namespace `users` that they are stored with.
pub fn mapped_copy_of(
    source: impl AsRef<Path>,
    added: MountAttrFlags,
    users: BorrowedFd<'_>,
) -> io::Result<OwnedFd> {
    let copy =
        open_tree(CWD, source.as_ref(), OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    set_attributes(&copy, added | MountAttrFlags::MOUNT_ATTR_IDMAP, Some(users), libc::AT_RECURSIVE)
        .map(|()| copy)
}

/// What is mounted beneath it stays as it is.
pub fn make_read_only(mount: &OwnedFd) -> io::Result<()> {
    set_attributes(mount, MountAttrFlags::MOUNT_ATTR_RDONLY, None, 0)
}

fn set_attributes(
    copy: &OwnedFd,
    added: MountAttrFlags,
    users: Option<BorrowedFd<'_>>,
    flags: i32,
) -> io::Result<()> {
    let userns_fd = users.map_or(0, |users| users.as_raw_fd() as u64);
    let change = libc::mount_attr { attr_set: added.bits().into(), attr_clr: 0, propagation: 0, userns_fd };
    let whole = libc::AT_EMPTY_PATH | flags;
    let size = size_of_val(&change);
    // SAFETY: the path is a C string, and the kernel only reads the `size` bytes of `change`.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, copy.as_raw_fd(), c"".as_ptr(), whole, &raw const change, size)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn attach(copy: OwnedFd, target: impl AsRef<Path>) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(move_mount(copy, "", CWD, target.as_ref(), flags)?)
}

/// Puts the Volumes, and the folders that stay in memory, where the spec has them. The caller must be inside the machine's root,
/// where no link of the image can lead out.
pub fn furnish<'a>(
    volumes: impl Iterator<Item = (&'a String, OwnedFd)>,
    memory_folders: &[String],
) -> io::Result<()> {
    for (path, volume) in volumes {
        folder::ensure_own(path)?;
        doing(format_args!("put a Volume at {path}"), attach(volume, path))?;
    }
    memory_folders.iter().try_for_each(|path| {
        folder::ensure_own(path)?;
        mount_new("tmpfs", path, MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")
    })
}

/// Covers each of these paths with an empty file that stays in memory. The caller must be inside the machine's root.
pub fn furnish_files(paths: &[String]) -> io::Result<()> {
    const SCRATCH: &str = "/dev/.hearth/files";
    if paths.is_empty() {
        return Ok(());
    }
    mount_new("tmpfs", SCRATCH, MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
    for (index, path) in paths.iter().enumerate() {
        let file = format!("{SCRATCH}/{index}");
        File::create_new(&file)?;
        doing(format_args!("put a file at {path}"), cover(&file, Path::new(path)))?;
    }
    // Each file is then reached only through its own folder.
    Ok(unmount(SCRATCH, UnmountFlags::DETACH)?)
}

fn cover(file: &str, path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|parent| *parent != Path::new("/")) {
        folder::ensure_own(&parent.to_string_lossy())?;
    }
    if path.is_dir() {
        return Err(io::Error::other("the image has a folder there; add the file's name to the path"));
    }
    // What a link leads to stays as it is.
    if path.is_symlink() {
        fs::remove_file(path)?;
    }
    if !path.exists() {
        File::create_new(path)?;
    }
    attach(copy_of(file, MountAttrFlags::empty())?, path)
}
