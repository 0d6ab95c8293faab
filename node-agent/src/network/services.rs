//! Follows where the cluster's servers, etcd and bucket are, which the firewall closes to machines.

use std::collections::{BTreeSet, HashMap};
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hearth_types::fleet;

use super::lists;
use crate::Node;

/// A name may come to stand for other addresses.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(60);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(5);

/// Runs without end.
pub async fn follow_services(node: Arc<Node>) {
    let mut lists = std::pin::pin!(lists::follow(&node, fleet::SERVICES));
    let Some(mut listed) = lists.next().await else { return };
    let mut found: HashMap<String, Vec<SocketAddrV4>> = HashMap::new();
    loop {
        let names: BTreeSet<&str> = listed.values().flat_map(|names| names.split_whitespace()).collect();
        found.retain(|name, _| names.contains(name.as_str()));
        for name in &names {
            // After a lookup that fails, the earlier addresses stay closed.
            found.extend(look_up(&node, name).await.map(|addresses| ((*name).to_owned(), addresses)));
        }
        let is_complete = found.len() == names.len();
        let note = |services: &mut BTreeSet<SocketAddrV4>| {
            if is_complete {
                services.clear();
            }
            services.extend(found.values().flatten());
        };
        if let Err(error) = node.network.firewall.change(|known| note(&mut known.services)).await {
            tracing::error!("cannot close the cluster's services to machines: {error:#}");
        }
        tokio::select! {
            Some(next) = lists.next() => listed = next,
            () = tokio::time::sleep(LOOKUP_INTERVAL) => {}
        }
    }
}

async fn look_up(node: &Node, name: &str) -> Option<Vec<SocketAddrV4>> {
    let name = name.to_owned();
    let lookup = node.outside.spawn(async move { tokio::net::lookup_host(name).await.map(Vec::from_iter) });
    let addresses = tokio::time::timeout(LOOKUP_DEADLINE, lookup).await.ok()?.ok()?.ok()?;
    let in_reach = |address| match address {
        SocketAddr::V4(address) if !address.ip().is_loopback() => Some(address),
        SocketAddr::V4(_) | SocketAddr::V6(_) => None,
    };
    Some(addresses.into_iter().filter_map(in_reach).collect())
}
