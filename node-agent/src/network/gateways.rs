//! Follows where the cluster's gateways listen, which the firewall opens to machines as it does the internet.

use std::sync::Arc;

use futures::StreamExt;
use hearth_types::fleet;

use super::lists;
use crate::Node;

/// Runs without end.
pub async fn follow_gateways(node: Arc<Node>) {
    let mut lists = std::pin::pin!(lists::follow(&node, fleet::GATEWAYS));
    while let Some(listed) = lists.next().await {
        let words = listed.values().flat_map(|addresses| addresses.split_whitespace());
        let gateways = words.filter_map(|address| address.parse().ok()).collect();
        if let Err(error) = node.network.firewall.change(|known| known.gateways = gateways).await {
            tracing::error!("cannot open the gateways to machines: {error:#}");
        }
    }
}
