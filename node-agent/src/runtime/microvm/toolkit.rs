//! A VMM and a guest kernel, checked and laid out so that guests can start from them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::host::Vmm;

use super::jail::{INITRAMFS, KERNEL};
use super::kernel::{self, Kernel};
use super::platform;
use crate::files::{self, Survives};
use crate::programs::find_program;
use crate::rootless::is_rootless;
use crate::runner::Kind;

/// Raised when a change to Hearth makes the guests that earlier releases saved unfit as templates.
const TEMPLATE_REVISION: &[u8] = b"1";
/// `track_dirty_pages` for restored guests came with 1.13, and 1.16.0 can hang on vsock after a restore.
const LEAST_FIRECRACKER: [u32; 3] = [1, 16, 1];
const LEAST_QEMU: [u32; 3] = [6, 2, 0];
const QEMU_WITH_READ_ONLY_MEMORY: [u32; 3] = [8, 2, 0];
const GET_FIRECRACKER: &str =
    "put firecracker and jailer from https://github.com/firecracker-microvm/firecracker/releases on PATH";
const GET_QEMU: &str = "sudo apt-get install qemu-system-x86";
const GET_KERNEL: &str = "install a distribution's kernel, such as linux-image-cloud-amd64, and name its vmlinuz with --guest-kernel";
pub const GET_KVM: &str = "turn on virtualization, or nested virtualization if this is a VM; to try microVMs without, use --vmm emulated";

/// Why there are no microVMs, and how to get them.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub struct Unavailable {
    pub why: String,
    pub fix: String,
}

impl Unavailable {
    pub fn new(why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { why: why.into(), fix: fix.into() }
    }
}

impl From<anyhow::Error> for Unavailable {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"), "")
    }
}

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub jailer: Option<PathBuf>,
    version: [u32; 3],
    stamp: Option<(u64, i64, i64)>,
}

fn stamp(path: &Path) -> Option<(u64, i64, i64)> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

fn dotted(version: &[u32]) -> String {
    version.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}

impl Program {
    fn find(kind: Kind) -> Result<Self, Unavailable> {
        let (name, least, fix) = match kind {
            Kind::Firecracker => ("firecracker", LEAST_FIRECRACKER, GET_FIRECRACKER),
            Kind::Qemu | Kind::Emulated => ("qemu-system-x86_64", LEAST_QEMU, GET_QEMU),
        };
        let find = |name: &str| {
            find_program(name).ok_or_else(|| Unavailable::new(format!("{name} is not installed"), fix))
        };
        let path = find(name)?;
        let jailer = (kind == Kind::Firecracker).then(|| find("jailer")).transpose()?;
        let stamp = stamp(&path);
        let said = Command::new(&path).arg("--version").output().map(|output| output.stdout);
        let version = version_in(&String::from_utf8_lossy(&said.unwrap_or_default()));
        match version {
            Some(version) if version >= least => Ok(Self { path, jailer, version, stamp }),
            Some(version) => Err(Unavailable::new(
                format!("{name} {} is older than {}", dotted(&version), dotted(&least)),
                fix,
            )),
            None => Err(Unavailable::new(format!("{} does not run", path.display()), fix)),
        }
    }

    /// An upgrade has replaced it since its version was asked.
    pub fn has_changed(&self) -> bool {
        stamp(&self.path) != self.stamp
    }
}

fn forbids_devices(path: &Path) -> bool {
    let filesystem = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    filesystem.is_some_and(|filesystem| filesystem.f_flag.contains(rustix::fs::StatVfsMountFlags::NODEV))
}

fn version_in(text: &str) -> Option<[u32; 3]> {
    let numbers = |word: &str| {
        word.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()?.try_into().ok()
    };
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(numbers)
}

#[derive(Clone)]
pub struct Toolkit {
    pub kind: Kind,
    pub program: Program,
    pub kernel_release: String,
    kernel_path: PathBuf,
    /// What a guest's memory needs of the host that restores it.
    pub platform: String,
    /// Holds the kernel, the initramfs and the templates. It is named after all that goes into a template,
    /// so that none is ever found by a toolkit that would have made another.
    pub folder: PathBuf,
}

impl Toolkit {
    /// Checks all that can be checked without a boot.
    pub fn assemble(kind: Kind, kernel: Option<&Path>, under: &Path) -> Result<Self, Unavailable> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Unavailable::new("Hearth runs microVMs only on x86-64", ""));
        }
        let program = Program::find(kind)?;
        if kind == Kind::Firecracker && is_rootless() {
            return Err(Unavailable::new("Firecracker's jailer needs root", "run Hearth with sudo"));
        }
        if kind == Kind::Firecracker && forbids_devices(under) {
            let why = "the data folder is mounted nodev, and Firecracker's jailer makes /dev/kvm in it";
            return Err(Unavailable::new(why, "mount it without nodev, or choose another with --data-dir"));
        }
        if kind != Kind::Emulated
            && let Err(error) = fs::File::options().read(true).write(true).open("/dev/kvm")
        {
            let fix = if error.kind() == std::io::ErrorKind::PermissionDenied {
                "sudo adduser $USER kvm"
            } else {
                GET_KVM
            };
            return Err(Unavailable::new(format!("cannot open /dev/kvm: {error}"), fix));
        }
        find_program("mke2fs")
            .ok_or_else(|| Unavailable::new("mke2fs is not installed", "sudo apt-get install e2fsprogs"))?;
        let path = kernel.map(PathBuf::from).or_else(kernel::of_host);
        let path =
            path.ok_or_else(|| Unavailable::new("the host's own kernel is not in /boot", GET_KERNEL))?;
        let unfit = |error: anyhow::Error| {
            Unavailable::new(format!("cannot use the kernel {}: {error:#}", path.display()), GET_KERNEL)
        };
        let kernel = Kernel::read(&path, kind).map_err(unfit)?;

        let platform = platform::of_this_host(kind, &dotted(&program.version[..2])).to_string();
        let host_kernel = crate::linux::release();
        let version = dotted(&program.version);
        let parts = [
            TEMPLATE_REVISION,
            platform.as_bytes(),
            version.as_bytes(),
            host_kernel.as_bytes(),
            &kernel.image,
            &kernel.initramfs,
        ];
        let folder = under.join(files::digest_name(&parts));
        let toolkit = Self {
            kind,
            program,
            kernel_release: kernel.release.clone(),
            kernel_path: path.clone(),
            platform,
            folder,
        };
        if !toolkit.folder.join(KERNEL).exists() {
            toolkit.lay_out(kernel).map_err(unfit)?;
        }
        Ok(toolkit)
    }

    fn lay_out(&self, kernel: Kernel) -> Result<()> {
        let write = |name: &str, bytes: &[u8]| {
            files::replace(&self.folder.join(name), bytes, 0o444, Survives::PowerLoss)
        };
        files::private_folder(&self.folder)?;
        write(INITRAMFS, &kernel.initramfs)?;
        write(
            KERNEL,
            &if self.kind == Kind::Firecracker {
                kernel.into_elf().context("cannot unpack it")?
            } else {
                kernel.image
            },
        )
    }

    /// An older QEMU never writes to the file that it maps privately, but cannot open it without the right to.
    pub fn opens_memory_to_write(&self) -> bool {
        self.kind != Kind::Firecracker && self.program.version < QEMU_WITH_READ_ONLY_MEMORY
    }

    /// In base64, for a guest to load.
    pub fn docker_modules(&self) -> anyhow::Result<Vec<String>> {
        let modules = super::kernel::modules::for_docker(&self.kernel_path, &self.kernel_release)?;
        Ok(modules.iter().map(|module| BASE64_STANDARD.encode(module)).collect())
    }

    pub fn status(&self) -> Vmm {
        Vmm {
            platform: self.platform.clone(),
            name: self.kind.name(),
            version: dotted(&self.program.version),
            guest_kernel: self.kernel_release.clone(),
            message: String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_are_found_as_the_programs_print_them() {
        let said = [
            "Firecracker v1.16.1\n",
            "QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7)",
            "Firecracker v1.17.0-dev",
            "",
        ];
        assert_eq!(said.map(super::version_in), [Some([1, 16, 1]), Some([7, 2, 22]), Some([1, 17, 0]), None]);
    }
}
