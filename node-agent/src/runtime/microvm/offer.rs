//! Finds out which VMM this host can offer. `/dev/kvm` may open and still be of no use, so a guest is booted.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_types::Quantity;
use hearth_types::machine::Resources;
use serde::{Deserialize, Serialize};

use super::toolkit::{GET_KVM, Toolkit, Unavailable};
use super::vm::Vm;
use crate::cgroup::Cgroups;
use crate::files::{self, Survives};
use crate::folder::Folder;
use crate::runner::Kind;
use crate::runner::Runner;
use crate::threads;

const PROBE: &str = "probe";
const CGROUP_FILE: &str = "cgroup.json";
const VERDICT: &str = "verdict.json";
/// With working acceleration a boot takes a second or two, so `auto` waits only this part of the deadline.
const AUTO_SHARE: u32 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Choice {
    /// Firecracker or else QEMU, if a guest boots with KVM.
    #[default]
    Auto,
    None,
    Firecracker,
    Qemu,
    Emulated,
}

impl Choice {
    pub fn kinds(self) -> &'static [Kind] {
        match self {
            Self::Auto => &[Kind::Firecracker, Kind::Qemu],
            Self::None => &[],
            Self::Firecracker => &[Kind::Firecracker],
            Self::Qemu => &[Kind::Qemu],
            Self::Emulated => &[Kind::Emulated],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub choice: Choice,
    /// An absolute path. The default is the host's own.
    pub kernel: Option<PathBuf>,
    /// How long a guest may take to boot, or be silent, before it has failed.
    pub deadline: Duration,
}

/// How a boot went. It holds until the host is started again.
#[derive(Serialize, Deserialize)]
struct Verdict {
    boot_id: String,
    failure: Option<String>,
}

pub async fn assemble(kind: Kind, options: &Options, folder: &Path) -> Result<Toolkit, Unavailable> {
    let kernel = options.kernel.clone();
    let under = folder.join(super::TOOLKITS);
    threads::blocking(move || Ok(Toolkit::assemble(kind, kernel.as_deref(), &under))).await?
}

/// The first of the chosen VMMs that works.
pub async fn examine(options: &Options, folder: &Path, cgroups: &Cgroups) -> Result<Toolkit, Unavailable> {
    let mut lacks = Vec::<Unavailable>::new();
    let mut folders = Vec::new();
    for kind in options.choice.kinds() {
        let tried = async {
            let toolkit = assemble(*kind, options, folder).await?;
            folders.push(toolkit.folder.clone());
            // Emulation is the same on every host.
            let failure = if *kind == Kind::Emulated {
                None
            } else {
                verdict(&toolkit, options, folder, cgroups).await?
            };
            failure.map_or(Ok(toolkit), |why| {
                Err(Unavailable::new(format!("no guest boots with {:?}: {why}", kind.name()), GET_KVM))
            })
        };
        match tried.await {
            Ok(toolkit) => {
                let is_outdated = |name: &str| !folders.iter().any(|used| used.ends_with(name));
                files::remove_entries(&folder.join(super::TOOLKITS), is_outdated).await?;
                return Ok(toolkit);
            }
            Err(lack) => lacks.push(lack),
        }
    }
    let join = |part: fn(&Unavailable) -> &str, separator: &str| {
        let mut parts: Vec<&str> = lacks.iter().map(part).filter(|part| !part.is_empty()).collect();
        parts.dedup();
        parts.join(separator)
    };
    Err(match options.choice {
        Choice::None => Unavailable::new("--vmm is none", "start it without that flag"),
        _ => Unavailable::new(join(|lack| &lack.why, "; "), join(|lack| &lack.fix, "; or ")),
    })
}

async fn verdict(
    toolkit: &Toolkit,
    options: &Options,
    folder: &Path,
    cgroups: &Cgroups,
) -> Result<Option<String>> {
    let path = toolkit.folder.join(VERDICT);
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let is_auto = options.choice == Choice::Auto;
    let known = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Verdict>(&bytes).ok());
    // Naming a VMM is the way to have it tried again.
    if let Some(known) =
        known.filter(|known| known.boot_id == boot_id && (is_auto || known.failure.is_none()))
    {
        return Ok(known.failure);
    }
    end_probe(folder).await?;
    let booted =
        probe(toolkit, folder, cgroups, options.deadline / if is_auto { AUTO_SHARE } else { 1 }).await;
    end_probe(folder).await?;
    let verdict = Verdict { boot_id, failure: booted.err().map(|error| format!("{error:#}")) };
    files::replace(&path, &serde_json::to_vec(&verdict)?, 0o600, Survives::Kill)?;
    Ok(verdict.failure)
}

async fn probe(toolkit: &Toolkit, folder: &Path, cgroups: &Cgroups, deadline: Duration) -> Result<()> {
    let folder = Folder(folder.join(PROBE));
    let cgroup = cgroups.of(PROBE, &folder);
    files::private_folder(&folder.0)?;
    files::replace(&folder.0.join(CGROUP_FILE), &serde_json::to_vec(&cgroup)?, 0o600, Survives::Kill)?;
    // A guest does not read its disks until it is bootstrapped.
    let [image, disk] = ["image", "disk"].map(|name| folder.0.join(name));
    [&image, &disk]
        .into_iter()
        .try_for_each(|path| files::replace(path, &[0; 4096], 0o644, Survives::Kill))?;
    let resources = Resources { cpu: Some(Quantity::from_millis(1000)), ..Default::default() };
    Vm { folder, cgroup, runner: Runner::new(toolkit, None), volumes: Vec::new() }
        .boot(toolkit, &resources, &image, &disk, deadline)
        .await
}

/// Ends the guest of a probe, also of one that an agent was killed in.
pub async fn end_probe(folder: &Path) -> Result<()> {
    if let Ok(bytes) = fs::read(folder.join(PROBE).join(CGROUP_FILE))
        && let Ok(cgroup) = serde_json::from_slice::<crate::cgroup::Cgroup>(&bytes)
    {
        cgroup.remove().await.context("cannot end the guest that tried out KVM")?;
    }
    files::remove_tree(&folder.join(PROBE)).await
}
