//! Hearth's benchmark. Run it with `hack/bench`; docs/performance.md has the method and the figures.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed run")]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../e2e/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use hearth_types::Machine;
use kube::api::{DeleteParams, PostParams, WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::json;

use self::harness::{Cluster, Registry, Store};

const STARTS: usize = 100;
/// Long enough for one start's Events to have been written before the next start.
const PAUSE: Duration = Duration::from_millis(250);

fn main() {
    hearth_testbed::isolated(|| {
        let registry = Registry::start(None);
        let debian = registry.push_built("debian");
        for store in [Store::Embedded, Store::Etcd] {
            let cluster = Cluster::up(store);
            for (name, image) in [("host", "host"), ("Debian", &debian)] {
                let times = tokio::runtime::Runtime::new().unwrap().block_on(starts(&cluster, image));
                report(&format!("create to Ready, {name} image, {store:?} store"), times);
            }
        }
    });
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
