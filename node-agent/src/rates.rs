//! How much CPU and memory the host, its machines and its containers are using. Nothing is measured until someone asks.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use futures::future::join_all;
use hearth_proto::Rate;
use hearth_types::machine::Usage;
use parking_lot::Mutex;

use crate::ledger::Ledger;
use crate::uid::Uid;
use crate::usage;

const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
/// A sample that is older gives way to a new one, once it has been used.
const USUAL_WINDOW: Duration = Duration::from_secs(10);
const LONGEST_WINDOW: Duration = Duration::from_secs(90);
const GUEST_PATIENCE: Duration = Duration::from_secs(2);

/// An earlier sample of each, by its UID. That of the host is empty.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<String, (Instant, f64)>>);

impl Rates {
    /// What does not run is left out.
    pub async fn measure(&self, ledger: &Ledger, ids: Vec<String>) -> HashMap<String, Rate> {
        self.0.lock().retain(|_, (time, _)| time.elapsed() < LONGEST_WINDOW);
        let measuring = Vec::from_iter(ids.into_iter().map(|id| self.measure_one(ledger, id)));
        join_all(measuring).await.into_iter().flatten().collect()
    }

    async fn measure_one(&self, ledger: &Ledger, id: String) -> Option<(String, Rate)> {
        let mut used = sample(ledger, &id).await?;
        // After a restart the count starts again.
        let earlier = self.0.lock().get(&id).copied().filter(|(_, seconds)| *seconds <= used.cpu_seconds);
        let (since, before) = earlier.unwrap_or((Instant::now(), used.cpu_seconds));
        if let Some(rest) = SHORTEST_WINDOW.checked_sub(since.elapsed()) {
            tokio::time::sleep(rest).await;
            used = sample(ledger, &id).await?;
        }
        let window = since.elapsed();
        let next = if window < USUAL_WINDOW { (since, before) } else { (Instant::now(), used.cpu_seconds) };
        self.0.lock().insert(id.clone(), next);
        let cpu_millis = ((used.cpu_seconds - before) / window.as_secs_f64() * 1000.0).ceil() as u64;
        Some((id, Rate { cpu_millis, memory_bytes: used.memory_bytes, window_ms: window.as_millis() as u64 }))
    }
}

async fn sample(ledger: &Ledger, id: &str) -> Option<Usage> {
    if id.is_empty() {
        return of_host();
    }
    let uid = Uid::parse(id)?;
    let record = ledger.load(&uid).ok()?;
    let used = if record.is_in_pods_microvm() {
        let files = record.guest(&ledger.folder(&uid)).within(GUEST_PATIENCE).usage_files().await.ok()?;
        usage::of_v2(|name| files.get(name).cloned())
    } else {
        usage::of(record.cgroup.as_ref()?)
    };
    (used.memory_bytes > 0).then_some(used)
}

fn of_host() -> Option<Usage> {
    const IDLE_FIELDS: [usize; 2] = [3, 4];
    let times = fs::read_to_string("/proc/stat").ok()?;
    let fields = times.lines().next()?.split_whitespace().skip(1).take(7).enumerate();
    let busy: u64 = fields
        .filter(|(index, _)| !IDLE_FIELDS.contains(index))
        .filter_map(|(_, ticks)| ticks.parse::<u64>().ok())
        .sum();
    let memory = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = |key: &str| {
        memory.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    Some(Usage {
        cpu_seconds: busy as f64 / rustix::param::clock_ticks_per_second() as f64,
        memory_bytes: kib("MemTotal:")?.saturating_sub(kib("MemAvailable:")?) << 10,
    })
}
