//! What a placement, a write and an object cost in a fleet of simulated hosts, and in one ten times its size.

use std::time::{Duration, Instant};

use crate::client::{CONFIG_MAPS, Client, Crowd, MACHINES, block_on, config_map};
use crate::figures::{median, millis, rounded};
use crate::harness::{Cluster, Store};
use crate::launch::WIDE_RANGE;
use crate::simulated::{Duty, Hosts, System};
use crate::workload::Workload;

const HOSTS: [usize; 2] = [100, 1000];
const MACHINES_PER_HOST: usize = 100;
const CLIENTS: usize = 32;
/// Machines are added this many at a time. The last few such steps are the measurements.
const STEP: usize = 1000;
const MEASURED_STEPS: usize = 3;
const STARTS: usize = 3;
const SETTLING: Duration = Duration::from_secs(2);

const ROWS: [&str; 4] = [
    "Per Machine created, placed and reported, µs",
    "Per write, µs",
    "RSS per Machine, KiB",
    "Start after a kill, ms",
];

pub fn measure() {
    let [small, large] = HOSTS.map(|hosts| block_on(grow(hosts)));
    let [few, many] = HOSTS.map(|hosts| format!("{hosts} hosts, {} Machines", hosts * MACHINES_PER_HOST));
    println!("\n| Growth, simulated hosts | {few} | {many} | Ratio |\n|---|---|---|---|");
    for ((what, small), large) in ROWS.iter().zip(small).zip(large) {
        println!("| {what} | {} | {} | {} |", rounded(small), rounded(large), rounded(large / small));
    }
}

async fn grow(size: usize) -> [f64; 4] {
    let mut cluster = Cluster::server_with(Store::Embedded, WIDE_RANGE);
    let kubeconfig = cluster.kubeconfig();
    let workload = Workload::Machine("busybox:1".into());
    let empty = cluster.itself().memory("Rss:");
    let crowd = Crowd::new(&kubeconfig, CLIENTS).await;
    let mut hosts = Hosts::default();
    let machines = size * MACHINES_PER_HOST;
    hosts.add(&kubeconfig, System::Hearth, size, Duty::Report).await;
    let micros_each = |start: Instant| start.elapsed().as_secs_f64() * 1e6 / STEP as f64;

    let mut placements = Vec::new();
    for first in (0..machines).step_by(STEP) {
        let is_measured = first + MEASURED_STEPS * STEP >= machines;
        if is_measured {
            tokio::time::sleep(SETTLING).await;
        }
        let workload = workload.clone();
        let start = Instant::now();
        crowd.create(MACHINES, STEP, move |index| workload.manifest(&format!("web-{}", first + index))).await;
        hosts.until_placed(first + STEP).await;
        placements.extend(is_measured.then(|| micros_each(start)));
    }
    tokio::time::sleep(SETTLING).await;
    let memory = (cluster.itself().memory("Rss:") - empty) * 1024.0 / machines as f64;
    let mut writes = Vec::new();
    for _ in 0..MEASURED_STEPS {
        let start = Instant::now();
        crowd.create(CONFIG_MAPS, STEP, config_map).await;
        writes.push(micros_each(start));
    }

    let mut starts = Vec::new();
    for _ in 0..STARTS {
        cluster.kill();
        starts.push(millis(cluster.launch().await));
        Client::new(&kubeconfig).get(&format!("{MACHINES}/web-{}", machines - 1)).await;
    }
    [median(placements), median(writes), memory, median(starts)]
}
