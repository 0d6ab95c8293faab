//! Hearth's benchmark. Run it with `hack/bench`; docs/performance.md has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed run")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../e2e/fleet/computer.rs"]
mod computer;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../e2e/harness/mod.rs"]
mod harness;

mod bare;
mod client;
mod deploy;
mod figures;
mod floors;
mod gateway;
mod git_sync;
mod hot_code;
mod launch;
mod microvm;
mod own_share;
mod processes;
mod sandbox;
mod scale;
mod simulated;
mod snapshots;
mod tunnel;
mod versus;
mod workload;
mod wrk;

use std::env;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Names the part to run. `isolated` runs this program again with arguments of its own, so it cannot be one of those.
const PART: &str = "HEARTH_BENCH";

const PARTS: [(&str, fn()); 20] = [
    ("node", versus::node::measure),
    ("idle", versus::idle::measure),
    ("control", versus::control::measure),
    ("fan-out", versus::fan_out::measure),
    ("image", versus::image::measure),
    ("floors", floors::measure),
    ("growth", scale::growth::measure),
    ("replicas", scale::replicas::measure),
    ("density", scale::density::measure),
    ("churn", scale::churn::measure),
    ("sandbox", sandbox::measure),
    ("e2b", e2b),
    ("deploy", deploy::measure),
    ("gateway", gateway::measure),
    ("tunnel", tunnel::measure),
    ("sync", git_sync::measure),
    ("dashboard", dashboard),
    ("microvm", microvm::measure),
    ("nested", microvm::measure_nested),
    ("hot-code", hot_code::write),
];

fn main() {
    match &env::args().collect::<Vec<_>>()[..] {
        [_, command, setup] if command == bare::COMMAND => {
            println!("{}", serde_json::json!(bare::measure(&serde_json::from_str(setup).unwrap())));
        }
        [_, command, kubeconfig] if command == versus::control::CONTROLLERS_COMMAND => {
            versus::control::run_controllers(kubeconfig.as_ref());
        }
        _ => measure(),
    }
}

fn measure() {
    hearth_proto::tls::install_provider();
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let names = PARTS.map(|(name, _)| name);
    let wanted = env::var(PART).unwrap_or_default();
    if let Some((_, measure)) = PARTS.iter().find(|(name, _)| *name == wanted) {
        return hearth_testbed::isolated(measure);
    }
    assert!(wanted.is_empty(), "there is no part {wanted}; there are {}", names.join(", "));
    // `nested` needs Firecracker, and its times mean little. `hot-code` measures nothing.
    for name in names.iter().filter(|name| !["nested", "hot-code"].contains(name)) {
        assert!(Command::new(env::current_exe().unwrap()).env(PART, name).status().unwrap().success());
    }
}

fn e2b() {
    let cluster = harness::Cluster::up_with(harness::Store::Embedded, "--cpu 64 --memory 64Gi --disk 2Ti");
    assert!(
        cluster
            .sdk("current", "python")
            .arg("tests/bench/sdk.py")
            .arg(&cluster.data)
            .status()
            .unwrap()
            .success()
    );
}

fn dashboard() {
    let mut node = Command::new("node");
    node.arg("api/dashboard/bench/page.js").env("HEARTH_BINARY", harness::binary().get_program());
    assert!(node.status().unwrap().success());
}
