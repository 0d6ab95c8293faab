//! What the machine uses, as its own kernel or its cgroup counts it.

use std::collections::VecDeque;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::Json;
use axum::extract::State;
use hearth_sandbox::limits::{USAGE_INTERVAL, USAGE_SAMPLES};
use hearth_sandbox::machine::{Sample, Samples};
use parking_lot::Mutex;

use super::refusal::Answer;
use super::{Daemon, Shared};
use crate::own_view;
use crate::protocol::Bootstrap;

const TICKS_PER_SECOND: f64 = 100.0;
const MEMORY_REFRESH: Duration = Duration::from_secs(1);

/// The number after `name` in a file that has one name to a line.
fn field(path: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(name))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

fn number(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// How many of the machine's processes the kernel has killed for want of memory.
pub fn out_of_memory_kills(bootstrap: &Bootstrap) -> u64 {
    let counters: &[&str] = match bootstrap.vm {
        Some(_) => &["/proc/vmstat"],
        None => &["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"],
    };
    counters.iter().find_map(|path| field(path, "oom_kill")).unwrap_or(0)
}

/// In bytes: what is in use without the cache, and the cache.
fn memory_of_container() -> Option<(u64, u64)> {
    const V1: &str = "/sys/fs/cgroup/memory/memory.stat";
    const V2: &str = "/sys/fs/cgroup/memory.stat";
    let (all, stat) = match number("/sys/fs/cgroup/memory.current") {
        Some(all) => (all, V2),
        None => (number("/sys/fs/cgroup/memory/memory.usage_in_bytes")?, V1),
    };
    let cache = field(stat, "active_file")? + field(stat, "inactive_file")?;
    Some((all.saturating_sub(cache), cache))
}

fn memory_of_guest() -> Option<(u64, u64)> {
    let bytes = |name| field("/proc/meminfo", name).map(|kibibytes| kibibytes << 10);
    Some((bytes("MemTotal:")?.saturating_sub(bytes("MemAvailable:")?), bytes("Cached:")?))
}

/// Of the processes that run, and of those that they have reaped. The daemon reaps all others.
fn cpu_seconds() -> f64 {
    crate::process::all().iter().map(|(_, process)| process.cpu_ticks).sum::<u64>() as f64 / TICKS_PER_SECOND
}

/// Brings a container's `/proc/meminfo` up to date, if it has one of its own.
pub fn refresh_own_view() {
    if own_view::has_memory()
        && let Some((used, cache)) = memory_of_container()
    {
        let _ = own_view::show_memory(used, cache);
    }
}

/// Runs for as long as a command does.
pub async fn keep_own_view() -> std::convert::Infallible {
    loop {
        tokio::time::sleep(MEMORY_REFRESH).await;
        refresh_own_view();
    }
}

#[derive(Default)]
pub struct History(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    samples: VecDeque<Sample>,
    last_cpu: Option<(Instant, f64)>,
}

impl History {
    fn measure(&self, bootstrap: &Bootstrap) {
        let memory = if bootstrap.vm.is_some() { memory_of_guest() } else { memory_of_container() };
        let (memory_bytes, cache_bytes) = memory.unwrap_or_default();
        let disk = rustix::fs::statvfs("/").ok();
        let disk_bytes = disk.map_or(0, |disk| disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize);
        let cpu = cpu_seconds();
        let mut kept = self.0.lock();
        let cores = match kept.last_cpu.replace((Instant::now(), cpu)) {
            Some((then, before)) => (cpu - before).max(0.0) / then.elapsed().as_secs_f64().max(1.0),
            None => 0.0,
        };
        if kept.samples.len() >= USAGE_SAMPLES {
            kept.samples.pop_front();
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        kept.samples.push_back(Sample { time, cores, memory_bytes, cache_bytes, disk_bytes });
    }

    fn is_due(&self) -> bool {
        self.0.lock().last_cpu.is_none_or(|(then, _)| then.elapsed() >= USAGE_INTERVAL)
    }
}

/// Runs without end.
pub async fn keep_history(daemon: Arc<Daemon>) {
    loop {
        tokio::time::sleep(USAGE_INTERVAL).await;
        if let Ok(bootstrap) = daemon.bootstrap() {
            daemon.usage.measure(&bootstrap);
        }
    }
}

pub async fn samples(State(daemon): Shared) -> Answer<Json<Samples>> {
    if daemon.usage.is_due() {
        daemon.usage.measure(&*daemon.bootstrap()?);
    }
    Ok(Json(Samples { samples: daemon.usage.0.lock().samples.iter().copied().collect() }))
}
