//! A runtime and a host that exist only in memory, and that can crash their agent before or after anything they do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::future::pending;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use hearth_client::inputs::Inputs;
use hearth_guest::protocol::{Bootstrap, Cause, Exit, MainState, MainStatus};
use hearth_types::machine::Isolation;
use hearth_types::placement::Origin;
use hearth_types::{MachineSpec, Outcome, Placement};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::HostResources;
use super::{
    Capture, Found, Memory, News, NotSuspended, Runtime, SavedMemory, SlowWork, Start, Suspend, Suspended,
    Work,
};
use crate::cgroup::Cgroup;
use crate::folder::Folder;
use crate::guest::Guest;
use crate::handle::MachineHandle;
use crate::image::Image;
use crate::ledger::{Life, Record};
use crate::network::{Policy, Slot};
use crate::uid::Uid;

/// Something in the kernel, which outlives the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Cgroup,
    Link,
    Rules,
    Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Daemon {
    #[default]
    Absent,
    Blank,
    Running,
    Frozen,
    /// Its command has exited with 0.
    Ended,
}

#[derive(Debug, Default)]
pub struct Kernel {
    pub resources: BTreeSet<Resource>,
    pub daemon: Daemon,
    /// How often the command has been started from its beginning.
    pub runs: u32,
    /// The Volumes that have been made, with their sizes.
    pub volumes: BTreeMap<String, u64>,
    /// Everything that has been begun or finished, in order.
    pub steps: Vec<String>,
}

/// A host with room for one machine.
pub struct FakeHost {
    pub kernel: Mutex<Kernel>,
    pub folder: Folder,
    /// Where a suspended machine's memory goes.
    pub memory: Memory,
    /// The number of the step at which the agent crashes, from 1.
    pub crash_at: Option<usize>,
    pub crashed: Notify,
}

impl FakeHost {
    /// The agent can crash here. It then never gets any further.
    pub async fn step(&self, name: String) {
        let number = {
            let mut kernel = self.kernel.lock();
            kernel.steps.push(name);
            kernel.steps.len()
        };
        if self.crash_at == Some(number) {
            self.crashed.notify_one();
            pending::<()>().await;
        }
    }

    async fn change(&self, name: &str, change: impl FnOnce(&mut Kernel)) {
        self.step(format!("before {name}")).await;
        change(&mut self.kernel.lock());
        self.step(format!("after {name}")).await;
    }

    async fn make(&self, resource: Resource) {
        self.change(&format!("making {resource:?}"), |kernel| _ = kernel.resources.insert(resource)).await;
    }

    async fn remove(&self, resource: Resource) {
        self.change(&format!("removing {resource:?}"), |kernel| _ = kernel.resources.remove(&resource)).await;
    }

    fn saved(&self) -> std::path::PathBuf {
        self.folder.0.join("memory")
    }
}

#[async_trait]
impl HostResources for FakeHost {
    fn runtime(self: Arc<Self>, _: Isolation, _: Uid, _: Arc<MachineHandle>) -> Box<dyn Runtime> {
        Box::new(Fake(self))
    }

    async fn image(self: Arc<Self>, _: &Placement, _: &Inputs) -> Result<Image, Outcome> {
        self.step("pulling".into()).await;
        Ok(Image::default())
    }

    fn touch_image(&self, _: &Image) {}

    fn reserve_address(&self, placement: &Placement) -> Result<Slot> {
        Ok(Slot { address: Ipv4Addr::new(10, 214, 0, 2), zone: 1, tag: placement.spec.zone })
    }

    async fn admit(&self, _: Slot, _: &Policy) -> Result<()> {
        self.make(Resource::Rules).await;
        Ok(())
    }

    fn publish(&self, _: Slot, _: &Placement) -> Result<()> {
        self.kernel.lock().resources.insert(Resource::Name);
        Ok(())
    }

    fn authority(&self) -> Result<String> {
        anyhow::bail!("the fake host adds no headers")
    }

    async fn expel(&self, _: Slot) -> Result<()> {
        self.remove(Resource::Rules).await;
        self.remove(Resource::Name).await;
        Ok(())
    }

    fn free_address(&self, _: Slot) {
        assert_eq!(self.kernel.lock().resources, BTreeSet::new(), "its address was freed while in use");
    }

    async fn warn(&self, _: &str, _: String) {}
}

struct Fake(Arc<FakeHost>);

impl Fake {
    fn daemon(&self) -> Daemon {
        self.0.kernel.lock().daemon
    }
}

fn ended() -> MainStatus {
    let exit = Exit { code: 0, signal: None, cause: Cause::Exited };
    MainStatus { version: 2, state: MainState::Ended, last_exit: Some(exit), ..Default::default() }
}

#[async_trait]
impl Runtime for Fake {
    async fn observe(&self, record: &Record, _: &MachineSpec) -> Result<Found> {
        if self.has_saved_memory() {
            return Ok(Found::Saved);
        }
        if record.suspension.is_none() {
            self.resume(record).await?;
        }
        Ok(match self.daemon() {
            Daemon::Absent => Found::Down(None),
            Daemon::Blank => Found::Blank,
            Daemon::Running | Daemon::Frozen | Daemon::Ended => Found::Running,
        })
    }

    fn has_lost_disk(&self, _: &Record) -> bool {
        false
    }

    fn unenforced(&self, _: &Record) -> Vec<&'static str> {
        Vec::new()
    }

    fn guest(&self, record: &Record) -> Guest {
        Guest::new(self.0.folder.clone(), &record.token)
    }

    async fn fetch_snapshot(&self, _: &str, _: &Origin, _: &MachineSpec) -> Result<Option<Work>> {
        let host = self.0.clone();
        Ok(Some(Box::pin(async move {
            host.change("unpacking", |kernel| assert_eq!(kernel.runs, 0, "its disk was replaced")).await;
            Ok(())
        })))
    }

    fn has_saved_memory(&self) -> bool {
        self.0.saved().exists()
    }

    fn saved_memory(&self) -> Result<Option<SavedMemory>> {
        Ok(std::fs::read_to_string(self.0.saved()).ok().map(|token| SavedMemory { token }))
    }

    async fn provide_volume(&self, volume: &Uid, bytes: u64, must_exist: bool) -> Result<bool> {
        if must_exist {
            return Ok(self.0.kernel.lock().volumes.contains_key(&volume.to_string()));
        }
        self.0.change("making a Volume", |kernel| _ = kernel.volumes.insert(volume.to_string(), bytes)).await;
        Ok(true)
    }

    async fn reserve(&self, record: &mut Record, _: &Start<'_>) -> Result<()> {
        self.0.step("reserving".into()).await;
        record.cgroup = Some(Cgroup::Absent(self.0.folder.run()));
        Ok(())
    }

    fn slow_work(&self, _: &Record, _: &Start<'_>) -> Result<Option<SlowWork>> {
        Ok(Some(SlowWork { doing: "preparing".into(), may_be_cancelled: true }))
    }

    async fn prepare(&self, _: &Record, _: &Start<'_>) -> Result<Vec<Outcome>> {
        self.0.make(Resource::Cgroup).await;
        Ok(Vec::new())
    }

    async fn create(&self, _: &Record, start: &Start<'_>, _: Option<Bootstrap>) -> Result<Work> {
        let host = self.0.clone();
        let has_memory = start.memory.is_some();
        let launch = |kernel: &mut Kernel| {
            assert_eq!(kernel.daemon, Daemon::Absent, "it was started twice");
            kernel.daemon = if has_memory { Daemon::Frozen } else { Daemon::Blank };
        };
        host.change("launching", launch).await;
        host.make(Resource::Rules).await;
        host.make(Resource::Link).await;
        Ok(Box::pin(async move {
            if has_memory {
                host.change("retiring its memory", |_| std::fs::remove_file(host.saved()).unwrap()).await;
            }
            let run = |kernel: &mut Kernel| {
                kernel.daemon = Daemon::Running;
                kernel.runs += u32::from(!has_memory);
            };
            host.change("running", run).await;
            Ok(())
        }))
    }

    async fn news(&self, _: &Record, version: u64) -> Result<News> {
        loop {
            match self.daemon() {
                Daemon::Absent => return Ok(News::Down),
                Daemon::Ended => return Ok(News::Status(ended())),
                Daemon::Running if version == 0 => {
                    return Ok(News::Status(MainStatus {
                        version: 1,
                        state: MainState::Ready,
                        ..Default::default()
                    }));
                }
                Daemon::Running => tokio::time::sleep(Duration::from_millis(100)).await,
                Daemon::Blank | Daemon::Frozen => panic!("a daemon that cannot answer was asked"),
            }
        }
    }

    async fn idle_time(&self, _: &Record) -> Option<Duration> {
        Some(Duration::MAX)
    }

    async fn suspend(&self, record: &Record, request: Suspend<'_>) -> Result<Suspended, NotSuspended> {
        let host = &self.0;
        assert!(record.life == Life::Started && record.suspension.is_some());
        if self.daemon() == Daemon::Running {
            host.change("freezing", |kernel| kernel.daemon = Daemon::Frozen).await;
        }
        if host.memory == Memory::OnDisk {
            if !self.has_saved_memory() {
                (request.on_save)();
                host.change("saving", |_| std::fs::write(host.saved(), &record.token).unwrap()).await;
            }
            host.change("killing", |kernel| kernel.daemon = Daemon::Absent).await;
        }
        Ok(Suspended { memory: host.memory, frees_room: host.memory == Memory::OnDisk })
    }

    async fn resume(&self, _: &Record) -> Result<()> {
        if self.daemon() == Daemon::Frozen && !self.has_saved_memory() {
            self.0.change("thawing", |kernel| kernel.daemon = Daemon::Running).await;
        }
        Ok(())
    }

    async fn pack_layer(&self, _: &Record, _: Option<&'static str>) -> Result<File> {
        bail!("it has no files")
    }

    async fn capture(
        &self,
        _: &Record,
        _: &MachineSpec,
        _: &str,
        _: CancellationToken,
    ) -> Result<Option<Capture>> {
        Ok(None)
    }

    async fn stop(&self, _: &Record, _: Duration, _: bool) -> Result<()> {
        self.0.change("killing", |kernel| kernel.daemon = Daemon::Absent).await;
        self.0.remove(Resource::Cgroup).await;
        self.0.remove(Resource::Link).await;
        Ok(())
    }
}
