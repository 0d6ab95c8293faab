//! Many watchers of the same objects, each on a connection of its own.

use std::time::{Duration, Instant};

use futures::{StreamExt, future};

use crate::client::{CONFIG_MAPS, Client, block_on, config_map};
use crate::figures::report;
use crate::harness::{Cluster, Store};

const WATCHERS: usize = 1000;

pub fn measure() {
    for (writes, pause) in [(200, Duration::from_millis(100)), (1000, Duration::ZERO)] {
        let cluster = Cluster::server(Store::Embedded);
        block_on(async {
            let mut watchers = Vec::new();
            for _ in 0..WATCHERS {
                let lines = Client::new(&cluster.kubeconfig()).lines(CONFIG_MAPS, "").await.unwrap();
                watchers.push(tokio::spawn(lines.take(writes).map(|_| Instant::now()).collect::<Vec<_>>()));
            }
            let writer = Client::new(&cluster.kubeconfig());
            let mut sent = Vec::new();
            for index in 0..writes {
                sent.push(Instant::now());
                writer.try_send("POST", CONFIG_MAPS, config_map(index)).await.unwrap();
                tokio::time::sleep_until((sent[index] + pause).into()).await;
            }
            let arrivals = future::try_join_all(watchers).await.unwrap();
            let rate = writes as f64 / sent[0].elapsed().as_secs_f64();
            let delays =
                arrivals.iter().flat_map(|times| times.iter().zip(&sent).map(|(seen, sent)| *seen - *sent));
            let delays = Vec::from_iter(delays);
            assert_eq!(delays.len(), WATCHERS * writes, "a watcher was cut off");
            report(&format!("write to each of {WATCHERS} watchers, at {rate:.0} writes a second"), delays);
            println!("  the server's RSS: {:.0} MiB", cluster.itself().memory("Rss:"));
        });
    }
}
