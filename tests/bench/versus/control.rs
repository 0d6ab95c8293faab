//! The control plane alone.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::StreamExt;
use hearth_testbed::{Daemon, eventually, free_port, output, scratch};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::reference::ControlPlane;
use super::{Results, Target, has_rival, print_table};
use crate::client::{CONFIG_MAPS, Client, Crowd, block_on, config_map};
use crate::figures::millis;
use crate::harness::kubelet::IMAGE;
use crate::harness::{Cluster, Controllers, Store};
use crate::launch::WIDE_RANGE;
use crate::processes::Processes;
use crate::simulated::{Duty, Hosts, System};
use crate::workload::Workload;
use crate::wrk;

const CREATES: &str = "Creates a second, 32 clients";
const WRK_CREATES: &str = "The same with wrk";
const CREATE: &str = "One of those creates, ms";
const LIST: &str = "List 10,000 objects, ms";
const PLACEMENTS: &str = "Placements of Pods a second, 2,000 waiting, 200 simulated hosts";
const MACHINE_PLACEMENTS: &str = "The same of Machines, beside those Pods";
const MEMORY: &str = "RSS with 10,000 objects, etcd aside, MiB";

/// The argument with which this program runs the controllers.
pub const CONTROLLERS_COMMAND: &str = "controllers";

const ROUNDS: usize = 3;
pub const CLIENTS: usize = 32;
pub const OBJECTS: usize = 10_000;
const LISTS: usize = 9;
const HOSTS: usize = 200;
const WAITING: usize = 2000;
const SETTLING: Duration = Duration::from_secs(3);

/// Each measurement has a new cluster.
pub fn measure() {
    let mut theirs = Results::default();
    let mut ours = [(Store::Embedded, Results::default()), (Store::Etcd, Results::default())];
    for _ in 0..ROUNDS {
        if has_rival() {
            let plane = ControlPlane::up();
            block_on(fill(&plane.kubeconfig(), plane.without_etcd(), &mut theirs));
            drop(plane);
            let rate = block_on(place_on_kubernetes());
            theirs.add(PLACEMENTS, rate);
            theirs.add(MACHINE_PLACEMENTS, rate);
        }
        for (store, results) in &mut ours {
            let cluster = Cluster::server(*store);
            block_on(fill(&cluster.kubeconfig(), cluster.itself(), results));
            drop(cluster);
            results.add(PLACEMENTS, block_on(place_on_hearth(*store, Workload::Pod(IMAGE.into()))));
            results
                .add(MACHINE_PLACEMENTS, block_on(place_on_hearth(*store, Workload::Machine(IMAGE.into()))));
        }
    }
    for ((store, results), (creates, placements)) in ours.iter().zip([(10, 15), (4, 8)]) {
        let rows = [
            (CREATES, Target::More(creates)),
            (WRK_CREATES, Target::More(creates)),
            (CREATE, Target::None),
            (LIST, Target::Less(15)),
            (PLACEMENTS, Target::More(placements)),
            (MACHINE_PLACEMENTS, Target::More(placements)),
            (MEMORY, Target::Less(8)),
        ];
        print_table(&format!("Control plane, {store:?} store"), &rows, &theirs, results);
    }
}

async fn fill(kubeconfig: &Path, processes: Processes, results: &mut Results) {
    tokio::time::sleep(SETTLING / 2).await;
    let crowd = Crowd::new(kubeconfig, CLIENTS).await;
    let client = Client::new(kubeconfig);
    let start = Instant::now();
    let times = crowd.create(CONFIG_MAPS, OBJECTS, config_map).await;
    results.add(CREATES, OBJECTS as f64 / start.elapsed().as_secs_f64());
    for time in times {
        results.add(CREATE, millis(time));
    }
    tokio::time::sleep(SETTLING).await;
    results.add(MEMORY, processes.memory("Rss:"));

    let path = format!("{CONFIG_MAPS}?resourceVersion=0");
    let whole = client.get(&path).await;
    let listed: Value = serde_json::from_slice(&whole).unwrap();
    assert!(listed["items"].as_array().unwrap().len() >= OBJECTS);
    for _ in 0..LISTS {
        let start = Instant::now();
        let bytes = client.chunks(&path).await.fold(0, async |sum, chunk| sum + chunk.len()).await;
        results.add(LIST, millis(start.elapsed()));
        // Its resource version may have gained a digit.
        assert!(bytes >= whole.len());
    }
    results.add(WRK_CREATES, create_with_wrk(kubeconfig));
}

fn create_with_wrk(kubeconfig: &Path) -> f64 {
    let kubectl = |arguments: &str| {
        output(Command::new("kubectl").env("KUBECONFIG", kubeconfig).args(arguments.split(' '))).unwrap()
    };
    let token = kubectl("config view --raw -o jsonpath={..token}");
    let script = scratch("wrk").join("create.lua");
    std::fs::write(&script, format!("wrk.method = 'POST'; wrk.body = '{}'", config_map(0))).unwrap();
    let load = wrk::load(&[
        &format!("--connections={CLIENTS}"),
        "--duration=2s",
        "--header=Content-Type: application/json",
        "--header=User-Agent: wrk",
        &format!("--header=Authorization: Bearer {}", token.trim()),
        &format!("--script={}", script.display()),
        &(kubectl("config view --minify -o jsonpath={..server}") + CONFIG_MAPS),
    ]);
    load.rate
}

/// Its scheduler is paused while they are created.
async fn place_on_kubernetes() -> f64 {
    let plane = ControlPlane::up();
    let workload = Workload::Pod(IMAGE.into());
    let mut kubectl = Command::new("kubectl");
    kubectl.env("KUBECONFIG", plane.kubeconfig()).args([
        "get",
        "--raw",
        "/api/v1/namespaces/default/serviceaccounts/default",
    ]);
    eventually("Pods can be created", || output(&mut kubectl));
    let mut hosts = Hosts::default();
    hosts.add(&plane.kubeconfig(), System::Kubernetes, HOSTS, Duty::Listen).await;
    tokio::time::sleep(SETTLING / 2).await;
    plane.signal_scheduler(Signal::STOP);
    let rate = place(&plane.kubeconfig(), workload, &hosts, || plane.signal_scheduler(Signal::CONT)).await;
    drop(hosts);
    rate
}

/// Its controllers are paused in the same way. For that they have a process of their own, and reach the server over TLS.
async fn place_on_hearth(store: Store, workload: Workload) -> f64 {
    let mut cluster = Cluster::new(store, free_port(), &format!("server --no-controllers {WIDE_RANGE}"));
    let mut hosts = Hosts::default();
    cluster.start();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let controllers = Daemon::spawn(command.arg(CONTROLLERS_COMMAND).arg(cluster.kubeconfig()));
    let signal = |signal| kill_process(Pid::from_raw(controllers.pid() as i32).unwrap(), signal).unwrap();
    hosts.add(&cluster.kubeconfig(), System::Hearth, HOSTS, Duty::Listen).await;
    tokio::time::sleep(SETTLING / 2).await;
    signal(Signal::STOP);
    place(&cluster.kubeconfig(), workload, &hosts, || signal(Signal::CONT)).await
}

pub fn run_controllers(kubeconfig: &Path) -> ! {
    let _running = Controllers::start(kubeconfig);
    loop {
        std::thread::park();
    }
}

async fn place(kubeconfig: &Path, workload: Workload, hosts: &Hosts, release: impl FnOnce()) -> f64 {
    let crowd = Crowd::new(kubeconfig, CLIENTS).await;
    let path = workload.path();
    crowd.create(path, WAITING, move |index| workload.manifest(&format!("web-{index}"))).await;
    tokio::time::sleep(SETTLING / 2).await;
    release();
    let start = Instant::now();
    hosts.until_placed(WAITING).await;
    WAITING as f64 / start.elapsed().as_secs_f64()
}
