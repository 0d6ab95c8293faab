//! What is taken of each Host, and which has the best room for a Machine.

use std::collections::{BTreeMap, HashMap};

use hearth_types::placement::Load;
use hearth_types::{Host, Volume};

use crate::framework::Key;

#[derive(Default)]
pub struct Rooms {
    hosts: BTreeMap<String, Room>,
    /// How many replicas each App has on each Host.
    replicas: HashMap<Key, HashMap<String, u32>>,
}

/// Placements and Volumes can outlast their Host.
#[derive(Default, PartialEq)]
struct Room {
    capacity: Load,
    is_open: bool,
    claimed: Load,
    stored: Load,
}

impl Room {
    fn free(&self) -> Load {
        self.capacity - self.claimed - self.stored
    }
}

impl Rooms {
    pub fn free(&self, host: &str) -> Load {
        self.hosts.get(host).map(Room::free).unwrap_or_default()
    }

    /// In the order of the Hosts' names. A Host with no capacity may be left out.
    pub fn all_free(&self) -> impl Iterator<Item = (&String, Load)> {
        self.hosts.iter().map(|(name, room)| (name, room.free()))
    }

    pub fn has_claims(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(|room| room.claimed != Load::default())
    }

    /// Of the open Hosts that have room and that `suit`: the one with the fewest replicas of `app` and, among those, the least left over.
    pub fn best(&self, wanted: Load, app: Option<&Key>, suits: impl Fn(&str) -> bool) -> Option<&str> {
        let replicas = app.and_then(|app| self.replicas.get(app));
        let mut best = None;
        for (name, room) in self.hosts.iter().filter(|(_, room)| room.is_open && wanted.fits_in(room.free()))
        {
            let share = |left: u64, all: u64| left as f64 / all.max(1) as f64;
            let left = room.free() - wanted;
            let rank = (
                replicas.and_then(|hosts| hosts.get(name)).copied().unwrap_or(0),
                share(left.cpu, room.capacity.cpu) + share(left.memory, room.capacity.memory),
            );
            if best.is_none_or(|(best, _)| rank < best) && suits(name) {
                best = Some((rank, name.as_str()));
            }
        }
        best.map(|(_, name)| name)
    }

    /// `None` if it has gone.
    pub fn set_host(&mut self, name: &str, host: Option<&Host>) {
        self.change(name, |room| {
            room.capacity = host.map(Host::capacity).unwrap_or_default();
            room.is_open = host
                .is_some_and(|host| host.is_ready() && !host.spec.unschedulable && !host.has_disk_pressure());
        });
    }

    pub fn set_volumes<'a>(&mut self, volumes: impl Iterator<Item = &'a Volume>) {
        for room in self.hosts.values_mut() {
            room.stored = Load::default();
        }
        for (host, volume) in volumes.filter_map(|volume| Some((volume.host()?, volume))) {
            self.change(host, |room| room.stored = room.stored + volume.load());
        }
        self.hosts.retain(|_, room| *room != Room::default());
    }

    pub fn add(&mut self, host: &str, load: Load, app: Option<Key>) {
        self.change(host, |room| room.claimed = room.claimed + load);
        if let Some(app) = app {
            *self.replicas.entry(app).or_default().entry(host.into()).or_default() += 1;
        }
    }

    pub fn remove(&mut self, host: &str, load: Load, app: Option<Key>) {
        self.change(host, |room| room.claimed = room.claimed - load);
        let Some((app, mut hosts)) = app.and_then(|app| self.replicas.remove_entry(&app)) else { return };
        if let Some((host, count @ 2..)) = hosts.remove_entry(host) {
            hosts.insert(host, count - 1);
        }
        if !hosts.is_empty() {
            self.replicas.insert(app, hosts);
        }
    }

    fn change(&mut self, host: &str, change: impl FnOnce(&mut Room)) {
        let room = self.hosts.entry(host.into()).or_default();
        change(room);
        if *room == Room::default() {
            self.hosts.remove(host);
        }
    }
}
