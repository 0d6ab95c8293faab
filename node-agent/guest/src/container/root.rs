//! A container's `/proc`, `/dev` and `/sys`, and the step into its root.
//!
//! The image is untrusted. Before that step, no path of it is followed: those three are made real folders, and all beneath them is ours.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MountFlags, UnmountFlags, mount_bind, unmount};

use super::Job;
use super::storage::{HOME, SPOOL};
use crate::failure::doing;
use crate::mounts::{NO_PRIVILEGES, attach, copy_of, mount_new};
use crate::protocol::{PROGRAM_PATH, SPOOL_PATH, STATE_PATH};
use crate::{devices, folder, main_streams};

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);
const ONLY_DATA: MountAttrFlags = NO_PRIVILEGES.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

const TERMINAL_GROUP: u32 = 5;
const HIDDEN_IN_PROC: [&str; 10] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
];
const HIDDEN_IN_SYS: [&str; 2] = ["/sys/devices/virtual/powercap", "/sys/firmware"];
/// Has a `/proc` with nothing hidden in it, and is itself hidden. Without such a one, a user namespace could mount no other.
const WHOLE_PROC: &str = "dev/.hearth/whole";
const PROTECTED: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// Afterwards nothing of the host's tree is left in this mount namespace.
pub fn enter(job: &Job) -> io::Result<()> {
    std::env::set_current_dir(&job.overlays.first().ok_or(Errno::INVAL)?.target)?;
    folder::KERNELS.into_iter().try_for_each(folder::ensure_real)?;
    // In a user namespace these two can be mounted only while the host's are in sight.
    mount_new("proc", "proc", INERT, c"")?;
    mount_new("sysfs", "sys", INERT | MountFlags::RDONLY, c"")?;
    doing("fill /dev", fill_dev(job))?;
    doing("show its cgroup", show_cgroup(job))?;
    if job.is_nested() {
        mount_new("proc", &format!("{WHOLE_PROC}/proc"), INERT, c"")?;
        hide(WHOLE_PROC)?;
    }

    // The old root ends up on top of the new, and is then taken off.
    doing("enter its root", rustix::process::pivot_root(".", "."))?;
    doing("let go of the host's root", unmount(".", UnmountFlags::DETACH))?;
    std::env::set_current_dir("/")?;

    mask_proc()?;
    if job.sharing.is_none() {
        main_streams::cover()?;
    }
    if let Some(size) = job.size {
        doing("protect its devices", devices::pin_nodes())?;
        doing("show its size", size.show())?;
    }
    hide_all(HIDDEN_IN_SYS.into_iter().chain(job.hidden.iter().map(String::as_str)))
}

/// Covers `/proc` with one for the caller's own PID namespace.
pub fn mount_own_proc() -> io::Result<()> {
    mount_new("proc", "/proc", INERT, c"")?;
    mask_proc()
}

fn mask_proc() -> io::Result<()> {
    for path in PROTECTED {
        let protected = copy_of(path, ONLY_DATA | READ_ONLY).and_then(|copy| attach(copy, path));
        doing(format_args!("protect {path}"), unless_absent(protected))?;
    }
    hide_all(HIDDEN_IN_PROC.into_iter())
}

fn hide_all<'a>(mut paths: impl Iterator<Item = &'a str>) -> io::Result<()> {
    paths.try_for_each(|path| doing(format_args!("hide {path}"), unless_absent(hide(path))))
}

fn fill_dev(job: &Job) -> io::Result<()> {
    mount_new("tmpfs", "dev", MountFlags::NOSUID, c"mode=755,size=1m")?;
    let group = job.ids.as_ref().and_then(|ids| ids.on_host(TERMINAL_GROUP)).unwrap_or(TERMINAL_GROUP);
    let terminals = CString::new(format!("newinstance,ptmxmode=0666,mode=0620,gid={group}"))?;
    let mount_terminals =
        |options| mount_new("devpts", "dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, options);
    // A user with no subordinate IDs has no group 5.
    mount_terminals(&terminals).or_else(|_| mount_terminals(c"newinstance,ptmxmode=0666,mode=0620"))?;
    // Files there are no process that the kernel could kill, so they must not be able to fill a sandbox's memory.
    let limit = job.size.map(|size| format!(",size={}", size.memory_bytes / 2)).unwrap_or_default();
    mount_new("tmpfs", "dev/shm", INERT, &CString::new(format!("mode=1777{limit}"))?)?;
    mount_new("mqueue", "dev/mqueue", INERT, c"")?;
    devices::NODES.into_iter().try_for_each(make_device)?;
    devices::LINKS.into_iter().try_for_each(|(name, target)| symlink(target, format!("dev/{name}")))?;

    let [program, state, spool] =
        [PROGRAM_PATH, STATE_PATH, SPOOL_PATH].map(|path| Path::new(path.trim_start_matches('/')));
    let spool_on_disk = job.run.join(HOME).join(SPOOL);
    folder::ensure(&spool_on_disk)?;
    folder::ensure(spool)?;
    attach(copy_of(spool_on_disk, ONLY_DATA)?, spool)?;
    folder::ensure(state)?;
    attach(copy_of(&job.state, ONLY_DATA)?, state)?;
    // Read-only, or the workload could rewrite the host's file through /proc/1/exe.
    File::create(program)?;
    attach(copy_of(&job.daemon, NO_PRIVILEGES | READ_ONLY)?, program)
}

fn make_device((name, major, minor): (&str, u32, u32)) -> io::Result<()> {
    let path = Path::new("dev").join(name);
    match mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), makedev(major, minor)) {
        // A user namespace can make none, and gets the host's.
        Err(Errno::PERM) => {
            File::create(&path).and_then(|_| Ok(mount_bind(Path::new("/").join(&path), &path)?))
        }
        made => made
            .map_err(Into::into)
            .and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(0o666))),
    }
}

/// Runtimes size their heaps and thread pools by these files, and the daemon counts kills in them.
fn show_cgroup(job: &Job) -> io::Result<()> {
    const MOUNT: &str = "sys/fs/cgroup";
    if job.cgroup_folders.iter().any(|(name, _)| !name.is_empty()) {
        mount_new("tmpfs", MOUNT, INERT, c"mode=755,size=16k")?;
        // Java takes no notice of any limit unless these two are among the mounts. They are the host's, and so are covered.
        for name in ["cpuset", "cpuacct"] {
            let target = format!("{MOUNT}/{name}");
            if let Ok(hierarchy) = copy_of(format!("/{target}"), ONLY_DATA | READ_ONLY)
                && !Path::new("/").join(&target).is_symlink()
            {
                folder::ensure(Path::new(&target))?;
                attach(hierarchy, &target)?;
                hide(&target)?;
            }
        }
    }
    job.cgroup_folders.iter().try_for_each(|(name, source)| {
        let target = Path::new(MOUNT).join(name);
        folder::ensure(&target)?;
        attach(copy_of(source, ONLY_DATA | READ_ONLY)?, target)
    })
}

fn hide(path: &str) -> io::Result<()> {
    if fs::metadata(path)?.is_dir() {
        mount_new("tmpfs", path, INERT | MountFlags::RDONLY, c"")
    } else {
        Ok(mount_bind("/dev/null", path)?)
    }
}

/// Which of these paths there are depends on how the kernel was built.
fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
