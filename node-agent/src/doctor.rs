//! Checks each thing that a host needs, and says how to mend what it lacks. It leaves nothing behind.

use std::path::Path;

use hearth_guest::container::Support;
use hearth_types::host::{Vmm, VmmName};

use crate::cgroup::Cgroup;
pub use crate::check::{Check, Verdict};
use crate::programs::is_on_path;
use crate::{container, disk, files, guest, linux, microvm, network, rootless};

/// The newest call that containers need is `mount_setattr`.
const KERNEL: (u32, u32) = (5, 12);
/// The magic numbers of overlayfs, NFS, FUSE and CIFS, which cannot hold an overlay's writable layer.
const UNFIT_FILESYSTEMS: [u32; 4] = [0x794c_7630, 0x6969, 0x6573_5546, 0xff53_4d42];

/// For running machines as the calling user, with this data folder.
pub fn examine(data_folder: &Path) -> Vec<Check> {
    let is_root = rustix::process::geteuid().is_root();
    let nft = if is_on_path("nft") {
        Check::passed("nftables", "it is installed")
    } else {
        Check::failed("nftables", "nft is not installed", "sudo apt-get install nftables")
    };
    let disk = match disk::check_support() {
        Ok(()) => Check::passed("disk limits", "containers and their Volumes are held to their sizes"),
        Err(why) => Check::warning(
            "disk limits",
            format!("a container that writes too much is stopped, and gets no ENOSPC: {why}"),
            if is_root { "sudo modprobe loop && sudo apt-get install e2fsprogs" } else { "" },
        ),
    };
    let mut checks = vec![kernel(), folder(data_folder), nft, cgroups(is_root), disk];
    if !is_root {
        checks.extend(rootless::checks());
        checks.extend(rootless::linger());
        checks.push(Check::warning(
            "tenants",
            "without root, all containers share this user's IDs, and so suit one tenant",
            "",
        ));
        checks.push(Check::warning(
            "host image",
            "without root, a machine on the image `host` cannot write under /usr",
            "",
        ));
    }
    checks
}

fn kernel() -> Check {
    let release = linux::release();
    if linux::is_at_least(KERNEL) {
        return Check::passed("kernel", format!("Linux {release}"));
    }
    Check::failed(
        "kernel",
        format!("Linux {release} is too old"),
        format!("upgrade to {}.{} or later", KERNEL.0, KERNEL.1),
    )
}

fn folder(path: &Path) -> Check {
    let name = "data folder";
    let elsewhere = "choose another with --data-dir";
    let nearest = nearest(path);
    let (Ok(kind), Ok(space)) = (rustix::fs::statfs(nearest), rustix::fs::statvfs(nearest)) else {
        return Check::failed(name, format!("cannot look at {}", nearest.display()), elsewhere);
    };
    let free = (space.f_bavail * space.f_frsize) >> 20;
    if rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_err() {
        Check::failed(name, format!("cannot write in {}", nearest.display()), elsewhere)
    } else if UNFIT_FILESYSTEMS.contains(&(kind.f_type as u32))
        || space.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC)
    {
        Check::failed(
            name,
            format!("the filesystem of {} cannot hold overlays, or is mounted noexec", path.display()),
            elsewhere,
        )
    } else if free < 1024 {
        Check::warning(
            name,
            format!("only {free} MiB are free for {}", path.display()),
            "delete Machines and Snapshots, or other files",
        )
    } else {
        Check::passed(name, format!("{}, with {} GiB free", path.display(), free >> 10))
    }
}

fn cgroups(is_root: bool) -> Check {
    match Cgroup::beneath_our_own("hearth", !is_root) {
        Ok(Cgroup::V1 { .. }) => Check::passed("cgroups", "v1; CPU and memory limits are enforced"),
        Ok(ours) => match ours.missing_controllers()[..] {
            [] => Check::passed("cgroups", "v2; CPU and memory limits are enforced"),
            ref missing => Check::warning(
                "cgroups",
                format!(
                    "v2; memory limits are enforced, but this user has no {} controller",
                    missing.join(" or ")
                ),
                "run `sudo systemctl edit user@.service`, add `Delegate=cpu memory pids` under [Service], and log in again",
            ),
        },
        Err(error) if is_root => {
            Check::failed("cgroups", error.to_string(), "mount cgroup2 at /sys/fs/cgroup")
        }
        Err(_) => Check::warning(
            "cgroups",
            "this user has none, so CPU, memory and process limits are not enforced, and suspending uses SIGSTOP",
            "on cgroup v2, start it with `systemd-run --user --scope hearth up`; otherwise use sudo",
        ),
    }
}

/// For a host on which Hearth runs as root.
pub async fn user_namespaces(data_folder: &Path) -> Check {
    let name = "user namespaces";
    let probe = async {
        let scratch = nearest(data_folder);
        let folder = tempfile::Builder::new().prefix(".hearth-doctor").tempdir_in(scratch)?;
        let daemon = folder.path().join("guest");
        files::replace(&daemon, guest::DAEMON, 0o555, files::Survives::Kill)?;
        container::probe(&daemon, folder.path()).await
    };
    match probe.await {
        Ok(Support::Mapping) => Check::passed(name, "each container has user IDs of its own"),
        Ok(Support::Shifting) => Check::warning(
            name,
            "each namespace's containers have IDs of their own, and their own copy of each image; `host` cannot write under /usr",
            "use Linux 5.19 or later, with the data folder on ext4, XFS or Btrfs",
        ),
        Ok(Support::None(why)) => Check::failed(
            name,
            format!("this host has none ({why}), so it runs no containers"),
            "sudo sysctl user.max_user_namespaces=15000; or, for code that you trust, start Hearth with --containers-as-host-root",
        ),
        Err(error) => Check::failed(name, format!("they cannot be tried out: {error:#}"), ""),
    }
}

/// Whether another table of the host's firewall would drop machines' traffic.
pub async fn firewall() -> Check {
    match network::blocking_tables().await[..] {
        [] => Check::passed("firewall", "no other rules are known to drop machines' traffic"),
        ref tables => Check::warning(
            "firewall",
            format!(
                "the nftables table {} drops what it does not know, and Hearth does not change it",
                tables.join(" and ")
            ),
            "accept the links `hth*` and `hearth-*` in its input and forward chains, and UDP ports 7789 and 7790 from other hosts",
        ),
    }
}

/// Boots a guest, if it can. An ordinary user can only inside the namespaces that `hearth up` makes.
pub async fn microvms(data_folder: &Path, options: &microvm::Options) -> Check {
    let name = "microVMs";
    if !rustix::process::geteuid().is_root() {
        return Check::warning(
            name,
            "without root they need QEMU, and only a running Hearth can try that out",
            "see status.vmm in `hearth get hosts -o yaml`",
        );
    }
    match microvm::try_out(options, nearest(data_folder)).await {
        Ok(Vmm { name: VmmName::Emulated, version, guest_kernel, .. }) => Check::warning(
            name,
            format!(
                "QEMU {version} emulates them with Linux {guest_kernel}, which is slow and no security boundary"
            ),
            "",
        ),
        Ok(Vmm { name: vmm, version, guest_kernel, .. }) => {
            Check::passed(name, format!("{vmm:?} {version} boots Linux {guest_kernel} with KVM"))
        }
        Err(lack) => {
            Check::warning(name, format!("there are none: {}", lack.why.replace('\n', " ")), lack.fix)
        }
    }
}

fn nearest(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."))
}
