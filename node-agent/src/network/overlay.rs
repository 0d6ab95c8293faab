//! Joins this host's subnet to the others', by VXLAN. A host that has no peer has no such link.
//!
//! Nothing is learned or flooded: each peer has one route, one neighbour and one forwarding entry. A packet carries its
//! namespace's number in the group policy header, so no host needs to know another's Machines. The kernel keeps all this while
//! the agent is away.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hearth_types::host::SUBNET_PREFIX;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::LinkAttribute;
use rtnetlink::packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage,
};
use rtnetlink::{LinkUnspec, LinkVxlan};

use super::Links;
use super::links::{hardware_address, route};

/// The firewall goes by their ports, and by how both names start.
pub const CLEAR: Overlay = Overlay { link: "hearth-vx", port: 7789 };
/// Its packets go through the tunnel.
pub const ENCRYPTED: Overlay = Overlay { link: "hearth-vxw", port: 7791 };
pub const USUAL_MTU: u32 = 1500;
const NETWORK_ID: u32 = 214;
const HEADER_BYTES: u32 = 50;

/// Where the packets for each subnet are sent.
pub type Routes = BTreeMap<Ipv4Net, Ipv4Addr>;

/// One VXLAN link.
pub struct Overlay {
    pub link: &'static str,
    pub port: u16,
}

/// This host's end of one.
pub struct Ends {
    /// The address that its packets are sent from.
    pub source: Option<Ipv4Addr>,
    /// The address that this host has among its machines.
    pub gateway: Ipv4Addr,
    /// A link that was made with another is made again.
    pub mark: String,
    /// Of the link that carries it.
    pub mtu: u32,
}

fn gateway_of(subnet: &Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 1)
}

impl Overlay {
    /// Safe to repeat. It leaves what is right as it is, so no packet is lost to it.
    pub async fn add(&self, links: &Links, ends: &Ends, routes: &Routes) -> Result<()> {
        if routes.is_empty() {
            return Ok(());
        }
        let index = self.ensure_link(links, ends).await?;
        let neighbours = links.handle.neighbours();
        for (subnet, address) in routes {
            let next_hop = gateway_of(subnet);
            let hardware = hardware_address(next_hop);
            let forwarding = neighbours.add_bridge(index, &hardware).destination((*address).into());
            forwarding
                .flags(NeighbourFlags::Own)
                .replace()
                .execute()
                .await
                .context("cannot add a forwarding entry")?;
            let neighbour = neighbours.add(index, next_hop.into()).link_layer_address(&hardware);
            neighbour.replace().execute().await.context("cannot add a neighbour")?;
            let to_subnet = route().destination_prefix(subnet.network(), SUBNET_PREFIX).gateway(next_hop);
            links
                .add_route(to_subnet.pref_source(ends.gateway).output_interface(index).onlink().build())
                .await?;
        }
        Ok(())
    }

    /// Forgets every other subnet. With none left the link goes too, unless it `still_receives`.
    pub async fn retain(&self, links: &Links, routes: &Routes, still_receives: bool) -> Result<()> {
        if routes.is_empty() && !still_receives {
            return links.remove_named(self.link).await;
        }
        let Ok(index) = links.index_of(self.link).await else { return Ok(()) };
        let handle = &links.handle;
        for (entry, subnet, _) in entries(links, index).await? {
            if routes.contains_key(&subnet) {
                continue;
            }
            // Without its route the rest does nothing, so that goes first and may be gone already.
            let to_subnet =
                route().destination_prefix(subnet.network(), SUBNET_PREFIX).output_interface(index);
            let _ = handle.route().del(to_subnet.build()).execute().await;
            let mut neighbour = handle.neighbours().add(index, gateway_of(&subnet).into());
            let _ = handle.neighbours().del(neighbour.message_mut().clone()).execute().await;
            handle.neighbours().del(entry).execute().await.context("cannot forget a host")?;
        }
        Ok(())
    }

    /// What the kernel has.
    pub async fn routes(&self, links: &Links) -> Result<Routes> {
        let Ok(index) = links.index_of(self.link).await else { return Ok(Routes::new()) };
        Ok(entries(links, index).await?.into_iter().map(|(_, subnet, address)| (subnet, address)).collect())
    }

    pub async fn ensure_link(&self, links: &Links, ends: &Ends) -> Result<u32> {
        let handle = &links.handle;
        // The mark is set last, so a link that has it is whole.
        if !links.has_mark(self.link, &ends.mark).await {
            links.remove_named(self.link).await?;
            let mut link = LinkVxlan::new(self.link, NETWORK_ID).port(self.port).learning(false).gbp();
            if let Some(source) = ends.source {
                link = link.local(source);
            }
            let link =
                link.address(hardware_address(ends.gateway)).mtu(ends.mtu.saturating_sub(HEADER_BYTES));
            handle.link().add(link.build()).execute().await.context("cannot make a VXLAN link")?;
            let _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{}/disable_ipv6", self.link), "1");
            handle.address().add(links.index_of(self.link).await?, ends.gateway.into(), 32).execute().await?;
        }
        // While a host moves to the tunnel, its packets may come by one link and ours go by the other.
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{}/rp_filter", self.link), "2")?;
        let up = LinkUnspec::new_with_name(self.link).alias(ends.mark.clone()).up();
        handle.link().set(up.build()).execute().await.context("cannot bring up the VXLAN link")?;
        links.index_of(self.link).await
    }
}

/// Of the link that has this address.
pub async fn mtu_at(links: &Links, address: Ipv4Addr) -> Result<Option<u32>> {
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
        let mut gateway = None;
        let mut address = None;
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
