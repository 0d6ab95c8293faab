//! Hearth's own share of the start of a microVM, apart from what its VMM and its guest take.
//!
//! The kernel tells when the VMM's program is opened to be run, and the agent's log when it has heard from the VMM and the guest.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use rustix::fs::inotify;
use serde_json::{Value, json};

use crate::client::{Client, MACHINES, block_on};
use crate::figures::with_spread;
use crate::harness::{Cluster, until};
use crate::microvm::MEMORY_MIB;

const ROUNDS: usize = 15;
/// For the spares to be made again, and the last guest to go.
const PAUSE: Duration = Duration::from_millis(500);

/// `program` is the first that is run for a guest: QEMU, or Firecracker's jailer.
pub fn measure(cluster: &mut Cluster, program: &Path) {
    cluster.kill();
    cluster.start_with(|command| {
        command.env("HEARTH_LOG", "hearth_agent::runtime::microvm=debug").env("HEARTH_LOG_FORMAT", "json");
    });
    let resources = json!({"memory": format!("{MEMORY_MIB}Mi")});
    let restore =
        json!({"image": cluster.image, "isolation": "MicroVM", "sandbox": true, "resources": resources});
    start(cluster, program, "parent", &restore);
    cluster.hearth("snapshot parent --name parent");
    cluster.kubectl("wait --for=condition=Ready snapshot/parent --timeout=120s");
    cluster.hearth("delete machine parent");

    println!("Hearth's own share, ms, of {ROUNDS}:");
    println!("| | request to the VMM's start | its load to its run | the guest's answer to Ready | all |");
    for (what, spec) in [("restore", restore), ("fork", json!({"snapshotRef": "parent"}))] {
        let mut parts: [Vec<f64>; 4] = Default::default();
        for round in 0..ROUNDS {
            let name = format!("{what}-{round}");
            std::thread::sleep(PAUSE);
            let times = start(cluster, program, &name, &spec);
            for (part, time) in parts.iter_mut().zip(times.into_iter().chain([times.iter().sum()])) {
                part.push(time);
            }
            cluster.hearth(&format!("delete machine {name}"));
        }
        println!("| {what} | {} |", parts.map(|part| with_spread(&part)).join(" | "));
    }
}

fn start(cluster: &Cluster, program: &Path, name: &str, spec: &Value) -> [f64; 3] {
    let opens = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&opens, program, inotify::WatchFlags::OPEN).unwrap();
    let first_open =
        std::thread::spawn(move || File::from(opens).read(&mut [0; 1024]).map(|_| Timestamp::now()));
    let (requested, ready) = block_on(async {
        let client = Client::new(&cluster.kubeconfig());
        let mut events = client.watch(MACHINES, &format!("&fieldSelector=metadata.name={name}")).await;
        client.get("/version").await;
        let requested = Timestamp::now();
        client.send("POST", MACHINES, &json!({"metadata": {"name": name}, "spec": spec})).await;
        while !events.next().await.unwrap().object.is_ready() {}
        (requested, Timestamp::now())
    });
    let logged = |message: &str| {
        until("it is in the log", || logged(cluster, name, message), Option::is_some).unwrap()
    };
    let between = |start: Timestamp, end: Timestamp| end.duration_since(start).as_millis_f64();
    [
        between(requested, first_open.join().unwrap().unwrap()),
        between(logged("its VMM has loaded it"), logged("its VMM is told to run it")),
        between(logged("its guest has reported"), ready),
    ]
}

/// When the agent last said that of a Machine.
fn logged(cluster: &Cluster, machine: &str, message: &str) -> Option<Timestamp> {
    let log = cluster.process.as_ref().unwrap().log();
    let mut lines = log.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let line = lines.find(|line| line["machine"] == machine && line["message"] == message)?;
    line["timestamp"].as_str()?.parse().ok()
}
