//! One TCP stream between Machines on two hosts, with encryption and without.

use hearth_testbed::{output, scratch};
use serde_json::{Value, json};

use crate::computer::{Computer, Lan, Program, TESTER};
use crate::figures::median;
use crate::harness::{Cluster, Store, binary, until};

const ROUNDS: usize = 5;

pub fn measure() {
    for (name, flags) in [("with WireGuard", ""), ("with --trusted-network", "--trusted-network")] {
        println!("{name}: {:.0} Mbit/s, the median of {ROUNDS}", median(megabits(flags)));
    }
}

fn megabits(node_flags: &str) -> Vec<f64> {
    let lan = Lan::new();
    let computer = Computer::new(&lan, 11);
    let cluster = Cluster::up_at("0.0.0.0", Store::Embedded, &format!("--advertise {TESTER}"));
    let data = scratch("node");
    let on_node =
        |line: &str| computer.here(binary().env("HEARTH_DATA_DIR", &data).args(line.split_whitespace()));
    let join = cluster.hearth("token create").replacen("hearth ", "", 1);
    let node = Program::start(on_node(&format!("{join} --name a --vmm none {node_flags}")));
    let on = |host: &str, command: Value| json!({"hostSelector": {"kubernetes.io/hostname": host}, "command": command});
    cluster.create_machine("server", on("a", json!(["iperf3", "--server"])));
    let address = cluster.wait_for("server", "Running")["address"].take();
    until("the hosts are joined", || cluster.on_host("ip route"), |routes| routes.contains("hearth-vx"));

    let round = |number: usize| {
        let command = json!(["iperf3", "--json", "--time", "5", "--omit", "1", "--client", address]);
        let report: Value =
            serde_json::from_str(&cluster.run(&format!("c{number}"), on("host-1", command))).unwrap();
        report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e6
    };
    let rates = (0..ROUNDS).map(round).collect();
    drop(node);
    output(&mut on_node("down")).unwrap();
    rates
}
