//! What is left after many real Machines have come and gone.

use std::time::{Duration, Instant};

use hearth_testbed::run;
use serde_json::json;

use crate::client::block_on;
use crate::figures::rounded;
use crate::harness::{Cluster, Registry, Store};
use crate::workload::{Runner, Workload};

const AT_ONCE: usize = 100;
const MARKS: [usize; 4] = [1000, 4000, 7000, 10_000];
/// What is kept for a while on purpose goes at once here. Events have no such flag, and are deleted.
const FORGETFUL: &str = "--keep-history 2s --keep-logs 1s --keep-blobs 1s";
const SETTLING: Duration = Duration::from_secs(15);

pub fn measure() {
    let registry = Registry::start(None);
    let workload = Workload::Machine(registry.push_built("busybox"));
    let cluster = Cluster::up_with(Store::Embedded, &format!("{} {FORGETFUL}", super::ROOMY_HOST));
    println!(
        "\n| Churn, Machines so far | Seconds | RSS, MiB | Descriptors | Mounts | Files | Disk less the audit log, MiB |"
    );
    println!("|---|---|---|---|---|---|---|");
    block_on(async {
        let mut runner = Runner::new(&cluster.kubeconfig(), workload).await;
        let mut busy = Duration::ZERO;
        for done in (AT_ONCE..=MARKS[MARKS.len() - 1]).step_by(AT_ONCE) {
            let start = Instant::now();
            runner.start(&format!("wave-{done}"), AT_ONCE).await;
            runner.clear(AT_ONCE).await;
            runner.client.send("DELETE", "/api/v1/namespaces/default/events", &json!({})).await;
            busy += start.elapsed();
            if MARKS.contains(&done) {
                tokio::time::sleep(SETTLING).await;
                println!("| {done} | {} | {} |", busy.as_secs(), leftovers(&cluster).join(" | "));
            }
        }
    });
}

fn leftovers(cluster: &Cluster) -> [String; 5] {
    let usage = |unit: &str| {
        let said = run(&["du", "--summarize", "--exclude=audit.log*", unit, cluster.data.to_str().unwrap()]);
        said.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    [
        rounded(cluster.itself().memory("Rss:")),
        cluster.itself().descriptors().to_string(),
        std::fs::read_to_string("/proc/self/mounts").unwrap().lines().count().to_string(),
        usage("--inodes").to_string(),
        rounded(usage("-k") / 1024.0),
    ]
}
