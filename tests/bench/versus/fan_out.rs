//! One writer, and many watchers of what it writes, each on a connection of its own.

use std::path::Path;
use std::time::{Duration, Instant};

use futures::{StreamExt, future};
use serde_json::Value;

use super::reference::ControlPlane;
use super::{Results, Target, has_rival, print_table};
use crate::client::{CONFIG_MAPS, Client, block_on, config_map};
use crate::figures::millis;
use crate::harness::{Cluster, Store};

const RATE: &str = "Writes a second, until every watcher has them all";
const BUSY_DELAY: &str = "From one of those writes to a watcher, ms";
const QUIET_DELAY: &str = "The same at 5 writes a second, ms";

const ROUNDS: usize = 3;
const WATCHERS: usize = 1000;
const QUICK_WRITES: usize = 500;
const SLOW_WRITES: usize = 15;
const PAUSE: Duration = Duration::from_millis(200);
const SETTLING: Duration = Duration::from_secs(3);

pub fn measure() {
    let mut theirs = Results::default();
    let mut ours = Results::default();
    for _ in 0..ROUNDS {
        if has_rival() {
            let plane = ControlPlane::up();
            block_on(round(&plane.kubeconfig(), &mut theirs));
        }
        let cluster = Cluster::server(Store::Embedded);
        block_on(round(&cluster.kubeconfig(), &mut ours));
    }
    let rows = [(RATE, Target::More(5)), (BUSY_DELAY, Target::None), (QUIET_DELAY, Target::None)];
    print_table("1,000 watchers", &rows, &theirs, &ours);
}

async fn round(kubeconfig: &Path, results: &mut Results) {
    tokio::time::sleep(SETTLING).await;
    let writer = Client::new(kubeconfig);
    let listed: Value = serde_json::from_slice(&writer.get(CONFIG_MAPS).await).unwrap();
    let version = listed["metadata"]["resourceVersion"].as_str().unwrap();
    let mut watchers = Vec::new();
    for _ in 0..WATCHERS {
        let client = Client::new(kubeconfig);
        let mut chunks = client.chunks(&format!("{CONFIG_MAPS}?watch=true&resourceVersion={version}")).await;
        watchers.push(tokio::spawn(async move {
            let mut arrivals = Vec::with_capacity(SLOW_WRITES + QUICK_WRITES);
            while arrivals.len() < SLOW_WRITES + QUICK_WRITES {
                let chunk = chunks.next().await.expect("no watcher is cut off");
                let lines = memchr::memchr_iter(b'\n', &chunk).count();
                arrivals.extend(std::iter::repeat_n(Instant::now(), lines));
            }
            arrivals
        }));
    }

    let mut sent = Vec::new();
    for index in 0..SLOW_WRITES + QUICK_WRITES {
        sent.push(Instant::now());
        writer.try_send("POST", CONFIG_MAPS, config_map(index)).await.unwrap();
        if index < SLOW_WRITES {
            tokio::time::sleep_until((sent[index] + PAUSE).into()).await;
        }
    }
    let arrivals = future::try_join_all(watchers).await.unwrap();
    results.add(RATE, QUICK_WRITES as f64 / sent[SLOW_WRITES].elapsed().as_secs_f64());
    for (index, seen) in arrivals.iter().flat_map(|times| times.iter().enumerate()) {
        results.add(if index < SLOW_WRITES { QUIET_DELAY } else { BUSY_DELAY }, millis(*seen - sent[index]));
    }
}
