//! The parts of some rows that no server could do without, each timed by itself.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future;
use hearth_store::{Embedded, Etcd, Txn};
use hearth_testbed::{EtcdServer, output, run, scratch};

use crate::client::{CONFIG_MAPS, Client, block_on, config_map};
use crate::figures::{millis, timed, with_spread};
use crate::harness::{Cluster, Store, binary};
use crate::versus::chart::Chart;
use crate::versus::control::{CLIENTS, OBJECTS};
use crate::wrk;

const ROUNDS: usize = 3;
const SINGLES: usize = 30;
const PAUSE: Duration = Duration::from_millis(50);
/// Namespaces, and no root, cgroup, link or filter.
const BARE_CONTAINER: &str = "unshare --net --pid --mount --ipc --uts --fork --mount-proc busybox true";

pub fn measure() {
    let cluster = Cluster::server(Store::Embedded);
    println!("\n| Floor | Measured |\n|---|---|");
    row("`kubectl version --client`, ms", SINGLES, || {
        time_of(&mut cluster.kubectl_command("version --client"))
    });
    row("`hearth --version`, ms", SINGLES, || time_of(binary().arg("--version")));
    let chart = Chart::write();
    row("`helm template`, ms", SINGLES, || time_of(Command::new("helm").arg("template").arg(chart.folder())));
    row("a process in new namespaces, ms", SINGLES, || {
        millis(timed(|| run(&Vec::from_iter(BARE_CONTAINER.split(' ')))))
    });
    let hundred = format!("for each in $(seq 100); do {BARE_CONTAINER} & done; wait");
    row("100 of those at once, ms", ROUNDS, || millis(timed(|| run(&["sh", "-c", &hundred]))));
    row("three creates in turn, ms", SINGLES, || block_on(three_creates(&cluster)));

    row("requests a second that do nothing, 32 clients", ROUNDS, || block_on(empty_requests(&cluster)));
    let url = cluster.kubectl("config view --minify -o jsonpath={..server}") + "/livez";
    row("the same with wrk", ROUNDS, || {
        wrk::load(&[&format!("--connections={CLIENTS}"), "--duration=2s", &url]).rate
    });
    row("commits a second with no server, embedded", ROUNDS, || {
        block_on(commits(Arc::new(Embedded::open(&scratch("store").join("store")).unwrap())))
    });
    row("the same on etcd", ROUNDS, || {
        let etcd = EtcdServer::start();
        block_on(async { commits(Arc::new(Etcd::new(&[etcd.url()], &Default::default()))).await })
    });
}

/// One run comes first, and does not count.
fn row(what: &str, count: usize, mut measure: impl FnMut() -> f64) {
    let mut values = Vec::new();
    for _ in 0..=count {
        values.push(measure());
        std::thread::sleep(PAUSE);
    }
    println!("| {what} | {} |", with_spread(&values[1..]));
}

fn time_of(command: &mut Command) -> f64 {
    millis(timed(|| output(command).unwrap()))
}

async fn three_creates(cluster: &Cluster) -> f64 {
    let client = Client::new(&cluster.kubeconfig());
    client.get("/livez").await;
    tokio::time::sleep(PAUSE).await;
    let start = Instant::now();
    for index in 0..3 {
        client.try_send("POST", CONFIG_MAPS, config_map(index)).await.unwrap();
    }
    millis(start.elapsed())
}

async fn empty_requests(cluster: &Cluster) -> f64 {
    let clients = Vec::from_iter((0..CLIENTS).map(|_| Client::new(&cluster.kubeconfig())));
    future::join_all(clients.iter().map(|client| client.get("/livez"))).await;
    rate(async |index| drop(clients[index].get("/livez").await)).await
}

async fn commits(store: Arc<dyn hearth_store::Store>) -> f64 {
    let value = config_map(0);
    rate(async |_| {
        let key = format!("items/{}", fastrand::u64(..));
        store.commit(Txn::default().check(&key, None).put(&key, value.clone())).await.unwrap();
    })
    .await
}

/// How often a second the clients get `work` done between them. It is given a client's index.
async fn rate(work: impl AsyncFn(usize)) -> f64 {
    let each = OBJECTS / CLIENTS;
    let client = async |index| {
        for _ in 0..each {
            work(index).await;
        }
    };
    let start = Instant::now();
    future::join_all((0..CLIENTS).map(client)).await;
    (each * CLIENTS) as f64 / start.elapsed().as_secs_f64()
}
