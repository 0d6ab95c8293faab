//! The machine's root filesystem: its image, under an overlay that writes to its own disk.
//!
//! The disk is ext4, and holds the overlay's upper folder as `root` and the daemon's own as `state`. A Volume's
//! is ext4 too, with its files in `data`. Disks are kept, so every later release must read this form.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountFlags, mount_bind, mount_move};

use crate::failure::doing;
use crate::folder;
use crate::mounts::{copy_of, furnish, furnish_files, mount_from, mount_new};
use crate::protocol::{SPOOL_PATH, STATE_PATH, Vm};

/// The image, the machine's own disk, and then its Volumes. Some VMMs list them backwards, and only the image is read-only.
pub fn find_disks() -> Vec<PathBuf> {
    let is_read_only = |letter: &char| {
        fs::read_to_string(format!("/sys/block/vd{letter}/ro")).map(|flag| flag.trim() == "1").ok()
    };
    let mut letters = Vec::from_iter(('a'..='z').take_while(|letter| is_read_only(letter).is_some()));
    if letters.last().and_then(is_read_only) == Some(true) {
        letters.reverse();
    }
    letters.into_iter().map(|letter| format!("/dev/vd{letter}").into()).collect()
}

/// The disk may have grown. If its filesystem cannot, it serves as it is.
fn mount_grown(disk: &Path, place: &str, flags: MountFlags) -> io::Result<()> {
    const EXT4_IOC_RESIZE_FS: libc::Ioctl = 0x4008_6610;
    const BLOCK_BYTES: u64 = 4096;
    let blocks = File::open(disk)?.seek(SeekFrom::End(0))? / BLOCK_BYTES;
    // The file behind the disk is sparse, and reads as zeros already.
    mount_from(disk, "ext4", place, flags, c"noinit_itable")?;
    // SAFETY: this request reads one u64, from a pointer that is valid throughout.
    unsafe { libc::ioctl(File::open(place)?.as_raw_fd(), EXT4_IOC_RESIZE_FS, &blocks) };
    Ok(())
}

/// Gives the folder with a Volume's files, as a mount that is nowhere yet. They are not in the disk's own root,
/// because programs such as `initdb` refuse a folder with `lost+found` in it.
fn open_volume(disk: &Path) -> io::Result<OwnedFd> {
    let root = format!("/volumes{}", disk.display());
    mount_grown(disk, &root, MountFlags::NOSUID | MountFlags::NODEV)?;
    let files = Path::new(&root).join("data");
    fs::create_dir_all(&files)?;
    copy_of(files, MountAttrFlags::empty())
}

/// Makes it the root of this process. Gives the upper folder, to which no path leads afterwards.
pub fn enter(vm: &Vm, volumes: &[String]) -> io::Result<File> {
    let disks = find_disks();
    let Some(([image, own], others)) =
        disks.split_first_chunk().filter(|(_, others)| others.len() == volumes.len())
    else {
        return Err(io::Error::other("a disk is missing"));
    };
    let opened: Vec<OwnedFd> = others.iter().map(|disk| open_volume(disk)).collect::<io::Result<_>>()?;
    mount_from(image, "ext4", "/image", MountFlags::RDONLY, c"")?;
    mount_grown(own, "/disk", MountFlags::empty())?;
    ["/disk/root", "/disk/work", "/disk/state", STATE_PATH, SPOOL_PATH]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    // With these features off, the upper folder is whole by itself, and can become a layer.
    let layers =
        c"lowerdir=/image,upperdir=/disk/root,workdir=/disk/work,index=off,metacopy=off,redirect_dir=follow";
    mount_new("overlay", "/machine", MountFlags::empty(), layers)?;
    mount_bind("/disk/state", STATE_PATH)?;
    mount_bind("/disk/state", SPOOL_PATH)?;

    let for_docker = if vm.docker.is_some() { super::docker::open_folders("/disk")? } else { Vec::new() };
    let upper = File::open("/disk/root")?;
    std::env::set_current_dir("/machine")?;
    for name in folder::KERNELS {
        folder::ensure_real(name)?;
        doing(format_args!("move /{name}"), mount_move(format!("/{name}"), name))?;
    }
    mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    let (docker_places, docker_folders): (Vec<_>, Vec<_>) = for_docker.into_iter().unzip();
    furnish(docker_places.iter().zip(docker_folders), &[])?;
    furnish(volumes.iter().zip(opened), &vm.memory_folders)?;
    furnish_files(&vm.memory_files)?;
    Ok(upper)
}
