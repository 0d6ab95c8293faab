//! One host that runs real containers.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::StreamExt;
use hearth_testbed::{output, scratch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::sleep;

use super::chart::Chart;
use super::{Results, Target, has_rival, print_table};
use crate::client::block_on;
use crate::figures::{millis, timed};
use crate::harness::kubelet::{IMAGE, Node, mirror_flag};
use crate::harness::{Cluster, Registry, Store};
use crate::processes::Processes;
use crate::workload::{PAGE, PORT, Runner, Workload};

const START: &str = "Start to a ready host, ms";
const SERVING: &str = "Create to first HTTP 200, ms";
const READY: &str = "Create to Ready, ms";
const BURST: &str = "100 containers at once to all Ready, ms";
const OVERHEAD: &str = "Overhead per idle container, PSS in MiB";
const EXEC: &str = "`exec -- true`, whole process, ms";
const INSTALL: &str = "`helm install --wait` of three services, ms";
const ROWS: [(&str, Target); 7] = [
    (START, Target::Less(20)),
    (SERVING, Target::Less(30)),
    (READY, Target::Less(60)),
    (BURST, Target::Less(40)),
    (OVERHEAD, Target::Less(3)),
    (EXEC, Target::Less(25)),
    (INSTALL, Target::Less(5)),
];

const AT_ONCE: usize = 100;
const ONE_BY_ONE: usize = 30;
const EXECS: usize = 100;
const INSTALLS: usize = 7;
const SETTLING: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
enum Round {
    Burst,
    Serial,
}

/// Each round has a new cluster.
pub fn measure() {
    let registry = Registry::start(None);
    let mut theirs = Results::default();
    let mut with_pods = Results::default();
    let mut with_machines = Results::default();
    let up = format!("up --name host-1 {}", mirror_flag(&registry));
    for round in [Round::Burst, Round::Burst, Round::Burst, Round::Serial] {
        if has_rival() {
            let before = Processes::all();
            let node = Node::up();
            theirs.add(START, millis(node.start_time));
            let mut exec = Command::new("kubectl");
            exec.env("KUBECONFIG", node.kubeconfig()).env("KUBECACHEDIR", scratch("kubectl"));
            node.within(|| {
                block_on(async {
                    let runner = Runner::new(&node.kubeconfig(), Workload::Pod(IMAGE.into())).await;
                    Trial { runner, kubeconfig: node.kubeconfig(), before, results: &mut theirs }
                        .run(round, exec, |pod| node.address_of(pod))
                        .await;
                })
            });
        }
        for (workload, results) in [
            (Workload::Pod(IMAGE.into()), &mut with_pods),
            (Workload::Machine(IMAGE.into()), &mut with_machines),
        ] {
            block_on(async {
                let before = Processes::all();
                let mut cluster = Cluster::new(Store::Embedded, 7443, &up);
                results.add(START, millis(cluster.launch().await));
                let exec = match workload {
                    Workload::Pod(_) => cluster.kubectl_command(""),
                    Workload::Machine(_) => cluster.hearth_command(""),
                };
                let runner = Runner::new(&cluster.kubeconfig(), workload).await;
                Trial { runner, kubeconfig: cluster.kubeconfig(), before, results }
                    .run(round, exec, |_| None)
                    .await;
            });
        }
    }
    print_table("One host, with the same Pods and kubectl", &ROWS, &theirs, &with_pods);
    print_table("One host, with Machines and `hearth`", &ROWS, &theirs, &with_machines);
}

struct Trial<'a> {
    runner: Runner,
    kubeconfig: PathBuf,
    /// The processes that are not the cluster's.
    before: Processes,
    results: &'a mut Results,
}

impl Trial<'_> {
    async fn run(mut self, round: Round, mut cli: Command, address_of: impl Fn(&str) -> Option<String>) {
        sleep(SETTLING).await;
        // This one brings the image, and is not timed.
        self.runner.start("first", 1).await;
        match round {
            Round::Burst => {
                sleep(SETTLING / 2).await;
                let base = self.before.newcomers().memory("Pss:");
                self.results.add(BURST, millis(self.runner.start("burst", AT_ONCE).await));
                let grown = self.settled_memory().await - base;
                self.results.add(OVERHEAD, grown / AT_ONCE as f64);
            }
            Round::Serial => {
                cli.args(["exec", "first-0", "--", "true"]);
                output(&mut cli).unwrap();
                for _ in 0..EXECS {
                    self.results.add(EXEC, millis(timed(|| output(&mut cli).unwrap())));
                }
                for index in 0..ONE_BY_ONE {
                    // Of random length, so that starts do not fall in step with the kubelet's timer.
                    sleep(Duration::from_millis(fastrand::u64(200..1200))).await;
                    self.start_one(&format!("single-{index}"), &address_of).await;
                }
                if let Workload::Pod(_) = self.runner.workload {
                    self.install_charts().await;
                }
            }
        }
    }

    async fn install_charts(&mut self) {
        let chart = Chart::write();
        chart.install(&self.kubeconfig, "warm-up");
        for index in 0..INSTALLS {
            sleep(Duration::from_millis(fastrand::u64(200..1200))).await;
            self.results.add(INSTALL, millis(chart.install(&self.kubeconfig, &format!("shop-{index}"))));
        }
    }

    async fn settled_memory(&self) -> f64 {
        sleep(SETTLING).await;
        self.before.newcomers().memory("Pss:")
    }

    /// It is asked for a page as soon as its address is known, from `address_of` or from the watch.
    async fn start_one(&mut self, name: &str, address_of: impl Fn(&str) -> Option<String>) {
        let Runner { workload, client, events, .. } = &mut self.runner;
        let (shown, mut showing) = watch::channel(None);
        let start = Instant::now();
        let ready = async {
            loop {
                let object = events.next().await.unwrap().object;
                if object.metadata.name == name && object.is_ready() {
                    shown.send_replace(Some(object.status.address));
                    return start.elapsed();
                }
            }
        };
        let serving = async {
            let address = loop {
                let known = showing.borrow_and_update().clone();
                match known.or_else(|| address_of(name)) {
                    Some(address) => break address,
                    None => drop(tokio::time::timeout(POLL, showing.changed()).await),
                }
            };
            while !get(&address).await.is_ok_and(|answer| answer.contains(" 200 ")) {
                sleep(POLL / 2).await;
            }
            start.elapsed()
        };
        let (created, ready, serving) =
            tokio::join!(client.try_send("POST", workload.path(), workload.manifest(name)), ready, serving);
        created.unwrap();
        self.results.add(READY, millis(ready));
        self.results.add(SERVING, millis(serving));
    }
}

async fn get(address: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect((address, PORT)).await?;
    let mut answer = String::new();
    stream.write_all(format!("GET {PAGE} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut answer).await.map(|_| answer)
}
