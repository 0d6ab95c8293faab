//! What Hearth needs of a virtual machine monitor.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use hearth_types::machine::Resources;
use serde::{Deserialize, Serialize};

use super::jail::Jail;
use super::toolkit::Toolkit;
use crate::disk::generation::Generation;

/// For each request to a VMM, but one that saves memory.
pub const API_DEADLINE: Duration = Duration::from_secs(20);
pub const SAVE_DEADLINE: Duration = Duration::from_secs(600);
/// The link of a guest that boots. It stays in the VMM's network namespace, and leads nowhere.
pub const BOOT_TAP: &str = "tap0";
/// Each link has only one guest on it, so all can have the same.
pub const GUEST_MAC: &str = "02:48:00:00:00:01";
/// A panic or a reboot ends the VMM.
pub const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet loglevel=4 panic=-1 oops=panic pci=off swiotlb=noforce \
    cryptomgr.notests random.trust_cpu=on i8042.noaux i8042.nomux i8042.dumbkbd";

/// The size of a guest.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub vcpus: u64,
    pub memory_mib: u64,
    pub disk_bytes: u64,
    /// How many more disks it has.
    pub volumes: usize,
}

impl From<&Resources> for Shape {
    fn from(resources: &Resources) -> Self {
        Self {
            vcpus: resources.vcpus(),
            memory_mib: resources.memory().bytes() >> 20,
            disk_bytes: resources.disk().bytes() >> 12 << 12,
            volumes: 0,
        }
    }
}

/// The name of each Volume's disk, in a jail and to the VMM.
pub fn volume_names() -> impl Iterator<Item = String> {
    (0..).map(|index| format!("volume{index}"))
}

#[derive(Clone, PartialEq, Eq)]
pub enum Start {
    /// From the jail's kernel. It runs at once.
    Boot,
    /// From the jail's saved state, with the tap device of this name. It stays paused.
    Restore { tap: String },
}

/// How the shim is to run a VMM.
#[derive(Serialize, Deserialize)]
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub channel: Channel,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    /// The program starts as root and confines itself, and then serves vsock in its jail.
    Vsock,
    /// The program is confined by the shim, and inherits its link and a serial line.
    Serial,
}

/// All of its files are in its [`Jail`], under the same names for every guest, so a saved guest fits any jail.
#[async_trait::async_trait]
pub trait Vmm: Sync {
    /// Makes the jail's folder, and says what to run once that is filled.
    fn prepare(&self, toolkit: &Toolkit, jail: &Jail, shape: Shape, start: &Start) -> Result<Invocation>;

    /// Takes a process that has just been run to where `start` says. It has opened its link by then.
    async fn start(&self, jail: &Jail, shape: Shape, start: &Start) -> Result<()>;

    async fn pause(&self, jail: &Jail) -> Result<()>;

    /// Runs a guest that has just been restored.
    async fn run(&self, jail: &Jail) -> Result<()>;

    /// Runs a guest, wherever in a save it has been left, if anywhere. Safe to repeat.
    async fn recover(&self, jail: &Jail) -> Result<()>;

    /// Writes a paused guest's state to `next`, and brings the memory there up to date.
    /// That starts as a copy of `baseline`, or as zeros if there is no such file.
    async fn save(&self, jail: &Jail, baseline: &Path, next: &Generation) -> Result<()>;
}
