//! What a microVM's second Snapshot, its fork, and its restore on a host that does not have it cost.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::figures::{millis, timed, with_spread};
use crate::harness::Cluster;
use crate::microvm::MEMORY_MIB;

const ROUNDS: usize = 3;
/// Of random bytes, which no packing shrinks.
const IN_MEMORY_MIB: u64 = 96;
const ON_DISK_MIB: u64 = 48;
const CHANGED_MIB: u64 = 2;
const MIB: f64 = (1 << 20) as f64;
const POLL: Duration = Duration::from_millis(5);

const ROWS: [&str; 9] = [
    "a first Snapshot until it is stored, ms",
    "what it adds to the store, MiB",
    "a second Snapshot until it is stored, ms",
    "what it adds to the store, MiB",
    "a fork to first exec, ms",
    "what it adds to the disk, MiB",
    "a fork on a host without the Snapshot, to first exec, ms",
    "the same until all but its memory has arrived, ms",
    "the same until all its memory has arrived, ms",
];

pub fn measure(cluster: &Cluster) {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| round(cluster)));
    println!("Snapshots, of {ROUNDS}:");
    for (index, what) in ROWS.iter().enumerate() {
        let values = Vec::from_iter(rounds.iter().map(|round| round[index]));
        println!("| {what} | {} |", with_spread(&values));
    }
}

/// Gives a figure for each of [`ROWS`].
fn round(cluster: &Cluster) -> Vec<f64> {
    let resources = json!({"memory": format!("{MEMORY_MIB}Mi"), "disk": "256Mi"});
    let spec = json!({"sandbox": true, "isolation": "MicroVM", "resources": resources});
    cluster.create_machine("source", spec);
    cluster.wait_for("source", "Running");
    let write_noise = |file: &str, mebibytes: u64| {
        cluster.hearth(&format!(
            "exec source -- dd if=/dev/urandom of={file} bs=1M count={mebibytes} conv=fsync"
        ));
    };
    write_noise("/dev/shm/noise", IN_MEMORY_MIB);
    write_noise("/noise", ON_DISK_MIB);
    let first = store(cluster, "first");
    write_noise("/later", CHANGED_MIB);
    let second = store(cluster, "second");
    cluster.hearth("delete machine source");

    let before = mebibytes_of_disks(cluster);
    let near = millis(timed(|| fork(cluster)));
    let added = mebibytes_of_disks(cluster) - before;
    cluster.hearth("delete machine child");
    let far = fork_without_cache(cluster);
    cluster.hearth("delete machines,snapshots --all");
    [&first[..], &second, &[near, added], &far].concat()
}

/// Gives its time, and what it has added.
fn store(cluster: &Cluster, name: &str) -> [f64; 2] {
    let time = timed(|| {
        cluster.hearth(&format!("snapshot source --name {name}"));
        cluster.kubectl(&format!("wait --for=condition=Ready snapshot/{name} --timeout=300s"));
    });
    let added = cluster.kubectl(&format!("get snapshot {name} -o jsonpath={{.status.addedBytes}}"));
    [millis(time), added.parse::<f64>().unwrap() / MIB]
}

fn fork(cluster: &Cluster) {
    let machine = json!({"metadata": {"name": "child"}, "spec": {"snapshotRef": "second"}});
    cluster.api().write("POST", crate::client::MACHINES, machine.to_string());
    cluster.hearth("exec child -- true");
}

fn fork_without_cache(cluster: &Cluster) -> [f64; 3] {
    cluster.on_host(&format!("rm -r '{}'/node/snapshots/*; sync", cluster.data.display()));
    let arriving = cluster.data.join("node/arriving");
    let is_arriving = || arriving.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let start = Instant::now();
    let until = |holds: &dyn Fn() -> bool| {
        while !holds() {
            std::thread::sleep(POLL);
        }
        millis(start.elapsed())
    };
    std::thread::scope(|scope| {
        let watching = scope.spawn(|| [until(&is_arriving), until(&|| !is_arriving())]);
        fork(cluster);
        let answered = millis(start.elapsed());
        let [startable, whole] = watching.join().unwrap();
        [answered, startable, whole]
    })
}

/// With each file counted once.
fn mebibytes_of_disks(cluster: &Cluster) -> f64 {
    let folder = cluster.data.display();
    let script = format!(
        "sync; cd '{folder}'; du -ck node/snapshots node/machines/*/disk 2>/dev/null | tail -1 | cut -f 1"
    );
    cluster.on_host(&script).trim().parse::<f64>().unwrap() / 1024.0
}
