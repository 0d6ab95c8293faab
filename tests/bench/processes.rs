//! What processes use, from `/proc`.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

/// The kernel counts CPU time for programs in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

pub struct Processes(BTreeSet<u32>);

impl FromIterator<u32> for Processes {
    fn from_iter<I: IntoIterator<Item = u32>>(pids: I) -> Self {
        Self(pids.into_iter().collect())
    }
}

impl Processes {
    /// All in the benchmark's PID namespace, and in those beneath it.
    pub fn all() -> Self {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Those that run now, and are not among these.
    pub fn newcomers(&self) -> Self {
        Self::all().0.difference(&self.0).copied().collect()
    }

    /// The sum in MiB of the lines of `smaps_rollup` that start with `label`, such as `Pss:`.
    pub fn memory(&self, label: &str) -> f64 {
        let kib = |line: &str| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap();
        let own = |text: String| text.lines().filter(|line| line.starts_with(label)).map(kib).sum::<f64>();
        self.read("smaps_rollup").map(own).sum::<f64>() / 1024.0
    }

    pub fn cpu_time(&self) -> Duration {
        let ticks = |stat: String| {
            let after_name = stat.rsplit(')').next().unwrap().split_whitespace();
            after_name.skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
        };
        TICK * self.read("stat").map(ticks).sum()
    }

    pub fn descriptors(&self) -> usize {
        self.0.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().count()
    }

    /// A file of each that has not ended meanwhile.
    fn read(&self, file: &str) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(move |pid| fs::read_to_string(format!("/proc/{pid}/{file}")))
    }
}
