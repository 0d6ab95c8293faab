//! This host's share of the cluster's network.
//!
//! Each machine has a link of its own to the host, which routes. There is no bridge, so every packet passes
//! the firewall, and the link that it came in on says whose it is.

mod addresses;
pub mod api_relay;
pub mod balancer;
mod commands;
mod firewall;
mod forwarding;
mod gateways;
mod links;
mod lists;
mod namespace;
mod overlay;
mod passage;
mod peers;
pub mod policy;
pub mod ports;
pub mod reach;
pub mod refusals;
mod services;
mod surroundings;
pub mod tap;
mod tunnel;
mod zones;

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Context, Result, bail};
use hearth_types::kubernetes::Service;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::addresses::Addresses;
pub use self::addresses::Slot;
use self::firewall::Firewall;
pub use self::gateways::follow_gateways;
pub use self::links::{Links, name as link_name};
pub use self::namespace::Namespace;
pub use self::passage::blocking_tables;
pub use self::peers::follow_peers;
pub use self::policy::Policy;
pub use self::services::follow_services;
use self::surroundings::Surroundings;
use self::tunnel::Tunnel;
pub use self::tunnel::{TUNNEL_COMMAND, run_tunnel};
use crate::Config;
use crate::rootless::is_rootless;
use crate::uid::Uid;

const DEPARTURE_CHECKS: usize = 40;
const DEPARTURE_PAUSE: std::time::Duration = std::time::Duration::from_millis(50);

/// A machine that an earlier agent has given an address.
pub struct Placed {
    pub namespace: String,
    pub slot: Slot,
    pub policy: Policy,
}

pub struct Network {
    pub links: Links,
    pub namespaces: namespace::Spare,
    /// Marks our links as this agent's.
    owner: String,
    addresses: Mutex<Addresses>,
    /// The address that this host has on its machines' links.
    pub own_address: watch::Sender<Option<Ipv4Addr>>,
    firewall: Firewall,
    tunnel: Tunnel,
    /// `None` until they have been listed.
    services: Mutex<Option<balancer::Objects<Service>>>,
    _lock: UnixDatagram,
}

impl Network {
    pub async fn open(config: &Config, placed: Vec<Placed>) -> Result<Self> {
        let agent_folder = &config.folder;
        let ranges = &config.cluster_ranges;
        let lock =
            lock()?.context("another Hearth is running machines on this host; stop it with `hearth down`")?;
        let links = Links::open()?;
        let owner = links::owner_mark(agent_folder.parent().unwrap_or(agent_folder));
        if let Some(other) =
            links.owners().await?.into_iter().find(|other| *other != owner && !other.is_empty())
        {
            bail!(
                "machines of another data folder are still running; stop them with `hearth down --data-dir {other}`"
            );
        }
        let mut addresses =
            Addresses::new(placed.iter().map(|machine| (machine.namespace.as_str(), machine.slot)));
        addresses.withheld = links.routed_addresses().await?;
        for machine in &placed {
            addresses.withheld.remove(&machine.slot.address);
        }
        // Through pasta, the host's own addresses look like the outside.
        let host = if is_rootless() {
            config.outside.spawn(async { Links::open()?.addresses().await }).await??
        } else {
            Vec::new()
        };
        let mut surroundings = Surroundings::load(agent_folder);
        // What an earlier agent has left in the kernel must go on working while we start.
        for peer in overlay::CLEAR.routes(&links).await?.into_values() {
            surroundings.peers.insert(peer);
            surroundings.clear_peers.insert(peer);
        }
        surroundings.cluster = ranges.clone();
        surroundings.save(agent_folder);
        let admitted = placed.into_iter().map(|machine| (machine.slot, machine.policy)).collect();
        let firewall =
            Firewall::open(agent_folder.clone(), ranges.clone(), host, surroundings, admitted).await?;
        links.ensure_sinks(ranges).await?;
        // Last, so that nothing is forwarded before the rules are in place.
        firewall.ensure_forwarding().await?;
        Ok(Self {
            links,
            namespaces: Default::default(),
            owner,
            addresses: Mutex::new(addresses),
            own_address: config.own_address.clone(),
            firewall,
            tunnel: Tunnel::open(agent_folder, !config.trusts_network)?,
            services: Mutex::default(),
            _lock: lock,
        })
    }

    /// This host's public WireGuard key, unless it trusts its network.
    pub fn tunnel_key(&self) -> Option<String> {
        self.tunnel.public_key()
    }

    pub fn services_in(&self, namespace: &str) -> Vec<Service> {
        let services = self.services.lock();
        let from_first = services.iter().flat_map(|all| all.range((namespace.to_owned(), String::new())..));
        from_first.take_while(|(key, _)| key.0 == namespace).map(|(_, service)| service.clone()).collect()
    }

    pub fn set_subnet(&self, subnet: Option<Ipv4Net>) {
        self.addresses.lock().subnet = subnet;
        let address = subnet.and_then(|subnet| subnet.hosts().next());
        self.own_address.send_if_modified(|known| std::mem::replace(known, address) != address);
    }

    pub fn reserve(&self, namespace: &str, tag: u16) -> Result<Slot> {
        self.addresses.lock().reserve(namespace, tag).context("this host has no free address")
    }

    /// Joins a machine's network namespace to the host, and lets its neighbours reach it.
    pub async fn connect(&self, uid: &Uid, slot: Slot, policy: &Policy, namespace: &Namespace) -> Result<()> {
        self.admit(slot, policy).await?;
        self.links.create(uid, slot, namespace, &self.owner).await
    }

    /// The same for a microVM, whose VMM has opened `tap` in its namespace.
    pub async fn connect_tap(
        &self,
        uid: &Uid,
        slot: Slot,
        policy: &Policy,
        namespace: &Namespace,
    ) -> Result<()> {
        self.admit(slot, policy).await?;
        self.links.adopt(uid, slot, namespace, &self.owner).await
    }

    /// Puts a machine's rules in force, for its open connections too. Safe to repeat.
    pub async fn admit(&self, slot: Slot, policy: &Policy) -> Result<()> {
        self.firewall.admit(slot, policy).await
    }

    /// Undoes the firewall's part of [`Network::connect`]. Safe to repeat.
    pub async fn expel(&self, slot: Slot) -> Result<()> {
        self.firewall.expel(slot).await
    }

    pub fn free(&self, slot: Slot) {
        self.addresses.lock().free(slot);
    }

    /// Puts the rules back whenever another program removes them, without end.
    pub async fn repair(&self) -> Result<()> {
        self.firewall.repair().await
    }
}

/// Removes the rules and routes, unless another agent or its machines still need them.
pub async fn dismantle(links: &Links, agent_folder: &Path) -> Result<()> {
    // An agent that has just been stopped lets go of its data folder a moment before it lets go of this.
    let mut held = lock()?;
    for _ in 0..DEPARTURE_CHECKS {
        if held.is_none() {
            tokio::time::sleep(DEPARTURE_PAUSE).await;
            held = lock()?;
        }
    }
    if held.is_some() && links.owners().await?.is_empty() {
        links.remove_named(overlay::CLEAR.link).await?;
        links.remove_named(overlay::ENCRYPTED.link).await?;
        tunnel::remove(links).await?;
        // Before the rules go that keep others' packets out.
        forwarding::restore(Surroundings::load(agent_folder).routers.as_ref());
        links.remove_sinks().await?;
        firewall::remove(agent_folder).await?;
    }
    Ok(())
}

/// An abstract socket belongs to one network namespace and goes with its process, which is just what the
/// right to that namespace's rules should do.
fn lock() -> io::Result<Option<UnixDatagram>> {
    match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("hearth/node-agent")?) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(None),
        bound => bound.map(Some),
    }
}
