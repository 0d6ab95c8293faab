//! Does for QEMU what the jailer does for Firecracker: it sees no process, and no file but its jail and the host's programs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use hearth_guest::container::enter_private_mounts;
use hearth_guest::mounts::{NO_PRIVILEGES, attach, copy_of};
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::jail::Jail;
use crate::files::open_folder;

/// What a program and its firmware come from, under `/`, `/usr` and the folder that it was installed in.
const PROGRAM_FOLDERS: [&str; 6] = ["bin", "lib", "lib32", "lib64", "libexec", "share"];
const OTHER_FILES: [&str; 2] = ["/etc/ld.so.cache", "/nix/store"];
const DEVICES: [&str; 3] = ["/dev/kvm", "/dev/null", "/dev/urandom"];
const JAIL: &str = "jail";

/// Moves the calling process, which must have one thread, to a root of its own. Its working folder is then its jail.
pub fn enter(jail: &Jail, program: &Path) -> io::Result<()> {
    let root = jail.run.join("root");
    open_folder(&root)?;
    enter_private_mounts()?;
    // SAFETY: this process has one thread.
    unsafe { unshare_unsafe(UnshareFlags::NEWIPC | UnshareFlags::NEWUTS) }?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    mount("tmpfs", &root, "tmpfs", MountFlags::NOSUID, c"mode=755,size=64k")?;

    let prefixes = [Some(Path::new("/")), Some(Path::new("/usr")), program.ancestors().nth(2)];
    let folders =
        prefixes.into_iter().flatten().flat_map(|prefix| PROGRAM_FOLDERS.map(|name| prefix.join(name)));
    for path in folders.chain(OTHER_FILES.map(PathBuf::from)).chain([program.into()]) {
        show(&path, &root, NO_PRIVILEGES | MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    }
    for device in DEVICES {
        show(Path::new(device), &root, MountAttrFlags::MOUNT_ATTR_NOSUID)?;
    }
    open_folder(&root.join(JAIL))?;
    attach(copy_of(jail.path(), NO_PRIVILEGES | MountAttrFlags::MOUNT_ATTR_NOEXEC)?, root.join(JAIL))?;

    std::env::set_current_dir(&root)?;
    // The old root ends up on top of the new, and is then taken off.
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    mount_remount("/", MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, c"")?;
    std::env::set_current_dir(Path::new("/").join(JAIL))
}

/// Shows what the host has at `path`, if anything, at the same place under `root`.
fn show(path: &Path, root: &Path, restrictions: MountAttrFlags) -> io::Result<()> {
    let place = root.join(path.strip_prefix("/").unwrap_or(path));
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    if place.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(place.parent().unwrap_or(root))?;
    if found.is_symlink() {
        return symlink(fs::read_link(path)?, place);
    }
    if found.is_dir() {
        fs::create_dir(&place)?;
    } else {
        File::create(&place)?;
    }
    attach(copy_of(path, restrictions)?, place)
}
