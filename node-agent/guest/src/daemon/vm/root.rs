//! The machine's root filesystem: its image, under an overlay that writes to its own disk.
//!
//! The disk is ext4, and holds the overlay's upper folder as `root` and the daemon's own as `state`. Disks
//! are kept, so every later release must read this form.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount, mount_bind, mount_move};

use super::doing;
use crate::protocol::STATE_PATH;

/// Mounts a filesystem that has no device, and makes its folder if need be.
pub fn mount_new(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    mount_from(Path::new(kind), kind, target, flags, options)
}

fn mount_from(source: &Path, kind: &str, target: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    let mounted = fs::create_dir_all(target).and_then(|()| Ok(mount(source, target, kind, flags, options)?));
    doing(format_args!("mount {} on {target}", source.display()), mounted)
}

/// The order of the two disks differs between VMMs. Only the image is read-only.
pub fn find_disk(is_image: bool) -> io::Result<PathBuf> {
    let is_it = |name: &&str| {
        fs::read_to_string(format!("/sys/block/{name}/ro")).is_ok_and(|flag| (flag.trim() == "1") == is_image)
    };
    let name = ["vda", "vdb"].into_iter().find(is_it).ok_or_else(|| io::Error::other("a disk is missing"))?;
    Ok(Path::new("/dev").join(name))
}

/// Makes it the root of this process. Gives the upper folder, to which no path leads afterwards.
pub fn enter(memory_folders: &[String]) -> io::Result<File> {
    mount_from(&find_disk(true)?, "ext4", "/image", MountFlags::RDONLY, c"")?;
    // The file behind the disk is sparse, and reads as zeros already.
    mount_from(&find_disk(false)?, "ext4", "/disk", MountFlags::empty(), c"noinit_itable")?;
    ["/disk/root", "/disk/work", "/disk/state", STATE_PATH].into_iter().try_for_each(fs::create_dir_all)?;
    // With these features off, the upper folder is whole by itself, and can become a layer.
    let layers =
        c"lowerdir=/image,upperdir=/disk/root,workdir=/disk/work,index=off,metacopy=off,redirect_dir=follow";
    mount_new("overlay", "/machine", MountFlags::empty(), layers)?;
    mount_bind("/disk/state", STATE_PATH)?;

    let upper = File::open("/disk/root")?;
    std::env::set_current_dir("/machine")?;
    for name in ["dev", "proc", "sys"] {
        // An image may have anything under these names.
        if !fs::symlink_metadata(name).is_ok_and(|found| found.is_dir()) {
            let _ = fs::remove_file(name);
            fs::create_dir(name)?;
        }
        doing(format_args!("move /{name}"), mount_move(format!("/{name}"), name))?;
    }
    mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    memory_folders.iter().try_for_each(|folder| {
        mount_new("tmpfs", folder, MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")
    })?;
    Ok(upper)
}
