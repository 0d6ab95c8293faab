//! From the initramfs to a kernel that has all its drivers.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit, setrlimit};

use super::freezer;
use super::root::find_disks;
use crate::failure::doing;
use crate::mounts::mount_new;
use crate::protocol::MODULES_PATH;

const MAX_OPEN_FILES: u64 = 1 << 20;

pub fn boot() -> io::Result<()> {
    let closed = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount_new("devtmpfs", "/dev", MountFlags::NOSUID, c"mode=755")?;
    mount_new("proc", "/proc", closed, c"")?;
    crate::main_streams::cover()?;
    mount_new("sysfs", "/sys", closed, c"")?;
    mount_new("devpts", "/dev/pts", MountFlags::NOSUID, c"ptmxmode=0666,mode=0620,gid=5")?;
    mount_new("tmpfs", "/dev/shm", MountFlags::NOSUID | MountFlags::NODEV, c"mode=1777")?;
    // A kernel may do without these.
    let _ = mount_new("mqueue", "/dev/mqueue", closed, c"");
    for (name, value) in crate::protocol::IPV4_SETTINGS {
        let _ = fs::write(format!("/proc/sys/net/ipv4/{name}"), value);
    }
    freezer::prepare()?;
    crate::devices::restore_links();
    crate::devices::pin_nodes()?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(MAX_OPEN_FILES), maximum: Some(MAX_OPEN_FILES) })?;
    load_modules()?;
    check_drivers()
}

fn load_modules() -> io::Result<()> {
    let mut modules: Vec<PathBuf> = fs::read_dir(MODULES_PATH)?.flatten().map(|entry| entry.path()).collect();
    modules.sort();
    for module in modules {
        doing(
            format_args!("load {}", module.display()),
            rustix::system::finit_module(File::open(&module)?, c"", 0),
        )?;
        // An initramfs is never swapped out.
        fs::remove_file(module)?;
    }
    Ok(())
}

fn check_drivers() -> io::Result<()> {
    let filesystems = fs::read_to_string("/proc/filesystems")?;
    let needs = [
        ("virtio_blk", !find_disks().is_empty()),
        ("virtio_net", Path::new("/sys/class/net/eth0").exists()),
        ("ext4", filesystems.contains("\text4\n")),
        ("overlay", filesystems.contains("\toverlay\n")),
    ];
    let missing: Vec<&str> =
        needs.into_iter().filter(|(_, is_there)| !is_there).map(|(name, _)| name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "the guest kernel lacks {}, or virtio_mmio; give --guest-kernel one that has them",
        missing.join(", ")
    )))
}
