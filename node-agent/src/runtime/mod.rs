//! The boundary between a machine's worker and what runs the machine.
//!
//! The worker decides, writes the record, reports and waits. A [`Runtime`] does none of these: it looks at the host and changes
//! it. Whatever it makes must be named by the record that it is given, so that [`Runtime::stop`] finds it after any crash.

pub mod container;
#[cfg(test)]
pub mod fake;
mod host;
pub mod microvm;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures::future::BoxFuture;
use hearth_guest::protocol::{Bootstrap, Cause, Exit, MainStatus};
use hearth_types::machine::{Isolation, Resources};
use hearth_types::placement::Origin;
use hearth_types::{MachineSpec, Outcome, Placement, Reason};
use tokio_util::sync::CancellationToken;

pub use self::host::HostResources;
use crate::Node;
use crate::disk_guard;
use crate::folder::Folder;
use crate::guest::Guest;
use crate::handle::MachineHandle;
use crate::ledger::Record;
use crate::uid::Uid;

/// Runs one machine. Every call is safe to repeat. One that changes the machine is made with its turn held, and runs to its end
/// unless it says that it may be cancelled.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Of a machine whose record says that it has started. It undoes a pause that a crash has left behind.
    async fn observe(&self, record: &Record, spec: &MachineSpec) -> Result<Found>;

    /// Whether it has had a disk, and that is gone.
    fn has_lost_disk(&self, record: &Record) -> bool;

    /// The limits that this host does not hold it to.
    fn unenforced(&self, record: &Record) -> Vec<&'static str>;

    /// The way to its daemon.
    fn guest(&self, record: &Record) -> Guest;

    /// Whether this host can still run such a machine. It may be cancelled.
    async fn check_host(&self) -> Result<(), Outcome> {
        Ok(())
    }

    /// Gets a Snapshot's data, and gives the work of making the disk from that. `None` if the Snapshot has been deleted.
    /// It may be cancelled.
    async fn fetch_snapshot(
        &self,
        namespace: &str,
        origin: &Origin,
        spec: &MachineSpec,
    ) -> Result<Option<Work>>;

    /// Whether its next start goes on from memory on disk, usable or not.
    fn has_saved_memory(&self) -> bool {
        false
    }

    /// That memory. It fails with [`Unrestorable`] if this host cannot use it.
    fn saved_memory(&self) -> Result<Option<SavedMemory>> {
        Ok(None)
    }

    fn discard_memory(&self) -> Result<()> {
        Ok(())
    }

    /// Makes a Volume's data ready for this machine. False if it `must_exist` and does not.
    async fn provide_volume(&self, volume: &Uid, bytes: u64, must_exist: bool) -> Result<bool>;

    /// Names in `record` all that the next run will take of the host. The record is saved before any of it is made.
    async fn reserve(&self, record: &mut Record, start: &Start<'_>) -> Result<()>;

    /// What [`Runtime::prepare`] would do now that takes long.
    fn slow_work(&self, record: &Record, start: &Start<'_>) -> Result<Option<SlowWork>>;

    /// Makes what the run starts from. Gives warnings of what did not work, and does not keep it from starting.
    async fn prepare(&self, record: &Record, start: &Start<'_>) -> Result<Vec<Outcome>>;

    /// Makes the machine and its link, and gives the work of letting it run. Its command cannot start before that is awaited.
    /// There is no `bootstrap` for one that goes on from its own memory.
    async fn create(&self, record: &Record, start: &Start<'_>, bootstrap: Option<Bootstrap>) -> Result<Work>;

    /// Waits for a status of its command that is newer than `version`. It may be cancelled.
    async fn news(&self, record: &Record, version: u64) -> Result<News>;

    /// For how long its daemon has seen no activity. `None` if it is busy, or does not say.
    async fn idle_time(&self, record: &Record) -> Option<Duration> {
        let health = self.guest(record).health().await.ok()?;
        (!health.busy).then(|| Duration::from_millis(health.idle_ms))
    }

    /// After an error, [`Runtime::resume`] lets it run on.
    async fn suspend(&self, record: &Record, request: Suspend<'_>) -> Result<Suspended, NotSuspended>;

    async fn resume(&self, record: &Record) -> Result<()>;

    /// Writes out what a command that has ended has left for its Volumes.
    async fn flush_volumes(&self, _record: &Record) -> Result<()> {
        Ok(())
    }

    /// What it has written, or only one folder, as a compressed layer. It may be cancelled.
    async fn pack_layer(&self, record: &Record, only: Option<&'static str>) -> Result<File>;

    /// Copies it for the Snapshot with this UID. `None` if it has no disk.
    async fn capture(
        &self,
        record: &Record,
        spec: &MachineSpec,
        snapshot: &str,
        cancelled: CancellationToken,
    ) -> Result<Option<Capture>>;

    /// Ends its processes, and removes its link and all else of its run. Its daemon gets `linger` to finish its answers.
    /// The error names what is left.
    async fn stop(&self, record: &Record, linger: Duration, keeps_files: bool) -> Result<()>;

    /// Gives back what [`Runtime::reserve`] has taken, once the record no longer names it.
    fn release(&self) {}
}

/// The runtime of one machine on this host.
pub fn of(node: Arc<Node>, isolation: Isolation, uid: Uid, handle: Arc<MachineHandle>) -> Box<dyn Runtime> {
    match isolation {
        Isolation::Container => Box::new(container::Container::new(node, uid)),
        Isolation::MicroVM => Box::new(microvm::MicroVm::new(node, uid, handle)),
    }
}

/// Something that is done only once it is awaited.
pub type Work = BoxFuture<'static, Result<()>>;

/// What a machine was found to be.
pub enum Found {
    Running,
    /// Its daemon is up, and was never bootstrapped.
    Blank,
    /// It was made from another machine's memory, and has not run as itself.
    UnstartedFork,
    /// Its memory is on disk.
    Saved,
    /// With the result that its daemon left behind, if its command had ended.
    Down(Option<MainStatus>),
}

/// One attempt to start a machine.
pub struct Start<'a> {
    pub placement: &'a Placement,
    /// In the order of the record's Volumes. It is empty if the machine goes on from memory.
    pub volume_sizes: Vec<u64>,
    pub memory: Option<SavedMemory>,
}

#[derive(Clone)]
pub struct SavedMemory {
    /// The token that the daemon in it has: the machine's own, or that of the one that it is a fork of.
    pub token: String,
}

/// Saved memory cannot be used here.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Unrestorable {
    pub why: String,
    /// Trying again will not help.
    pub is_final: bool,
}

/// The machine's own side has failed, as against the host. That counts as the end of its command.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GuestFailure(pub String);

impl GuestFailure {
    pub fn into_status(self) -> MainStatus {
        MainStatus { last_exit: Some(killed(Cause::GuestFailed { detail: self.0 })), ..Default::default() }
    }
}

/// The end of a command that went down with its daemon.
pub fn killed(cause: Cause) -> Exit {
    Exit { code: 137, signal: Some("SIGKILL".into()), cause }
}

pub struct SlowWork {
    /// For the machine's status.
    pub doing: String,
    pub may_be_cancelled: bool,
}

pub enum News {
    Status(MainStatus),
    /// Its daemon has ended.
    Down,
    /// The connection broke, as it does for a Snapshot. The daemon may answer again in a moment.
    Disconnected,
}

pub struct Suspend<'a> {
    pub resources: &'a Resources,
    /// For a machine that is only idle: whether a request has come in since it was found so.
    pub has_had_a_request: Option<&'a (dyn Fn() -> bool + Sync)>,
    /// Called when the saving of its memory begins.
    pub on_save: &'a (dyn Fn() + Sync),
}

pub struct Suspended {
    pub memory: Memory,
    /// Its CPU and memory can go to other machines.
    pub frees_room: bool,
}

/// Where the memory of a suspended machine is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Resident,
    OnDisk,
    Nothing,
}

pub enum NotSuspended {
    /// It was to be suspended for idleness, and is not idle.
    Busy,
    /// It can run on.
    Refused(Reason, anyhow::Error),
    /// It no longer runs, and the call is to be repeated.
    Unfinished(anyhow::Error),
}

#[derive(Default)]
pub struct Capture {
    /// Its disk, ready for the blob store. Without this, the copy is in the host's cache of Snapshots.
    pub archive: Option<File>,
    /// If it holds memory: where that was saved, which for a suspended machine may be long ago.
    pub platform: Option<String>,
}

/// What a daemon that has ended left of its command's result, or else why the host has stopped it.
fn last_status(folder: &Folder) -> Option<MainStatus> {
    hearth_guest::state::read_result(&folder.state()).or_else(|| {
        let why = disk_guard::why_stopped(folder)?;
        Some(GuestFailure(format!("its host stopped it: {why}")).into_status())
    })
}

/// Ends a container, on the host or in a Pod's microVM. Returns whether it was up.
pub async fn halt_container(folder: &Folder, record: &Record, linger: Duration) -> Result<bool> {
    if record.is_in_pods_microvm() {
        microvm::pod::halt_container(folder, record, linger).await
    } else {
        container::halt(folder, record, linger).await
    }
}

/// Ends the container or VMM that a record names, and removes its link. Returns whether it was up.
///
/// It goes by the record alone, which is all that there is without an agent.
pub async fn halt(
    links: &crate::network::Links,
    uid: &Uid,
    folder: &Folder,
    record: &Record,
    linger: Duration,
    keeps_files: bool,
) -> Result<bool> {
    let mut left = Vec::new();
    let halted = match microvm::Vm::of(folder, record) {
        Some(vm) => {
            vm.halt(record, linger, keeps_files).await.map_err(|error| format!("its VMM ({error:#})"))
        }
        None => {
            halt_container(folder, record, linger).await.map_err(|error| format!("its container ({error:#})"))
        }
    };
    left.extend(halted.clone().err());
    if let Err(error) = links.remove(uid).await {
        left.push(format!("its link ({error:#})"));
    }
    if !left.is_empty() {
        bail!("{}", left.join("; "));
    }
    Ok(halted == Ok(true))
}
