//! WireGuard between the hosts: the kernel's, or where that has none, a process of ours that outlives the agent.
//!
//! Each host has the first address of its subnet in the tunnel, and may send from no other. Its private key never leaves its folder.

mod kernel;
mod process;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use boringtun::x25519::{PublicKey, StaticSecret};
use hearth_types::fleet;
use hearth_types::host::SUBNET_PREFIX;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Error, LinkUnspec, LinkWireguard};
use serde::{Deserialize, Serialize};

pub use self::process::{TUNNEL_COMMAND, run as run_tunnel};
use super::Links;
use super::links::route;
use crate::files::{self, Survives};

pub const LINK: &str = "hearth-wg";
pub const PORT: u16 = 7790;
/// What it adds to a packet over IPv4.
pub const HEADER_BYTES: u32 = 60;
const KEY_FILE: &str = "wireguard.key";
/// The firewall refuses every connection through the tunnel.
const PROBE_PORT: u16 = 9;
const PROBE_DEADLINE: Duration = Duration::from_millis(500);

type Key = [u8; 32];

/// It holds the private key, and so has no `Debug`.
#[derive(Serialize, Deserialize)]
struct Config {
    private_key: Key,
    peers: Vec<Peer>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Peer {
    key: Key,
    endpoint: Ipv4Addr,
    /// Its address in the tunnel.
    address: Ipv4Addr,
}

pub struct Tunnel {
    /// `None` on a network that the operator trusts.
    private_key: Option<Key>,
    process: process::Handle,
}

/// The address in the tunnel of the host whose subnet has `gateway`.
pub fn address_in(gateway: Ipv4Addr) -> Ipv4Addr {
    Ipv4Net::new_assert(gateway, SUBNET_PREFIX).network()
}

/// Whether the host of this subnet answers through the tunnel.
pub async fn reaches(subnet: Ipv4Net) -> bool {
    let answer =
        tokio::time::timeout(PROBE_DEADLINE, tokio::net::TcpStream::connect((subnet.network(), PROBE_PORT)))
            .await;
    matches!(answer, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

fn decode(text: &str) -> Option<Key> {
    BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok()
}

impl Tunnel {
    pub fn open(agent_folder: &Path, is_wanted: bool) -> Result<Self> {
        let path = agent_folder.join(KEY_FILE);
        let mut private_key = std::fs::read_to_string(&path).ok().as_deref().and_then(decode);
        // Nothing depends on a lost one: the other hosts learn of the new one from this host's status.
        if is_wanted && private_key.is_none() {
            let key: Key = *private_key.insert(crate::random::bytes()?);
            files::replace(&path, BASE64_STANDARD.encode(key).as_bytes(), 0o600, Survives::PowerLoss)?;
        }
        Ok(Self { private_key: private_key.filter(|_| is_wanted), process: Default::default() })
    }

    /// In base64.
    pub fn public_key(&self) -> Option<String> {
        Some(BASE64_STANDARD.encode(PublicKey::from(&StaticSecret::from(self.private_key?))))
    }

    /// Waits until our process has ended, if there is one. Safe to cancel.
    pub async fn ended(&self) {
        self.process.ended().await;
    }

    /// Has it lead to just these hosts. Safe to repeat, and no packet is lost to that.
    pub async fn ensure(
        &self,
        links: &Links,
        gateway: Ipv4Addr,
        mtu: u32,
        hosts: &BTreeMap<Ipv4Net, fleet::Peer>,
    ) -> Result<()> {
        let Some(private_key) = self.private_key.filter(|_| !hosts.is_empty()) else {
            self.process.let_go().await;
            return remove(links).await;
        };
        let peer = |(subnet, host): (&Ipv4Net, &fleet::Peer)| {
            Some(Peer { key: decode(host.key.as_ref()?)?, endpoint: host.address, address: subnet.network() })
        };
        let config = Config { private_key, peers: hosts.iter().filter_map(peer).collect() };
        if self.process.is_running().await || !make_kernel_link(links).await? {
            self.process.configure(&config).await.context("cannot run WireGuard")?;
        } else {
            kernel::configure(&config).await.context("cannot set up the kernel's WireGuard")?;
        }
        let ours = address_in(gateway);
        let _ = std::fs::write(format!("/proc/sys/net/ipv6/conf/{LINK}/disable_ipv6"), "1");
        links.handle.link().set(LinkUnspec::new_with_name(LINK).mtu(mtu).up().build()).execute().await?;
        let index = links.index_of(LINK).await?;
        links.handle.address().add(index, ours.into(), 32).replace().execute().await?;
        let socket = UdpSocket::bind((ours, 0))?;
        for peer in &config.peers {
            let to_peer =
                route().destination_prefix(peer.address, 32).pref_source(ours).scope(RouteScope::Link);
            links.add_route(to_peer.output_interface(index).build()).await?;
            // It starts a handshake, by which a host that still has keys from before our reboot gets new ones at once.
            let _ = socket.send_to(&[], (peer.address, PROBE_PORT));
        }
        Ok(())
    }
}

/// False if the kernel has no WireGuard.
async fn make_kernel_link(links: &Links) -> Result<bool> {
    match links.handle.link().add(LinkWireguard::new(LINK).build()).execute().await {
        Err(Error::NetlinkError(error)) if error.raw_code() == -libc::EOPNOTSUPP => Ok(false),
        Err(Error::NetlinkError(error)) if error.raw_code() == -libc::EEXIST => Ok(true),
        made => made.map(|()| true).context("cannot make a WireGuard link"),
    }
}

/// Safe to repeat.
pub async fn remove(links: &Links) -> Result<()> {
    process::stop().await?;
    links.remove_named(LINK).await
}
