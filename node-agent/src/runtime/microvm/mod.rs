//! Runs a machine as a microVM, with the guest daemon as its init.
//!
//! A guest boots only to become a template. Every start of a machine restores a [`Generation`]: a template,
//! what the machine saved when it was suspended, or what a Snapshot holds.

mod capture;
mod confinement;
mod console;
mod disk;
mod firecracker;
mod jail;
mod kernel;
mod machine;
mod offer;
mod platform;
pub mod pod;
mod qemu;
mod room;
mod saving;
mod served;
pub mod shim;
mod template;
mod toolkit;
mod vm;
mod vmm;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use hearth_types::host::{Vmm, VmmName};
use tokio::sync::watch;

pub use self::machine::MicroVm;
pub use self::offer::{Choice, Options};
use self::room::Room;
use self::template::Templates;
pub use self::toolkit::{Toolkit, Unavailable};
pub use self::vm::Vm;
use crate::cgroup::Cgroups;
use crate::disk::generation::{self, Generation};
use crate::files::{self, Survives};

const TOOLKITS: &str = "toolkits";
const OPTIONS: &str = "options.json";

fn own_folder(agent_folder: &Path) -> PathBuf {
    agent_folder.join("microvm")
}

/// What the microVMs of this host share.
pub struct MicroVms {
    folder: PathBuf,
    options: Options,
    /// `None` while it is being found out.
    offer: watch::Sender<Option<Result<Arc<Toolkit>, Unavailable>>>,
    pub templates: Templates,
    pub room: Room,
}

impl MicroVms {
    /// Fails if a VMM or kernel that was asked for by name can be seen not to work.
    pub async fn open(agent_folder: &Path, options: Options, cgroups: &Cgroups) -> Result<Self> {
        let folder = own_folder(agent_folder);
        files::private_folder(&folder)?;
        offer::end_probe(&folder).await?;
        files::replace(&folder.join(OPTIONS), &serde_json::to_vec(&options)?, 0o600, Survives::Kill)?;
        let refusal = |Unavailable { why, fix }| {
            anyhow!("cannot run microVMs: {why}{}{fix}", if fix.is_empty() { "" } else { "; " })
        };
        let offer = match options.choice {
            Choice::Auto => None,
            Choice::Firecracker | Choice::Qemu => {
                offer::assemble(options.choice.kinds()[0], &options, &folder).await.map_err(refusal)?;
                None
            }
            Choice::Emulated => {
                Some(Ok(offer::examine(&options, &folder, cgroups).await.map_err(refusal)?.into()))
            }
            Choice::None => Some(offer::examine(&options, &folder, cgroups).await.map(Arc::new)),
        };
        Ok(Self {
            folder,
            options,
            offer: watch::Sender::new(offer),
            templates: Templates::default(),
            room: Room::default(),
        })
    }

    /// Finds out what there is to offer whenever that is not known, without end. A boot takes too long for the
    /// host's start to wait for it.
    pub async fn examine(&self, cgroups: &Cgroups) {
        let mut offer = self.offer.subscribe();
        while offer.wait_for(Option::is_none).await.is_ok() {
            let found = offer::examine(&self.options, &self.folder, cgroups).await;
            self.offer.send_replace(Some(found.map(Arc::new)));
        }
    }

    /// The templates whose memory no guest or saved machine shares, with when each was last started from.
    pub fn unused_templates(&self) -> Vec<(SystemTime, Generation)> {
        let entries = |folder: PathBuf| {
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let unused = |template: Generation| {
            let is_alone = template.file(generation::MEMORY).metadata().ok()?.nlink() == 1;
            Some((template.0.metadata().ok()?.modified().ok()?, template)).filter(|_| is_alone)
        };
        entries(self.folder.join(TOOLKITS))
            .flat_map(entries)
            .filter_map(|home| unused(Generation(home.join(template::FOLDER))))
            .collect()
    }

    pub fn deadline(&self) -> Duration {
        self.options.deadline
    }

    pub async fn toolkit(&self) -> Result<Arc<Toolkit>, Unavailable> {
        let mut offer = self.offer.subscribe();
        loop {
            self.offer.send_if_modified(|offer| {
                offer
                    .take_if(|found| found.as_ref().is_ok_and(|toolkit| toolkit.program.has_changed()))
                    .is_some()
            });
            if let Some(found) = offer.borrow_and_update().clone() {
                return found;
            }
            let _ = offer.changed().await;
        }
    }

    /// What the Host's status is to say.
    pub fn status(&self) -> Vmm {
        match &*self.offer.borrow() {
            None => Vmm { name: VmmName::Checking, ..Default::default() },
            Some(Ok(toolkit)) => toolkit.status(),
            Some(Err(unavailable)) => Vmm { message: unavailable.why.clone(), ..Default::default() },
        }
    }

    /// Waits until [`MicroVms::status`] is other than `known`.
    pub async fn status_changed(&self, known: &Vmm) {
        let mut offer = self.offer.subscribe();
        while self.status() == *known && offer.changed().await.is_ok() {}
    }
}

/// The options with which the agent in this folder last ran.
pub fn last_options(agent_folder: &Path) -> Option<Options> {
    serde_json::from_slice(&std::fs::read(own_folder(agent_folder).join(OPTIONS)).ok()?).ok()
}

/// What an agent with these options would find now. It works in a folder of its own under `scratch`.
pub async fn try_out(options: &Options, scratch: &Path) -> Result<Vmm, Unavailable> {
    let folder =
        tempfile::Builder::new().prefix(".hearth-doctor").tempdir_in(scratch).map_err(anyhow::Error::from)?;
    offer::examine(options, folder.path(), &Cgroups::open(folder.path())?)
        .await
        .map(|toolkit| toolkit.status())
}

/// Ends what an agent that is not running may have left, beside its machines.
pub async fn down(agent_folder: &Path) -> Result<()> {
    offer::end_probe(&own_folder(agent_folder)).await
}
