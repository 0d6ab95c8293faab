//! Turns the connections that the firewall has refused into Events of their machines.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::commands::try_run;
use super::links;
use crate::Node;
use crate::uid::Uid;

/// Less than the time for which `rules.nft` keeps each.
const INTERVAL: Duration = Duration::from_secs(5);
/// Of one machine in one round. A scan must not flood the store.
const MOST_OF_ONE: usize = 5;

/// The link of the caller, and the address and port that it called. Its own address may be another machine's by now.
type Refusal = (String, Ipv4Addr, u64);

fn parse(listing: &str) -> Option<BTreeSet<Refusal>> {
    let listing: Value = serde_json::from_str(listing).ok()?;
    let set = listing["nftables"].as_array()?.iter().find_map(|item| item.get("set"))?;
    let read = |element: &Value| {
        let parts = &element["elem"]["val"]["concat"];
        Some((parts[0].as_str()?.parse().ok()?, parts[1].as_str()?.parse().ok()?, parts[2].as_u64()?))
    };
    Some(set["elem"].as_array()?.iter().filter_map(read).collect())
}

/// Runs without end.
pub async fn report(node: Arc<Node>) {
    let mut known = BTreeSet::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !node.network.firewall.confines_any().await {
            continue;
        }
        let listing = try_run("nft", "--json --numeric list set inet hearth refused").await.ok().flatten();
        let current = listing.and_then(|listing| parse(&listing)).unwrap_or_default();
        let new: Vec<&Refusal> = current.difference(&known).collect();
        let machines = if new.is_empty() { Vec::new() } else { node.directory.all() };
        let by_link: HashMap<String, _> = machines
            .iter()
            .filter_map(|machine| Some((links::name(&Uid::parse(&machine.uid)?), machine)))
            .collect();
        for of_one in new.chunk_by(|a, b| a.0 == b.0) {
            let Some(machine) = by_link.get(&of_one[0].0) else { continue };
            for (_, address, port) in of_one.iter().take(MOST_OF_ONE) {
                machine.note_refusal(&node.events, format_args!("a connection to {address}:{port}"));
            }
        }
        known = current;
    }
}
