//! Links and routes, through netlink.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hearth_types::kubernetes::service::RANGE;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{InfoData, InfoVeth, LinkAttribute, LinkMessage};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use rtnetlink::{Error, Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::{Namespace, Slot};
use crate::threads;
use crate::uid::Uid;

/// How the name of each machine's link starts. The firewall goes by it.
pub const PREFIX: &str = "hth";
/// Marks the routes under the cluster's ranges as ours. No routing daemon has this number.
const SINK_PROTOCOL: RouteProtocol = RouteProtocol::Other(214);
const LOOPBACK_INDEX: u32 = 1;
/// A link's alias holds no more.
const MAX_ALIAS_CHARS: usize = 60;
const DELETIONS_AT_ONCE: usize = 32;

/// The links of the network namespace in which this was opened.
pub struct Links {
    pub(super) handle: Handle,
    _connection: AbortOnDropHandle<()>,
}

/// The data folder as it is written in the alias of its machines' links.
pub fn owner_mark(data_folder: &Path) -> String {
    let path = data_folder.to_string_lossy();
    if path.len() < 255 {
        path.into()
    } else {
        path.chars().skip(path.chars().count() - MAX_ALIAS_CHARS).collect()
    }
}

/// The kernel allows 15 characters.
pub fn name(uid: &Uid) -> String {
    PREFIX.chars().chain(uid.to_string().chars().filter(char::is_ascii_hexdigit)).take(15).collect()
}

pub(super) fn route() -> RouteMessageBuilder<Ipv4Addr> {
    RouteMessageBuilder::<Ipv4Addr>::new()
}

/// A fixed one: udev would replace a random one a moment later, after the other end has learned it.
pub(super) fn hardware_address(address: Ipv4Addr) -> Vec<u8> {
    [&[0x02, 0x48][..], &address.octets()].concat()
}

/// Deletes a link of this thread's network namespace. The inner result is the kernel's verdict.
///
/// The kernel keeps the sender waiting until nothing uses the link. So each deletion has a thread and a socket of its own,
/// and holds up neither the others nor a start.
async fn delete_aside(index: u32) -> Result<Result<(), Error>> {
    static TURNS: Semaphore = Semaphore::const_new(DELETIONS_AT_ONCE);
    let _turn = TURNS.acquire().await?;
    let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
    let runtime = tokio::runtime::Handle::current();
    threads::blocking(move || {
        // The connection ends with the handle.
        let deletion = async move { handle.link().del(index).execute().await };
        let ((), verdict) = runtime.block_on(futures::future::join(connection, deletion));
        Ok(verdict)
    })
    .await
}

impl Links {
    pub fn open() -> Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        Ok(Self { handle, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    /// Makes a pair of links: one here, and `eth0` in the machine's namespace.
    pub(super) async fn create(
        &self,
        uid: &Uid,
        slot: Slot,
        namespace: &Namespace,
        owner: &str,
    ) -> Result<()> {
        let name = name(uid);
        let inside = &namespace.links;
        let peer = LinkUnspec::new_with_name("eth0")
            .address(hardware_address(slot.address))
            .setns_by_fd(namespace.descriptor());
        let pair = LinkVeth::new(&name, "eth0")
            .set_info_data(InfoData::Veth(InfoVeth::Peer(peer.build())))
            .address(hardware_address(slot.gateway()))
            .link_group(slot.zone);
        self.handle.link().add(pair.build()).execute().await.context("cannot make its link")?;
        self.route_to(&name, slot, owner).await?;
        let theirs =
            inside.bring_up(LinkUnspec::new_with_name("eth0").up().build(), "eth0", slot.address).await?;
        inside.handle.link().set(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build()).execute().await?;
        inside.add_route(route().gateway(slot.gateway()).output_interface(theirs).onlink().build()).await
    }

    /// Sets up a microVM's tap device, which has its name already. One that the VMM had to open by that name is first taken out of
    /// the machine's namespace. The VMM keeps its open end, and has no network itself.
    pub(super) async fn adopt(
        &self,
        uid: &Uid,
        slot: Slot,
        namespace: &Namespace,
        owner: &str,
    ) -> Result<()> {
        let name = name(uid);
        let link = || LinkUnspec::new_with_name(&name);
        if namespace.links.index_of(&name).await.is_ok() {
            let here = std::fs::File::open("/proc/thread-self/ns/net")?;
            let moved = link().setns_by_fd(here.as_raw_fd()).build();
            namespace.links.handle.link().set(moved).execute().await.context("cannot move its link")?;
        }
        // It is still down.
        let placed = link().address(hardware_address(slot.gateway())).link_group(slot.zone);
        self.handle.link().set(placed.build()).execute().await.context("cannot set up its link")?;
        self.route_to(&name, slot, owner).await
    }

    /// Sets up the host's end of a machine's link.
    async fn route_to(&self, name: &str, slot: Slot, owner: &str) -> Result<()> {
        // A kernel without IPv6 has no such file, and the firewall drops IPv6 from machines anyway.
        let _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{name}/disable_ipv6"), "1");
        let ours = self
            .bring_up(LinkUnspec::new_with_name(name).alias(owner).up().build(), name, slot.gateway())
            .await?;
        let to_machine =
            route().destination_prefix(slot.address, 32).pref_source(slot.gateway()).scope(RouteScope::Link);
        self.add_route(to_machine.output_interface(ours).build()).await
    }

    /// Applies `change` to a link, gives it an address, and returns its index.
    async fn bring_up(&self, change: LinkMessage, name: &str, address: Ipv4Addr) -> Result<u32> {
        self.handle.link().set(change).execute().await?;
        let index = self.index_of(name).await?;
        self.handle.address().add(index, address.into(), 32).execute().await?;
        Ok(index)
    }

    pub(super) async fn index_of(&self, name: &str) -> Result<u32> {
        let link = self.handle.link().get().match_name(name).execute().try_next().await?;
        Ok(link.context("its link has vanished")?.header.index)
    }

    /// Whether there is such a link, with this as its alias.
    pub(super) async fn has_mark(&self, name: &str, mark: &str) -> bool {
        let found = self.handle.link().get().match_name(name).execute().try_next().await.ok().flatten();
        found.is_some_and(|link| link.attributes.contains(&LinkAttribute::IfAlias(mark.into())))
    }

    pub(super) async fn add_route(&self, route: RouteMessage) -> Result<()> {
        self.handle.route().add(route).replace().execute().await.context("cannot add a route")
    }

    /// Removes a machine's link, and with it its route. Safe to repeat.
    pub async fn remove(&self, uid: &Uid) -> Result<()> {
        self.remove_named(&name(uid)).await
    }

    pub(super) async fn remove_named(&self, name: &str) -> Result<()> {
        // By its index, so that a removal which outlives this call spares a later link of that name.
        let removed = match self.handle.link().get().match_name(name).execute().try_next().await {
            Ok(Some(link)) => delete_aside(link.header.index).await?,
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        match removed {
            Err(Error::NetlinkError(error)) if error.raw_code() == -libc::ENODEV => Ok(()),
            removed => removed.context("cannot remove its link"),
        }
    }

    pub(super) async fn addresses(&self) -> Result<Vec<Ipv4Addr>> {
        let messages: Vec<_> = self.handle.address().get().execute().try_collect().await?;
        let local = |attribute| {
            if let AddressAttribute::Local(IpAddr::V4(address)) = attribute { Some(address) } else { None }
        };
        Ok(messages.into_iter().flat_map(|message| message.attributes).filter_map(local).collect())
    }

    /// The addresses that have a route of their own to a link, as each machine's has.
    pub(super) async fn routed_addresses(&self) -> Result<HashSet<Ipv4Addr>> {
        let routes: Vec<RouteMessage> =
            self.handle.route().get(route().build()).execute().try_collect().await?;
        let is_direct = |route: &RouteMessage| {
            route.header.destination_prefix_length == 32 && route.header.scope == RouteScope::Link
        };
        let destination = |attribute| match attribute {
            RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(address),
            _ => None,
        };
        Ok(routes
            .into_iter()
            .filter(is_direct)
            .flat_map(|route| route.attributes)
            .filter_map(destination)
            .collect())
    }

    /// The mark of each machine's link.
    pub(super) async fn owners(&self) -> Result<Vec<String>> {
        let links: Vec<LinkMessage> = self.handle.link().get().execute().try_collect().await?;
        let is_ours = |attribute: &LinkAttribute| matches!(attribute, LinkAttribute::IfName(name) if name.starts_with(PREFIX));
        let alias =
            |attribute| if let LinkAttribute::IfAlias(alias) = attribute { Some(alias) } else { None };
        let ours = links.into_iter().filter(|link| link.attributes.iter().any(is_ours));
        Ok(ours.map(|link| link.attributes.into_iter().find_map(alias).unwrap_or_default()).collect())
    }

    /// Puts an unreachable route under each range, so that no packet for a dead machine leaves the host.
    pub(super) async fn ensure_sinks(&self, ranges: &[Ipv4Net]) -> Result<()> {
        for range in ranges {
            let sink =
                route().destination_prefix(range.network(), range.prefix_len()).kind(RouteType::Unreachable);
            // The lowest priority, so that it never replaces a route that the host has for the same range.
            self.add_route(sink.protocol(SINK_PROTOCOL).priority(u32::MAX - 1).build()).await?;
        }
        // It is down in the network that an agent without root makes for itself.
        self.handle.link().set(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build()).execute().await?;
        // Without a route, the host's own connection to a Service would fail before the firewall has seen it.
        let services =
            route().destination_prefix(RANGE.network(), RANGE.prefix_len()).output_interface(LOOPBACK_INDEX);
        self.add_route(
            services.scope(RouteScope::Link).protocol(SINK_PROTOCOL).priority(u32::MAX - 1).build(),
        )
        .await
    }

    pub(super) async fn remove_sinks(&self) -> Result<()> {
        let routes: Vec<RouteMessage> =
            self.handle.route().get(route().build()).execute().try_collect().await?;
        let is_sink = |route: &RouteMessage| {
            let is_for_services =
                route.attributes.contains(&RouteAttribute::Destination(RouteAddress::Inet(RANGE.network())));
            route.header.protocol == SINK_PROTOCOL
                && (route.header.kind == RouteType::Unreachable || is_for_services)
        };
        for sink in routes.into_iter().filter(is_sink) {
            self.handle.route().del(sink).execute().await.context("cannot remove a route")?;
        }
        Ok(())
    }
}
