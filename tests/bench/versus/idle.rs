//! What a cluster holds once it has installed a chart, and has then rested for a minute.

use std::thread::sleep;
use std::time::Duration;

use super::chart::Chart;
use super::{Results, Target, has_rival, print_table};
use crate::harness::kubelet::{Node, mirror_flag};
use crate::harness::{Cluster, Registry, Store};
use crate::processes::Processes;

const IDLE: &str = "Memory of all processes, PSS in MiB";
const REST: Duration = Duration::from_secs(60);
/// Long enough for all that is done at intervals to have been done.
const SAMPLES: usize = 40;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// The two rest at the same time. They share no program but the C library.
pub fn measure() {
    let registry = Registry::start(None);
    let flags = mirror_flag(&registry);
    let chart = Chart::write();

    let before = Processes::all();
    let node = has_rival().then(Node::up);
    if let Some(node) = &node {
        node.within(|| _ = chart.install(&node.kubeconfig(), "shop"));
    }
    let kubernetes = before.newcomers();

    let before = Processes::all();
    let cluster = Cluster::up_with(Store::Embedded, &flags);
    chart.install(&cluster.kubeconfig(), "shop");
    sleep(REST);

    let mut theirs = Results::default();
    let mut ours = Results::default();
    for _ in 0..SAMPLES {
        if node.is_some() {
            theirs.add(IDLE, kubernetes.memory("Pss:"));
        }
        ours.add(IDLE, before.newcomers().memory("Pss:"));
        sleep(SAMPLE_INTERVAL);
    }
    print_table("At rest, with three Pods", &[(IDLE, Target::Less(20))], &theirs, &ours);
    let [own, files] = ["Pss_Anon:", "Pss_File:"].map(|label| before.newcomers().memory(label));
    println!(
        "Of Hearth's last sample, {own:.1} MiB are its processes' own, and {files:.1} MiB are pages of files."
    );
}
