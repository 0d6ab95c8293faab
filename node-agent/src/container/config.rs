//! A container's OCI runtime configuration.

use std::path::Path;

use hearth_guest::protocol::{PROGRAM_PATH, STATE_PATH};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::{Container, decoy};
use crate::cgroup::{Cgroup, MOUNT};

/// The mount point of the root filesystem, in the folder of the run.
pub const ROOT: &str = "root";
const MAX_OPEN_FILES: u64 = 1 << 20;

/// Docker's defaults, less MKNOD and NET_RAW.
const CAPABILITIES: [&str; 12] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];
const MASKED: [&str; 12] = [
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
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub fn runtime_spec(container: &Container<'_>, daemon: &Path) -> Value {
    // Installing a seccomp filter takes SYS_ADMIN, unless set-user-ID programs such as sudo are given up.
    // It is not in the bounding set, so the exec of the daemon drops it.
    let until_exec = [&CAPABILITIES[..], &["CAP_SYS_ADMIN"]].concat();
    let open_files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    let mut masked = MASKED.to_vec();
    if !container.image.host_folders.is_empty() {
        masked.push("/usr/local/etc");
    }
    json!({
        "ociVersion": "1.0.2",
        "hostname": container.name,
        "root": {"path": ROOT, "readonly": false},
        "process": {
            "user": {"uid": 0, "gid": 0, "umask": 0o022},
            "args": [PROGRAM_PATH],
            "env": ["HOME=/"],
            "cwd": "/",
            "noNewPrivileges": false,
            "capabilities": {"bounding": CAPABILITIES, "effective": until_exec, "permitted": until_exec, "inheritable": [], "ambient": []},
            "rlimits": [{"type": "RLIMIT_NOFILE", "soft": open_files, "hard": open_files}],
        },
        "mounts": mounts(container, daemon),
        "linux": {
            "namespaces": (["pid", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind}))),
            // The launcher is in the cgroup and the network namespace already.
            "cgroupsPath": decoy::PATH,
            "maskedPaths": masked,
            "readonlyPaths": READ_ONLY,
        },
    })
}

fn mounts(container: &Container<'_>, daemon: &Path) -> Vec<Value> {
    let mount = |target: &str, kind: &str, source: &Path, options: &str| json!({"destination": target, "type": kind, "source": source, "options": options.split(',').collect::<Vec<_>>()});
    let fresh = |target: &str, kind: &str, options: &str| mount(target, kind, Path::new(kind), options);
    let mut mounts = vec![
        fresh("/proc", "proc", "nosuid,noexec,nodev"),
        fresh("/dev", "tmpfs", "nosuid,mode=755,size=1m"),
        fresh("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        fresh("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777"),
        fresh("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        fresh("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
        mount(PROGRAM_PATH, "bind", daemon, "bind,nosuid,nodev,ro"),
        mount(STATE_PATH, "bind", &container.folder.state(), "bind,nosuid,noexec,nodev"),
    ];
    // Runtimes size their heaps and thread pools by these files, and the daemon counts kills in them.
    if let Cgroup::V1 { .. } = container.cgroup {
        mounts.push(fresh(MOUNT, "tmpfs", "nosuid,noexec,nodev,mode=755,size=16k"));
    }
    for (controller, _) in container.cgroup.folders() {
        let (target, source) = (format!("{MOUNT}/{controller}"), decoy::spared(controller));
        mounts.push(mount(target.trim_end_matches('/'), "bind", &source, "bind,nosuid,noexec,nodev,ro"));
    }
    let volumes = container.spec.volumes.iter().zip(container.volumes);
    mounts.extend(volumes.map(|(volume, folder)| mount(&volume.path, "bind", folder, "bind,nosuid,nodev")));
    mounts.extend(
        container.spec.files.iter().map(|files| fresh(&files.path, "tmpfs", "nosuid,nodev,mode=755")),
    );
    mounts
}
