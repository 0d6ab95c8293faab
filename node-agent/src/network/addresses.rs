//! Hands out the addresses of this host's subnet.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use hearth_types::host::SUBNET_PREFIX;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// Far from the link groups that an administrator would pick.
const FIRST_ZONE: u32 = 0x4854_0000;

/// A machine's place in the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub address: Ipv4Addr,
    /// The number that stands for its namespace in this host's kernel.
    pub zone: u32,
    /// The one that stands for it between hosts.
    pub tag: u16,
}

impl Slot {
    /// The address that the host has on the machine's link: the first of the subnet.
    pub fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(Ipv4Net::new_assert(self.address, SUBNET_PREFIX).network().to_bits() + 1)
    }
}

#[derive(Default)]
pub struct Addresses {
    pub subnet: Option<Ipv4Net>,
    /// In use by machines whose records do not say so.
    pub withheld: HashSet<Ipv4Addr>,
    taken: HashMap<Ipv4Addr, Slot>,
    zones: HashMap<(String, u16), u32>,
    last: Option<Ipv4Addr>,
}

impl Addresses {
    pub fn new<'a>(slots: impl Iterator<Item = (&'a str, Slot)>) -> Self {
        let mut addresses = Self::default();
        for (namespace, slot) in slots {
            addresses.taken.insert(slot.address, slot);
            addresses.zones.insert((namespace.into(), slot.tag), slot.zone);
            addresses.last = addresses.last.max(Some(slot.address));
        }
        addresses
    }

    /// Goes round the subnet, so that an address is used again as late as possible.
    pub fn reserve(&mut self, namespace: &str, tag: u16) -> Option<Slot> {
        let is_free =
            |address: &Ipv4Addr| !self.taken.contains_key(address) && !self.withheld.contains(address);
        let free = self.subnet?.hosts().skip(1).filter(is_free);
        let address =
            free.clone().find(|address| Some(*address) > self.last).or_else(|| free.clone().next())?;
        let new_zone = self.zones.values().max().map_or(FIRST_ZONE, |highest| highest + 1);
        let slot =
            Slot { address, zone: *self.zones.entry((namespace.into(), tag)).or_insert(new_zone), tag };
        self.taken.insert(address, slot);
        self.last = Some(address);
        Some(slot)
    }

    pub fn free(&mut self, slot: Slot) {
        self.taken.remove(&slot.address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_is_used_once_before_any_is_used_again() {
        let mut addresses = Addresses { subnet: "10.214.8.0/21".parse().ok(), ..Default::default() };
        let first = addresses.reserve("a", 0).unwrap();
        assert_eq!(
            [first.gateway(), first.address].map(|address| address.to_string()),
            ["10.214.8.1", "10.214.8.2"]
        );
        addresses.free(first);
        let rest: Vec<Slot> = std::iter::from_fn(|| addresses.reserve("a", 0)).collect();
        assert_eq!((rest.len(), rest.last()), (2045, Some(&first)));
    }

    #[test]
    fn a_restart_keeps_addresses_taken_and_namespaces_apart() {
        let held = Slot { address: Ipv4Addr::new(10, 214, 0, 2), zone: FIRST_ZONE, tag: 0 };
        let mut addresses = Addresses::new([("a", held)].into_iter());
        addresses.subnet = "10.214.0.0/21".parse().ok();
        let other = addresses.reserve("b", 0).unwrap();
        let same = addresses.reserve("a", 0).unwrap();
        assert!(other.zone != held.zone && same.zone == held.zone);
        assert!(other.address != held.address && same.address != held.address);
    }
}
