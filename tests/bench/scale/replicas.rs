//! What a Pod of one large Deployment costs in a fleet of simulated hosts, and of one ten times its size.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::client::{Client, block_on};
use crate::figures::{median, rounded};
use crate::harness::{Cluster, Store};
use crate::launch::WIDE_RANGE;
use crate::simulated::{Duty, Hosts, System};
use crate::workload::Workload;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const HOSTS: [usize; 2] = [20, 200];
const REPLICAS_PER_HOST: usize = 25;
const ROUNDS: usize = 3;
const SETTLING: Duration = Duration::from_secs(1);

pub fn measure() {
    let [few, many] = HOSTS.map(|hosts| format!("{hosts} hosts, {} replicas", hosts * REPLICAS_PER_HOST));
    println!("\n| Per Pod created and placed, µs | {few} | {many} | Ratio |\n|---|---|---|---|");
    let spread = json!({
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "web"}},
    });
    for (what, spreads) in [("with no rule", json!([])), ("spread over the hosts", json!([spread]))] {
        let [small, large] =
            HOSTS.map(|hosts| median(Vec::from_iter((0..ROUNDS).map(|_| block_on(deploy(hosts, &spreads))))));
        println!("| {what} | {} | {} | {} |", rounded(small), rounded(large), rounded(large / small));
    }
}

/// Gives the microseconds for each Pod.
async fn deploy(size: usize, spreads: &Value) -> f64 {
    let cluster = Cluster::server_with(Store::Embedded, WIDE_RANGE);
    let mut hosts = Hosts::default();
    hosts.add(&cluster.kubeconfig(), System::Hearth, size, Duty::Listen).await;
    tokio::time::sleep(SETTLING).await;

    let replicas = size * REPLICAS_PER_HOST;
    let labels = json!({"app": "web"});
    let mut template: Value = serde_json::from_str(&Workload::Pod("busybox:1".into()).manifest("")).unwrap();
    template["metadata"] = json!({"labels": labels});
    template["spec"]["topologySpreadConstraints"] = spreads.clone();
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let deployment = json!({"metadata": {"name": "web"}, "spec": spec});
    let start = Instant::now();
    Client::new(&cluster.kubeconfig()).send("POST", DEPLOYMENTS, &deployment).await;
    hosts.until_placed(replicas).await;
    start.elapsed().as_secs_f64() * 1e6 / replicas as f64
}
