//! Joins this host's subnet to the others', by VXLAN. A host that has no peer has no such link.
//!
//! Nothing is learned or flooded: each peer has one route, one neighbour and one forwarding entry. A packet carries its
//! namespace's number in the group policy header, so no host needs to know another's Machines. The kernel keeps all this while
//! the agent is away.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use hearth_client::watch::{Change, changes};
use hearth_types::fleet;
use hearth_types::host::SUBNET_PREFIX;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::Config;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage,
};
use rtnetlink::{LinkUnspec, LinkVxlan};

use super::Links;
use super::links::{hardware_address, route};
use crate::Node;

/// The firewall goes by these two.
pub const LINK: &str = "hearth-vx";
pub const PORT: u16 = 7789;
const NETWORK_ID: u32 = 214;
const HEADER_BYTES: u32 = 50;
const USUAL_MTU: u32 = 1500;
const RETRY: Duration = Duration::from_secs(2);
/// In case another program has changed the link.
const REPAIR: Duration = Duration::from_secs(60);

type Peers = BTreeMap<Ipv4Net, Ipv4Addr>;

/// Runs without end. `ours` is the address at which the others reach this host.
pub async fn follow_peers(node: Arc<Node>, ours: IpAddr) {
    let named = Config::default().fields(&format!("metadata.name={}", fleet::PEERS));
    let mut lists = changes::<ConfigMap>(Api::namespaced(node.client.kube(), HOST_LEASE_NAMESPACE), named);
    let (mut own_address, mut listed, mut pause) = (node.network.own_address.subscribe(), None, REPAIR);
    loop {
        tokio::select! {
            Some(change) = lists.next() => {
                let list = match change {
                    Change::Reset(found) => found.into_iter().next(),
                    Change::Put(list) => Some(list),
                    // The controller writes it again at once.
                    Change::Gone(_) => continue,
                };
                listed = Some(fleet::peers(&list.and_then(|list| list.data).unwrap_or_default()));
            }
            _ = own_address.changed() => {}
            () = tokio::time::sleep(pause), if listed.as_ref().is_some_and(|peers: &Peers| !peers.is_empty()) || pause == RETRY => {}
        }
        let (Some(mut peers), Some(gateway), IpAddr::V4(ours)) =
            (listed.clone(), *own_address.borrow_and_update(), ours)
        else {
            continue;
        };
        peers.retain(|subnet, _| !subnet.contains(&gateway) && !ours.is_loopback());
        // The rules first, so that no packet comes in that they do not know of.
        let joined = async {
            node.network.firewall.set_peers(peers.values().copied().collect()).await?;
            join(&node.network.links, ours, gateway, &peers).await
        };
        pause = joined
            .await
            .inspect_err(|error| tracing::error!("cannot reach the other hosts' machines: {error:#}"))
            .map_or(RETRY, |()| REPAIR);
    }
}

fn gateway_of(subnet: &Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 1)
}

/// Safe to repeat. It leaves what is right as it is, so no packet is lost to it.
async fn join(links: &Links, ours: Ipv4Addr, gateway: Ipv4Addr, peers: &Peers) -> Result<()> {
    if peers.is_empty() {
        return remove(links).await;
    }
    let (index, handle) = (ensure_link(links, ours, gateway).await?, &links.handle);
    for (entry, subnet, _) in
        entries(links, index).await?.into_iter().filter(|(_, subnet, _)| !peers.contains_key(subnet))
    {
        // Without its route the rest does nothing, so that goes first and may be gone already.
        let _ = handle
            .route()
            .del(route().destination_prefix(subnet.network(), SUBNET_PREFIX).output_interface(index).build())
            .execute()
            .await;
        let mut neighbour = handle.neighbours().add(index, gateway_of(&subnet).into());
        let _ = handle.neighbours().del(neighbour.message_mut().clone()).execute().await;
        handle.neighbours().del(entry).execute().await.context("cannot forget a host")?;
    }
    for (subnet, address) in peers {
        let (next_hop, hardware) = (gateway_of(subnet), hardware_address(gateway_of(subnet)));
        let forwarding = handle
            .neighbours()
            .add_bridge(index, &hardware)
            .destination((*address).into())
            .flags(NeighbourFlags::Own);
        forwarding.replace().execute().await.context("cannot add a forwarding entry")?;
        handle
            .neighbours()
            .add(index, next_hop.into())
            .link_layer_address(&hardware)
            .replace()
            .execute()
            .await
            .context("cannot add a neighbour")?;
        let to_subnet = route()
            .destination_prefix(subnet.network(), SUBNET_PREFIX)
            .gateway(next_hop)
            .pref_source(gateway);
        links.add_route(to_subnet.output_interface(index).onlink().build()).await?;
    }
    Ok(())
}

async fn ensure_link(links: &Links, ours: Ipv4Addr, gateway: Ipv4Addr) -> Result<u32> {
    let (handle, mark) = (&links.handle, format!("{ours} {gateway}"));
    let found = handle.link().get().match_name(LINK).execute().try_next().await.ok().flatten();
    // The mark is set last, so a link that has it is whole.
    if !found.is_some_and(|link| link.attributes.contains(&LinkAttribute::IfAlias(mark.clone()))) {
        remove(links).await?;
        let link = LinkVxlan::new(LINK, NETWORK_ID)
            .port(PORT)
            .learning(false)
            .gbp()
            .address(hardware_address(gateway));
        // Behind NAT the address is on no link of ours.
        let link = match mtu_at(links, ours).await? {
            Some(mtu) => link.local(ours).mtu(mtu.saturating_sub(HEADER_BYTES)),
            None => link.mtu(USUAL_MTU - HEADER_BYTES),
        };
        handle.link().add(link.build()).execute().await.context("cannot make a VXLAN link")?;
        let _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{LINK}/disable_ipv6"), "1");
        handle.address().add(links.index_of(LINK).await?, gateway.into(), 32).execute().await?;
    }
    handle
        .link()
        .set(LinkUnspec::new_with_name(LINK).alias(mark).up().build())
        .execute()
        .await
        .context("cannot bring up the VXLAN link")?;
    links.index_of(LINK).await
}

/// Of the link that has this address.
async fn mtu_at(links: &Links, address: Ipv4Addr) -> Result<Option<u32>> {
    let Some(found) = links
        .handle
        .address()
        .get()
        .set_address_filter(address.into())
        .execute()
        .try_collect::<Vec<_>>()
        .await?
        .pop()
    else {
        return Ok(None);
    };
    let link = links.handle.link().get().match_index(found.header.index).execute().try_next().await?;
    Ok(link
        .into_iter()
        .flat_map(|link| link.attributes)
        .find_map(|attribute| if let LinkAttribute::Mtu(mtu) = attribute { Some(mtu) } else { None }))
}

/// The link's forwarding entries, each with the subnet and the address of its peer.
async fn entries(links: &Links, index: u32) -> Result<Vec<(NeighbourMessage, Ipv4Net, Ipv4Addr)>> {
    let mut request = links.handle.neighbours().get();
    request.message_mut().header.family = AddressFamily::Bridge;
    let read = |entry: NeighbourMessage| {
        let (mut gateway, mut address) = (None, None);
        for attribute in &entry.attributes {
            match attribute {
                NeighbourAttribute::LinkLayerAddress(bytes) => gateway = bytes.last_chunk::<4>().copied(),
                NeighbourAttribute::Destination(NeighbourAddress::Inet(found)) => address = Some(*found),
                NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => {
                    address = bytes.first_chunk::<4>().copied().map(Ipv4Addr::from)
                }
                _ => {}
            }
        }
        (entry.header.ifindex == index).then_some((
            entry,
            Ipv4Net::new(gateway?.into(), SUBNET_PREFIX).ok()?.trunc(),
            address?,
        ))
    };
    Ok(request.execute().try_collect::<Vec<_>>().await?.into_iter().filter_map(read).collect())
}

/// The peers that an earlier agent left in the kernel. Their packets must go on passing while we start.
pub(super) async fn known_peers(links: &Links) -> Result<BTreeSet<Ipv4Addr>> {
    let Ok(index) = links.index_of(LINK).await else { return Ok(BTreeSet::new()) };
    Ok(entries(links, index).await?.into_iter().map(|(_, _, address)| address).collect())
}

pub(super) async fn remove(links: &Links) -> Result<()> {
    links.remove_named(LINK).await
}
