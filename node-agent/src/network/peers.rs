//! Keeps this host joined to the others: through the [`tunnel`] to each that has a key, and in clear to the rest.
//!
//! A host that is reached in clear and gets a key is moved only once the tunnel to it is seen to work. Its clear packets are taken for a
//! while longer, since it moves in its own time. So a fleet is upgraded without losing one.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use hearth_types::fleet::{self, Peer};
use ipnet::Ipv4Net;
use tokio::time::Instant;

use super::overlay::{self, CLEAR, ENCRYPTED, Ends, Routes};
use super::{lists, tunnel};
use crate::Node;

const RETRY: Duration = Duration::from_secs(1);
/// In case another program has changed a link.
const REPAIR: Duration = Duration::from_secs(60);
const CLEAR_GRACE: Duration = Duration::from_secs(10);
/// A move that takes longer is reported.
const MOVE_PATIENCE: Duration = Duration::from_secs(30);

type Peers = BTreeMap<Ipv4Net, Peer>;

struct Joiner {
    node: Arc<Node>,
    /// The address at which the others reach this host.
    ours: Ipv4Addr,
    /// When each host was moved to the tunnel, by its address.
    moved: HashMap<Ipv4Addr, Instant>,
    /// Since when some host is waiting to be moved, and whether that has been reported.
    waiting: Option<(Instant, bool)>,
}

/// Runs without end.
pub async fn follow_peers(node: Arc<Node>, ours: IpAddr) {
    let ours = if let IpAddr::V4(ours) = ours { ours } else { Ipv4Addr::LOCALHOST };
    let mut lists = std::pin::pin!(lists::follow(&node, fleet::PEERS));
    let mut own_address = node.network.own_address.subscribe();
    let mut joiner = Joiner { node: node.clone(), ours, moved: HashMap::new(), waiting: None };
    let mut listed: Option<Peers> = None;
    let mut pause = None;
    loop {
        tokio::select! {
            Some(list) = lists.next() => listed = Some(fleet::peers(&list)),
            _ = own_address.changed() => {}
            () = node.network.tunnel.ended() => {}
            () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
        }
        let gateway = *own_address.borrow_and_update();
        let Some((peers, gateway)) = listed.clone().zip(gateway) else { continue };
        pause = joiner.join(peers, gateway).await.unwrap_or_else(|error| {
            tracing::error!("cannot reach the other hosts' machines: {error:#}");
            Some(2 * RETRY)
        });
    }
}

impl Joiner {
    /// Safe to repeat. Gives when to do so.
    async fn join(&mut self, mut peers: Peers, gateway: Ipv4Addr) -> Result<Option<Duration>> {
        let node = self.node.clone();
        let network = &node.network;
        // The others go by the list, and a server of an earlier release leaves our key out of that.
        let is_listed_without_key =
            peers.iter().any(|(subnet, peer)| subnet.contains(&gateway) && peer.key.is_none());
        let encrypts = network.tunnel_key().is_some() && !is_listed_without_key;
        peers.retain(|subnet, _| !subnet.contains(&gateway) && !self.ours.is_loopback());
        let mut tunnelled = peers.clone();
        tunnelled.retain(|_, peer| encrypts && peer.key.is_some());

        let under = overlay::mtu_at(&network.links, self.ours).await?;
        // Behind NAT our address is on no link of ours.
        let source = under.map(|_| self.ours);
        let mark = format!("{} {gateway}", self.ours);
        let clear_ends =
            Ends { source, gateway, mark: mark.clone(), mtu: under.unwrap_or(overlay::USUAL_MTU) };
        let tunnel_mtu = clear_ends.mtu.saturating_sub(tunnel::HEADER_BYTES);
        let tunnel_ends = Ends { source: Some(tunnel::address_in(gateway)), gateway, mark, mtu: tunnel_mtu };
        let was_clear = CLEAR.routes(&network.links).await?;
        // Before a link is made, so that no packet comes in that the rules do not know of.
        let addresses = peers.values().map(|peer| peer.address).collect();
        network.firewall.change(|known| known.peers = addresses).await?;
        // Before the tunnel, since the others send machines' packets through that as soon as it answers.
        if !tunnelled.is_empty() {
            ENCRYPTED.ensure_link(&network.links, &tunnel_ends).await?;
        }
        network.tunnel.ensure(&network.links, gateway, tunnel_mtu, &tunnelled).await?;

        let is_ready =
            async |subnet: Ipv4Net| !was_clear.contains_key(&subnet) || tunnel::reaches(subnet).await;
        let verdicts = futures::future::join_all(tunnelled.keys().copied().map(is_ready)).await;
        let mut encrypted = Routes::new();
        for ((subnet, peer), _) in tunnelled.iter().zip(verdicts).filter(|(_, is_ready)| *is_ready) {
            encrypted.insert(*subnet, subnet.network());
            if was_clear.contains_key(subnet) {
                self.moved.insert(peer.address, Instant::now());
            }
        }
        self.moved.retain(|_, since| since.elapsed() < CLEAR_GRACE);
        let clear: Routes = peers
            .iter()
            .filter(|(subnet, _)| !encrypted.contains_key(subnet))
            .map(|(subnet, peer)| (*subnet, peer.address))
            .collect();
        let clear_peers = clear.values().chain(self.moved.keys()).copied().collect();
        network.firewall.change(|known| known.clear_peers = clear_peers).await?;

        // Each new route replaces the old one, before that one's link forgets the host.
        CLEAR.add(&network.links, &clear_ends, &clear).await?;
        ENCRYPTED.add(&network.links, &tunnel_ends, &encrypted).await?;
        CLEAR.retain(&network.links, &clear, !self.moved.is_empty()).await?;
        ENCRYPTED.retain(&network.links, &encrypted, !tunnelled.is_empty()).await?;

        let waiting =
            Vec::from_iter(tunnelled.keys().filter_map(|subnet| clear.get(subnet)).map(Ipv4Addr::to_string));
        self.report_waiting(&waiting).await;
        let is_moving = !waiting.is_empty() || !self.moved.is_empty();
        Ok((!peers.is_empty() || is_moving).then_some(if is_moving { RETRY } else { REPAIR }))
    }

    async fn report_waiting(&mut self, addresses: &[String]) {
        if addresses.is_empty() {
            self.waiting = None;
            return;
        }
        let (since, is_reported) = self.waiting.get_or_insert_with(|| (Instant::now(), false));
        if since.elapsed() > MOVE_PATIENCE && !std::mem::replace(is_reported, true) {
            let message = format!(
                "traffic with {} is still not encrypted, since WireGuard gets no answer; let hosts reach each other's UDP port {}",
                addresses.join(", "),
                tunnel::PORT
            );
            self.node.warn_on_host("NotEncrypted", message).await;
        }
    }
}
