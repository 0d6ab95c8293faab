//! From a host name to an exposed port of a Machine.

use std::collections::HashMap;
use std::sync::Arc;

use hearth_types::Site;

use super::table::MachineEntry;
use super::token::Gate;

/// A Machine that exposes ports.
pub struct Exposed {
    pub entry: MachineEntry,
    pub gate: Arc<Gate>,
}

#[derive(Clone)]
pub struct Port {
    pub number: u16,
    pub machine: Arc<Exposed>,
}

impl Exposed {
    pub fn has_any_port(&self) -> bool {
        self.entry.exposure.as_ref().is_some_and(|exposure| exposure.any_port)
    }

    pub fn speaks_e2b(&self) -> bool {
        self.entry.exposure.as_ref().is_some_and(|exposure| exposure.e2b)
    }

    pub fn port(self: &Arc<Self>, number: u16) -> Option<Port> {
        let is_listed = self.entry.ports.iter().any(|(listed, _)| *listed == number);
        let is_daemon = self.speaks_e2b() && number == hearth_e2b::DAEMON_PORT;
        (is_listed || is_daemon || self.has_any_port()).then(|| Port { number, machine: self.clone() })
    }
}

#[derive(Default)]
pub struct Ports {
    /// The ports that are listed, by their host names.
    listed: HashMap<String, Port>,
    by_flat_id: HashMap<String, Arc<Exposed>>,
    by_suffix: HashMap<String, Arc<Exposed>>,
}

impl Ports {
    pub fn add(&mut self, entry: &MachineEntry, gate: Arc<Gate>) {
        let machine = Arc::new(Exposed { entry: entry.clone(), gate });
        for (number, host) in &entry.ports {
            self.listed.insert(host.clone(), Port { number: *number, machine: machine.clone() });
        }
        if entry.exposure.is_some() {
            self.by_flat_id.insert(entry.flat_id.clone(), machine.clone());
            self.by_suffix.insert(entry.suffix.clone(), machine);
        }
    }

    pub fn remove(&mut self, entry: &MachineEntry) {
        for (_, host) in &entry.ports {
            self.listed.remove(host);
        }
        self.by_flat_id.remove(&entry.flat_id);
        self.by_suffix.remove(&entry.suffix);
    }

    pub fn at(&self, host: &str, site: &Site) -> Option<Port> {
        if let Some(port) = self.listed.get(host) {
            return Some(port.clone());
        }
        if let Some((number, id)) = site.split_flat(host) {
            return self.machine(id)?.port(number);
        }
        let (number, suffix) = host.split_once("--")?;
        self.by_suffix.get(suffix)?.port(number.parse().ok()?)
    }

    pub fn machine(&self, flat_id: &str) -> Option<&Arc<Exposed>> {
        self.by_flat_id.get(flat_id)
    }

    pub fn machines(&self) -> impl Iterator<Item = &Arc<Exposed>> {
        self.by_flat_id.values()
    }
}
