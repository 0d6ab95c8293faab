//! A machine's cgroup, on v1 or v2: its limits, and the sure way to find and end its processes.

pub mod family;
mod freezer;
mod search;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hearth_types::machine::{Isolation, MAX_VCPUS, Resources};
use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::rootless::is_rootless;
use crate::{files, threads};

pub const MOUNT: &str = "/sys/fs/cgroup";
const V2_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel has room for one thread for each 128 KiB of the host's memory, so machines cannot use that up between them.
const BYTES_PER_TASK: u64 = 256 << 10;
const MIN_TASKS: u64 = 128;
const MAX_TASKS: u64 = 8192;
/// The kernel takes no quota under 1 ms in each period.
const LEAST_CPU_MILLIS: u64 = 10;
const KILL_DEADLINE: Duration = Duration::from_secs(60);

/// Held while the folder that all machines share is made or removed.
static SHARED_PARENT: Mutex<()> = Mutex::new(());

/// Paths of folders under [`MOUNT`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cgroup {
    V1 {
        cpu: PathBuf,
        memory: PathBuf,
        pids: PathBuf,
        freezer: PathBuf,
    },
    V2(PathBuf),
    /// There is none, and nothing is limited. This file says which process all the others descend from.
    Absent(PathBuf),
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// Its share, when the host has none to spare.
    pub cpu_millis: u64,
    pub most_cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
}

impl Limits {
    fn tasks(self) -> u64 {
        self.memory_bytes.map_or(MAX_TASKS, |bytes| (bytes / BYTES_PER_TASK).clamp(MIN_TASKS, MAX_TASKS))
    }

    fn weight(self) -> u64 {
        (self.cpu_millis / 10).clamp(1, 10_000)
    }

    /// For a cgroup in a microVM: each file, and what to write to it.
    pub fn as_v2_files(self) -> Vec<(String, String)> {
        let mut files = vec![
            ("cpu.weight".into(), self.weight().to_string()),
            ("pids.max".into(), self.tasks().to_string()),
        ];
        if let Some(bytes) = self.memory_bytes {
            files.push(("memory.max".into(), bytes.to_string()));
        }
        if let Some(millis) = self.most_cpu_millis {
            let quota = millis.clamp(LEAST_CPU_MILLIS, MAX_VCPUS * 1000) * CPU_PERIOD_MICROS / 1000;
            files.push(("cpu.max".into(), format!("{quota} {CPU_PERIOD_MICROS}")));
        }
        files
    }
}

impl From<&Resources> for Limits {
    fn from(resources: &Resources) -> Self {
        Self {
            cpu_millis: resources.cpu().millis(),
            most_cpu_millis: resources.cpu_limit.as_ref().map(|limit| limit.millis()),
            memory_bytes: Some(resources.memory().bytes()),
        }
    }
}

/// Where one agent's cgroups are. `None` for an ordinary user who has been given none.
pub struct Cgroups {
    ours: Option<Cgroup>,
    limits_cpu: bool,
}

impl Cgroups {
    pub fn open(agent_folder: &Path) -> Result<Self> {
        let name =
            format!("hearth-{}", &files::digest_name(&[agent_folder.as_os_str().as_encoded_bytes()])[..8]);
        let ours = match Cgroup::beneath_our_own(&name, is_rootless()) {
            Err(_) if is_rootless() => None,
            found => Some(found?),
        };
        let limits_cpu = ours.as_ref().is_some_and(|ours| !ours.missing_controllers().contains(&"cpu"));
        Ok(Self { ours, limits_cpu })
    }

    pub fn of(&self, name: &str, folder: &Folder) -> Cgroup {
        self.ours
            .as_ref()
            .map_or_else(|| Cgroup::Absent(folder.run().join(family::HEAD)), |ours| ours.child(name))
    }

    /// Of CPU and memory, what a machine here is not held to.
    pub fn unenforced(&self, isolation: Isolation) -> &'static [&'static str] {
        if self.limits_cpu {
            &[]
        } else if isolation == Isolation::MicroVM || self.ours.is_some() {
            &["cpu"]
        } else {
            &["cpu", "memory"]
        }
    }
}

/// Hands as many of our controllers as a v2 cgroup has on to its children, and gives those.
fn enable_controllers(folder: &Path) -> Vec<&'static str> {
    let file = folder.join("cgroup.subtree_control");
    let enabled = fs::read_to_string(&file).unwrap_or_default();
    let is_enabled = |name: &str| enabled.split_whitespace().any(|listed| listed == name);
    V2_CONTROLLERS
        .into_iter()
        .filter(|name| is_enabled(name) || fs::write(&file, format!("+{name}")).is_ok())
        .collect()
}

impl Cgroup {
    /// Where a cgroup called `name` would be as close to this process's own as it can. It is not made.
    pub fn beneath_our_own(name: &str, is_rootless: bool) -> Result<Self> {
        let mount = Path::new(MOUNT);
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let folder = |controller: &str| {
            let is_it =
                |(controllers, _): &(&str, &str)| controllers.split(',').any(|listed| listed == controller);
            let (_, path) =
                own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")).find(is_it)?;
            let root = mount.join(controller);
            // In a container, the mount may show only our own part of the hierarchy.
            [root.join(path), root].into_iter().find(|folder| folder.is_dir())
        };
        let need = |controller: &str| {
            folder(controller).with_context(|| format!("the {controller} cgroup is not mounted in {MOUNT}"))
        };
        if !mount.join("cgroup.controllers").exists() {
            ensure!(!is_rootless, "cgroup v1 is not handed to ordinary users");
            return Ok(Self::V1 {
                cpu: need("cpu")?,
                memory: need("memory")?,
                pids: need("pids")?,
                freezer: need("freezer")?,
            }
            .child(name));
        }
        // On v2 a cgroup that has processes cannot have limited children, so this is usually an ancestor.
        let own = need("")?;
        let can_host = |folder: &&Path| {
            // Memory first, since a cgroup with processes takes the other two, and would be changed for nothing.
            set(folder, "cgroup.subtree_control", "+memory").is_ok()
                // Before version 252, systemd hands its users no cpu controller.
                && (enable_controllers(folder) == V2_CONTROLLERS || is_rootless)
        };
        // systemd ends all that is under a user's slice when that user logs out. Only root has a choice.
        let outlasts_login = |folder: &&Path| is_rootless || !folder.starts_with(mount.join("user.slice"));
        let parent = own
            .ancestors()
            .take_while(|folder| folder.starts_with(mount))
            .filter(outlasts_login)
            .find(can_host);
        Ok(Self::V2(
            parent
                .context("no cgroup at or above ours can hand out the cpu, memory and pids controllers")?
                .join(name),
        ))
    }

    /// The controllers that the cgroup above this one does not hand on. Only an ordinary user can lack any.
    pub fn missing_controllers(&self) -> Vec<&'static str> {
        let Self::V2(folder) = self else { return Vec::new() };
        let enabled = folder.parent().map(enable_controllers).unwrap_or_default();
        V2_CONTROLLERS.into_iter().filter(|name| !enabled.contains(name)).collect()
    }

    pub fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { cpu, memory, pids, freezer } => Self::V1 {
                cpu: cpu.join(name),
                memory: memory.join(name),
                pids: pids.join(name),
                freezer: freezer.join(name),
            },
            Self::Absent(_) => self.clone(),
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    /// Each folder, with the place under [`MOUNT`] where a container sees it.
    pub fn folders(&self) -> Vec<(&'static str, &Path)> {
        match self {
            Self::V1 { cpu, memory, pids, freezer } => {
                vec![("cpu", cpu), ("memory", memory), ("pids", pids), ("freezer", freezer)]
            }
            Self::Absent(_) => Vec::new(),
            Self::V2(folder) => vec![("", folder)],
        }
    }

    /// Makes it, with every limit but the CPU ceiling.
    pub fn create(&self, limits: Limits) -> Result<()> {
        let held = SHARED_PARENT.lock();
        for (_, folder) in self.folders() {
            fs::create_dir_all(folder)
                // The container's root is not ours, and reads its limits here.
                .and_then(|()| fs::set_permissions(folder, PermissionsExt::from_mode(0o755)))
                .with_context(|| format!("cannot make the cgroup {}", folder.display()))?;
        }
        drop(held);
        let millis = limits.cpu_millis;
        let tasks = limits.tasks();
        match self {
            Self::Absent(_) => Ok(()),
            Self::V1 { cpu, memory, pids, .. } => {
                set(cpu, "cpu.shares", (millis.saturating_mul(1024) / 1000).clamp(2, 262_144))?;
                if let Some(bytes) = limits.memory_bytes {
                    set(memory, "memory.limit_in_bytes", bytes)?;
                    set_if_present(memory, "memory.memsw.limit_in_bytes", bytes)?;
                }
                set(memory, "memory.swappiness", 0)?;
                limit_tasks_of_all(pids);
                set(pids, "pids.max", tasks)
            }
            Self::V2(folder) => {
                // Each time, because systemd takes controllers away again from a slice in which none is in use.
                let above: Vec<&Path> =
                    folder.ancestors().skip(1).take_while(|above| above.starts_with(MOUNT)).collect();
                for ancestor in above.into_iter().rev() {
                    enable_controllers(ancestor);
                }
                set_if_delegated(folder, "cpu.weight", limits.weight())?;
                if let Some(bytes) = limits.memory_bytes {
                    set(folder, "memory.max", bytes)?;
                }
                set_if_present(folder, "memory.swap.max", 0)?;
                limit_tasks_of_all(folder);
                set_if_delegated(folder, "pids.max", tasks)
            }
        }
    }

    pub fn limit_cpu(&self, limits: Limits) -> Result<()> {
        // A ceiling above what we may use ourselves is no ceiling, and v1 would refuse it.
        let most = std::thread::available_parallelism()?.get() as u64 * 1000;
        let Some(millis) = limits.most_cpu_millis.map(|millis| millis.clamp(LEAST_CPU_MILLIS, most)) else {
            return Ok(());
        };
        let quota = millis * CPU_PERIOD_MICROS / 1000;
        match self {
            Self::Absent(_) => Ok(()),
            Self::V1 { cpu, .. } => set(cpu, "cpu.cfs_quota_us", quota),
            Self::V2(folder) => {
                set_if_delegated(folder, "cpu.max", format_args!("{quota} {CPU_PERIOD_MICROS}"))
            }
        }
    }

    /// Whether the kernel has killed any of its processes for want of memory.
    pub fn has_run_out_of_memory(&self) -> bool {
        let counters = match self {
            Self::Absent(_) => return false,
            Self::V1 { memory, .. } => memory.join("memory.oom_control"),
            Self::V2(folder) => folder.join("memory.events"),
        };
        let text = fs::read_to_string(counters).unwrap_or_default();
        text.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    /// Moves the calling process, which must have one thread, into it.
    pub fn join(&self) -> Result<()> {
        let join =
            |file: &PathBuf| fs::write(file, "0").with_context(|| format!("cannot write {}", file.display()));
        self.join_files().iter().try_for_each(join)
    }

    /// The files to which such a process writes `0` to join.
    pub fn join_files(&self) -> Vec<PathBuf> {
        // Moving only the calling thread spares v1 a lock over the whole system.
        let file = if let Self::V1 { .. } = self { "tasks" } else { "cgroup.procs" };
        self.folders().into_iter().map(|(_, folder)| folder.join(file)).collect()
    }

    pub(super) fn members(&self) -> io::Result<Vec<Pid>> {
        if let Self::Absent(head) = self {
            return family::members(head);
        }
        let mut members = Vec::new();
        for (_, folder) in self.folders() {
            match fs::read_to_string(folder.join("cgroup.procs")) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                listed => {
                    members.extend(listed?.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)))
                }
            }
        }
        members.sort_by_key(|pid| pid.as_raw_nonzero());
        members.dedup();
        Ok(members)
    }

    /// Signals the processes that are in it now, and waits until they have ended.
    pub async fn signal_and_wait(&self, signal: Signal) -> io::Result<()> {
        let opened: Vec<_> = self
            .members()?
            .into_iter()
            .filter_map(|pid| Some((pid, pidfd_open(pid, PidfdFlags::NONBLOCK).ok()?)))
            .collect();
        // An ID that is still listed after it was opened has not passed to a stranger.
        let still: std::collections::HashSet<Pid> = self.members()?.into_iter().collect();
        let is_signalled =
            |(pid, process): &(Pid, _)| still.contains(pid) && pidfd_send_signal(process, signal).is_ok();
        for (_, process) in opened.into_iter().filter(is_signalled).collect::<Vec<_>>() {
            family::ended(process).await?;
        }
        Ok(())
    }

    /// Kills all that is in it, and removes it. Safe to repeat.
    pub async fn remove(&self) -> Result<()> {
        let empty_and_remove = async {
            loop {
                self.signal_and_wait(Signal::KILL).await?;
                let this = self.clone();
                if threads::blocking(move || this.remove_if_empty()).await? {
                    return Ok(());
                }
                // The kernel gives no word when a process that has ended has also left its cgroup.
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(KILL_DEADLINE, empty_and_remove)
            .await
            .context("its processes do not end after SIGKILL")?
    }

    fn remove_if_empty(&self) -> Result<bool> {
        for (_, folder) in self.folders() {
            ensure!(folder.starts_with(MOUNT), "{} is not a cgroup", folder.display());
            match fs::remove_dir(folder) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => return Ok(false),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => {
                    removed.with_context(|| format!("cannot remove the cgroup {}", folder.display()))?
                }
            }
            // This fails, as it should, while other machines are in it.
            let _held = SHARED_PARENT.lock();
            let _ = folder.parent().map(fs::remove_dir);
        }
        Ok(true)
    }
}

/// Keeps a quarter of the host's process IDs from all machines together. `folder` is the cgroup of one.
fn limit_tasks_of_all(folder: &Path) {
    static MOST: LazyLock<Option<u64>> = LazyLock::new(|| {
        let read = |name: &str| {
            fs::read_to_string(Path::new("/proc/sys/kernel").join(name)).ok()?.trim().parse::<u64>().ok()
        };
        Some(read("pid_max")?.min(read("threads-max")?) / 4 * 3)
    });
    if let (Some(all), Some(most)) = (folder.parent(), *MOST) {
        // An ordinary user may not have this controller.
        let _ = set(all, "pids.max", most);
    }
}

fn set(folder: &Path, file: &str, value: impl std::fmt::Display) -> Result<()> {
    fs::write(folder.join(file), value.to_string())
        .with_context(|| format!("cannot set {file} to {value} in {}", folder.display()))
}

/// For the files that a kernel without swap accounting lacks.
fn set_if_present(folder: &Path, file: &str, value: u64) -> Result<()> {
    if folder.join(file).exists() { set(folder, file, value) } else { Ok(()) }
}

/// For the files of a controller that an ordinary user may not have been given.
fn set_if_delegated(folder: &Path, file: &str, value: impl std::fmt::Display) -> Result<()> {
    if is_rootless() && !folder.join(file).exists() { Ok(()) } else { set(folder, file, value) }
}
