//! What machines take of their host, and how long they take to start.

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};

use hearth_types::machine::Usage;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::Node;
use crate::cgroup::Cgroup;

pub static START_SECONDS: LazyLock<Histogram> =
    LazyLock::new(|| Histogram::new(exponential_buckets(0.01, 2.0, 15)));

/// Nothing for a cgroup that is gone.
pub fn of(cgroup: &Cgroup) -> Usage {
    let read = |folder: &Path, file: &str| fs::read_to_string(folder.join(file)).ok();
    match cgroup {
        Cgroup::Absent(_) => Usage::default(),
        Cgroup::V1 { cpu, memory, .. } => in_use(
            number(read(cpu, "cpuacct.usage"), "").map(|nanos| nanos / 1000).or_else(|| of_processes(cpu)),
            number(read(memory, "memory.usage_in_bytes"), ""),
            number(read(memory, "memory.stat"), "total_inactive_file "),
        ),
        Cgroup::V2(folder) => of_v2(|file| read(folder, file)),
    }
}

/// `read` gives the text of one of the cgroup's files.
pub fn of_v2(read: impl Fn(&str) -> Option<String>) -> Usage {
    in_use(
        number(read("cpu.stat"), "usage_usec "),
        number(read("memory.current"), ""),
        number(read("memory.stat"), "inactive_file "),
    )
}

fn number(text: Option<String>, key: &str) -> Option<u64> {
    text?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

fn in_use(micros: Option<u64>, memory: Option<u64>, droppable: Option<u64>) -> Usage {
    Usage {
        cpu_seconds: micros.unwrap_or(0) as f64 / 1e6,
        memory_bytes: memory.unwrap_or(0).saturating_sub(droppable.unwrap_or(0)),
    }
}

/// Where `cpuacct` is not mounted with `cpu`: the microseconds of each process, and of the children that it has waited for.
fn of_processes(cgroup: &Path) -> Option<u64> {
    let ticks = |pid: &str| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?
            .1
            .split(' ')
            .skip(11)
            .take(4)
            .map(|ticks| ticks.parse::<u64>().ok())
            .sum::<Option<u64>>()
    };
    let all: u64 = fs::read_to_string(cgroup.join("cgroup.procs")).ok()?.lines().filter_map(ticks).sum();
    Some(all * 1_000_000 / rustix::param::clock_ticks_per_second())
}

pub fn register(node: &Arc<Node>, registry: &mut Registry) {
    registry.register(
        "machine_start_seconds",
        "From when this host heard of a Machine until that was ready",
        START_SECONDS.clone(),
    );
    registry.register_collector(Box::new(Machines(Arc::downgrade(node))));
}

#[derive(Debug)]
struct Machines(Weak<Node>);

impl Collector for Machines {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let records = self.0.upgrade().and_then(|node| node.ledger.inspect_all().ok()).unwrap_or_default();
        let used = Vec::from_iter(records.into_iter().filter_map(|(_, record)| {
            let name =
                record.runs().map_or(record.name.clone(), |runs| format!("{}/{}", record.name, runs.name));
            Some((of(&record.cgroup?), [("namespace", record.namespace), ("machine", name)]))
        }));
        let mut cpu = encoder.encode_descriptor(
            "machine_cpu_seconds",
            "Processor time since it last started.",
            None,
            MetricType::Counter,
        )?;
        used.iter().try_for_each(|(usage, labels)| {
            cpu.encode_family(labels)?
                .encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(&usage.cpu_seconds, None)
        })?;
        let mut memory =
            encoder.encode_descriptor("machine_memory_bytes", "Memory in use.", None, MetricType::Gauge)?;
        used.iter().try_for_each(|(usage, labels)| {
            memory.encode_family(labels)?.encode_gauge(&(usage.memory_bytes as i64))
        })
    }
}
