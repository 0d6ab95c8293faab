//! Hearth's benchmark. Run it with `hack/bench`; docs/performance.md has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed run")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../e2e/harness/mod.rs"]
mod harness;

mod bare;
mod deploy;
mod gateway;
mod git_sync;
mod microvm;

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use hearth_testbed::{run, scratch};
use hearth_types::Machine;
use kube::api::{DeleteParams, PostParams, WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::json;

use self::harness::{Cluster, Registry, Store};

const STARTS: usize = 100;
/// Long enough for one start's Events to have been written before the next start.
const PAUSE: Duration = Duration::from_millis(250);

const EXECS: usize = 200;
const COPY_BYTES: u64 = 2 << 30;
const IDLE_CONTAINERS: usize = 50;

fn main() {
    if let [_, command, setup] = &std::env::args().collect::<Vec<_>>()[..]
        && command == bare::COMMAND
    {
        return println!("{}", json!(bare::measure(&serde_json::from_str(setup).unwrap())));
    }
    // `isolated` runs this program again with arguments of its own.
    let wanted = |part: &str| std::env::var("HEARTH_BENCH").is_ok_and(|only| only.is_empty() || only == part);
    hearth_testbed::isolated(|| {
        if wanted("start") {
            time_starts();
        }
        if wanted("deploy") {
            deploy::measure();
        }
        if wanted("gateway") {
            gateway::measure();
        }
        if wanted("sync") {
            git_sync::measure();
        }
        if wanted("dashboard") {
            let mut node = std::process::Command::new("node");
            node.arg("api/dashboard/bench/page.js").env("HEARTH_BINARY", harness::binary().get_program());
            assert!(node.status().unwrap().success());
        }
        if wanted("microvm") {
            microvm::measure();
        }
        if std::env::var("HEARTH_BENCH").is_ok_and(|only| only == "nested") {
            microvm::measure_nested();
        }
        if wanted("sandbox") {
            let cluster = Cluster::up_with(Store::Embedded, "--disk 1Ti");
            cluster.hearth("run --keep --name box");
            report(
                "hearth exec NAME -- true",
                (0..EXECS).map(|_| timed(|| cluster.hearth("exec box -- true"))).collect(),
            );
            time_copies(&cluster);
            weigh_idle_containers(&cluster);
        }
    });
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn time_starts() {
    let registry = Registry::start(None);
    let debian = registry.push_built("debian");
    for store in [Store::Embedded, Store::Etcd] {
        let cluster = Cluster::up(store);
        for (name, image) in [("host", "host"), ("Debian", &debian)] {
            let times = tokio::runtime::Runtime::new().unwrap().block_on(starts(&cluster, image));
            report(&format!("create to Ready, {name} image, {store:?} store"), times);
        }
    }
}

/// Each copy goes to a new name, after the last one has reached the disk.
fn time_copies(cluster: &Cluster) {
    let folder = scratch("copy").display().to_string();
    run(&["sh", "-c", &format!("head -c {COPY_BYTES} /dev/urandom > {folder}/file")]);
    for (way, arguments) in
        [("in", format!("{folder}/file box:/file")), ("out", format!("box:/file0 {folder}/copy"))]
    {
        let copy = |round: usize| {
            run(&["sync"]);
            timed(|| cluster.hearth(&format!("cp {arguments}{round}")))
        };
        let mut speeds: Vec<u64> =
            (0..3).map(|round| (COPY_BYTES as f64 / 1e6 / copy(round).as_secs_f64()) as u64).collect();
        speeds.sort_unstable();
        println!("hearth cp, 2 GiB {way}: median {} MB/s, of {speeds:?}", speeds[1]);
    }
}

/// The memory of one process that no other shares, in KiB.
fn private_memory(pid: &str) -> u64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let sizes = rollup
        .lines()
        .filter(|line| line.starts_with("Private_"))
        .map(|line| line.split_whitespace().nth(1).unwrap());
    sizes.map(|size| size.parse::<u64>().unwrap()).sum()
}

fn weigh_idle_containers(cluster: &Cluster) {
    cluster.hearth("delete machine box");
    let hearth = cluster.process.as_ref().unwrap().pid().to_string();
    for index in 0..IDLE_CONTAINERS {
        cluster.hearth(&format!("run --keep --name idle-{index} --memory 64Mi --cpu 10m -- true"));
    }
    let daemons: u64 = run(&["pgrep", "-f", "^hearth-guest"]).lines().map(private_memory).sum();
    println!(
        "private memory of an idle container: {} KiB, the mean of {IDLE_CONTAINERS}",
        daemons / IDLE_CONTAINERS as u64
    );
    println!("private memory of Hearth itself with those: {} KiB", private_memory(&hearth));
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    println!(
        "{what}: median {:.1} ms, p90 {:.1} ms, slowest {:.1} ms, of {}",
        at(50),
        at(90),
        at(100),
        times.len()
    );
}

/// From sending the create until a watch shows Ready, over TLS. The first start pulls the image, and is left out.
async fn starts(cluster: &Cluster, image: &str) -> Vec<Duration> {
    let client = Client::try_from(Kubeconfig::read_from(cluster.kubeconfig()).unwrap()).unwrap();
    let machines: Api<Machine> = Api::default_namespaced(client);
    let mut events = machines.watch(&WatchParams::default(), "0").await.unwrap().boxed();
    let machine =
        json!({"metadata": {"name": "box"}, "spec": {"image": image, "command": ["sleep", "1000"]}});
    let (machine, mut times) = (serde_json::from_value(machine).unwrap(), Vec::new());
    for _ in 0..=STARTS {
        let start = Instant::now();
        machines.create(&PostParams::default(), &machine).await.unwrap();
        while !matches!(events.try_next().await.unwrap().unwrap(), WatchEvent::Modified(machine) if machine.is_ready())
        {
        }
        times.push(start.elapsed());
        machines.delete("box", &DeleteParams::default()).await.unwrap();
        while !matches!(events.try_next().await.unwrap().unwrap(), WatchEvent::Deleted(_)) {}
        tokio::time::sleep(PAUSE).await;
    }
    times.split_off(1)
}
