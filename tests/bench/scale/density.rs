//! Many real containers on one host.

use std::time::Duration;

use crate::client::block_on;
use crate::figures::{report, rounded, timed};
use crate::harness::{Cluster, Registry, Store};
use crate::processes::Processes;
use crate::workload::{Runner, Workload};

const CONTAINERS: usize = 1000;
const IDLING: Duration = Duration::from_secs(20);

pub fn measure() {
    let registry = Registry::start(None);
    let image = registry.push_built("busybox");
    fill("Machines", Workload::Machine(image.clone()));
    fill("Pods", Workload::Pod(image));
}

fn fill(what: &str, workload: Workload) {
    let before = Processes::all();
    let cluster = Cluster::up_with(Store::Embedded, super::ROOMY_HOST);
    block_on(async {
        let mut runner = Runner::new(&cluster.kubeconfig(), workload).await;
        println!("{CONTAINERS} {what} to all Ready: {:.1?}", runner.start("idle", CONTAINERS).await);
        tokio::time::sleep(IDLING / 2).await;
        let processes = before.newcomers();
        let used = processes.cpu_time();
        tokio::time::sleep(IDLING).await;
        let share = (processes.cpu_time() - used).div_duration_f64(IDLING) * 100.0;
        println!(
            "  idle, all processes: {} MiB PSS, {}% of a core",
            rounded(processes.memory("Pss:")),
            rounded(share)
        );
        let exec = |index| {
            let arguments = format!("exec idle-{index} -- hostname");
            let run = || match runner.workload {
                Workload::Pod(_) => cluster.kubectl(&arguments),
                Workload::Machine(_) => cluster.hearth(&arguments),
            };
            timed(|| assert_eq!(run(), format!("idle-{index}\n")))
        };
        report("  an exec in each", (0..CONTAINERS).map(exec).collect());
        println!("  to all deleted: {:.1?}", runner.clear(CONTAINERS).await);
    });
}
