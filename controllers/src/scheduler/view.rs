//! What the scheduler knows of Hosts, Machines and Placements. Each change says which Machines to look at again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_types::machine::Phase;
use hearth_types::placement::Load;
use hearth_types::{App, Host, Image, Machine, Placement, Snapshot, Volume, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

/// The name that a Machine and its Placement share.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
        }
    }

    /// Enough metadata to address a write to the object with this UID.
    pub fn with_uid(&self, uid: &str) -> ObjectMeta {
        ObjectMeta { name: Some(self.name.clone()), uid: Some(uid.into()), ..Default::default() }
    }
}

/// Only a Machine that needs a decision is kept whole.
pub enum MachineState {
    Waiting(Arc<Machine>),
    /// Its host has not reported on its latest spec.
    Changed(Arc<Machine>),
    Placed,
    Finished,
    Deleting(Box<ObjectMeta>),
}

pub struct Claim {
    pub uid: String,
    pub machine_uid: String,
    pub host: String,
    host_uid: String,
    pub generation: i64,
    pub load: Load,
    pub is_deleting: bool,
    pub volumes: Vec<String>,
    app: Option<String>,
}

#[derive(Default)]
pub struct View {
    pub hosts: BTreeMap<String, Host>,
    /// Each Machine's UID and state.
    pub machines: HashMap<Key, (String, MachineState)>,
    pub claims: HashMap<Key, Claim>,
    pub snapshots: HashMap<Key, Snapshot>,
    pub images: HashMap<Key, Image>,
    pub volumes: HashMap<Key, Volume>,
    /// The Apps that want a Machine with Volumes.
    apps: HashMap<Key, App>,
    /// By a Volume's UID: the Placement that holds it.
    holders: HashMap<String, Key>,
    /// What Volumes take of each Host.
    stored: HashMap<String, Load>,
    waiting: BTreeSet<Key>,
    loads: HashMap<String, Load>,
    /// How many replicas each App, by namespace and name, has on each Host.
    replicas: HashMap<(Key, String), u32>,
    /// Whether Hosts, Placements, Machines, Snapshots, Images, Volumes and Apps have each been listed.
    listed: [bool; 7],
}

/// The App of a Machine, or of its Placement.
fn app_of(meta: &ObjectMeta) -> Option<String> {
    meta.labels.as_ref()?.get(labels::APP).cloned()
}

/// Applies a change to a copy of a collection, and says whether that is now whole.
fn mirror<K: kube::Resource>(copy: &mut HashMap<Key, K>, change: Change<K>) -> bool {
    let is_reset = matches!(change, Change::Reset(_));
    match change {
        Change::Reset(all) => {
            *copy = all.into_iter().map(|object| (Key::of(object.meta()), object)).collect()
        }
        Change::Put(object) => drop(copy.insert(Key::of(object.meta()), object)),
        Change::Gone(object) => drop(copy.remove(&Key::of(object.meta()))),
    }
    is_reset
}

impl View {
    pub fn is_complete(&self) -> bool {
        self.listed == [true; 7]
    }

    pub fn has_host_of(&self, claim: &Claim) -> bool {
        self.hosts.get(&claim.host).is_some_and(|host| host.uid().unwrap_or_default() == claim.host_uid)
    }

    pub fn load(&self, host: &str) -> Load {
        self.claimed(host) + self.stored.get(host).copied().unwrap_or_default()
    }

    fn claimed(&self, host: &str) -> Load {
        self.loads.get(host).copied().unwrap_or_default()
    }

    /// The Machine that has a Volume, and whether it is about to give that up.
    pub fn holder(&self, volume: &Volume) -> Option<(&str, bool)> {
        let key = self.holders.get(volume.metadata.uid.as_ref()?)?;
        let claim = self.claims.get(key)?;
        let state =
            self.machines.get(key).filter(|(uid, _)| *uid == claim.machine_uid).map(|(_, state)| state);
        Some((
            &key.name,
            claim.is_deleting
                || matches!(state, None | Some(MachineState::Deleting(_) | MachineState::Finished)),
        ))
    }

    /// How many Machines of the same App are on `host`.
    pub fn siblings(&self, machine: &Machine, host: &str) -> u32 {
        let Some(name) = app_of(&machine.metadata) else { return 0 };
        let app = Key { name, namespace: machine.namespace().unwrap_or_default() };
        self.replicas.get(&(app, host.into())).copied().unwrap_or(0)
    }

    pub fn see_host(&mut self, change: Change<Host>) -> Vec<Key> {
        let is_known =
            |host: &Host| self.hosts.get(&host.name_any()).is_some_and(|known| known.uid() == host.uid());
        let has_come_or_gone = !matches!(&change, Change::Put(host) if is_known(host));
        let stranded = |view: &Self| {
            let stranded =
                view.claims.iter().filter(|(_, claim)| has_come_or_gone && !view.has_host_of(claim));
            stranded.map(|(key, _)| key.clone()).collect::<Vec<_>>()
        };
        let before = stranded(self);
        match change {
            Change::Reset(hosts) => {
                self.listed[0] = true;
                self.hosts = hosts.into_iter().map(|host| (host.name_any(), host)).collect();
            }
            Change::Put(host) => drop(self.hosts.insert(host.name_any(), host)),
            Change::Gone(host) => drop(self.hosts.remove(&host.name_any())),
        }
        [before, stranded(self), self.waiting_in_order()].concat()
    }

    pub fn see_snapshot(&mut self, change: Change<Snapshot>) -> Vec<Key> {
        self.listed[3] |= mirror(&mut self.snapshots, change);
        self.waiting_in_order()
    }

    pub fn see_image(&mut self, change: Change<Image>) -> Vec<Key> {
        self.listed[4] |= mirror(&mut self.images, change);
        self.waiting_in_order()
    }

    pub fn see_volume(&mut self, change: Change<Volume>) -> Vec<Key> {
        self.listed[5] |= mirror(&mut self.volumes, change);
        self.stored.clear();
        for (host, volume) in self.volumes.values().filter_map(|volume| Some((volume.host()?, volume))) {
            let load = self.stored.entry(host.into()).or_default();
            *load = *load + Load::of_volume(&volume.spec.size);
        }
        self.waiting_in_order()
    }

    pub fn see_app(&mut self, change: Change<App>) -> Vec<Key> {
        let had_any = !self.apps.is_empty();
        self.listed[6] |= mirror(&mut self.apps, change);
        self.apps.retain(|_, app| app.spec.replicas() > 0 && !app.spec.template.spec.volumes.is_empty());
        if had_any { self.waiting_in_order() } else { Vec::new() }
    }

    /// The App for which a Volume is kept, also between two of its Machines: the oldest that names it.
    pub fn keeper(&self, volume: &Volume) -> Option<String> {
        let names_it = |app: &&App| {
            app.namespace() == volume.namespace()
                && app.spec.template.spec.volumes.iter().any(|mount| mount.name == volume.name_any())
        };
        self.apps
            .values()
            .filter(names_it)
            .min_by_key(|app| (app.creation_timestamp(), app.name_any()))
            .map(App::name_any)
    }

    pub fn see_placement(&mut self, change: Change<Placement>) -> Vec<Key> {
        let (mut keys, has_made_room) = match change {
            Change::Reset(placements) => {
                self.listed[1] = true;
                let mut keys: Vec<Key> = std::mem::take(&mut self.claims).into_keys().collect();
                (self.loads, self.replicas, self.holders) = Default::default();
                for placement in &placements {
                    self.assume(placement);
                    keys.push(Key::of(&placement.metadata));
                }
                (keys, true)
            }
            Change::Put(placement) => {
                let key = Key::of(&placement.metadata);
                let is_lowered = self.claims.get(&key).is_some_and(|old| {
                    old.load != Load::of(&placement.spec.claim) || !old.volumes.is_empty()
                });
                self.assume(&placement);
                (vec![key], is_lowered)
            }
            Change::Gone(placement) => {
                let key = Key::of(&placement.metadata);
                if self.claims.get(&key).map(|claim| &claim.uid) == placement.metadata.uid.as_ref() {
                    self.set_claim(&key, None);
                }
                (vec![key], true)
            }
        };
        if has_made_room {
            keys.extend(self.waiting_in_order());
        }
        keys
    }

    /// Counts a Placement that is known to exist.
    pub fn assume(&mut self, placement: &Placement) {
        let claim = Claim {
            uid: placement.uid().unwrap_or_default(),
            machine_uid: placement.spec.machine_uid.clone(),
            host: placement.spec.host.clone(),
            host_uid: placement.spec.host_uid.clone(),
            generation: placement.spec.machine_generation,
            load: Load::of(&placement.spec.claim),
            is_deleting: placement.metadata.deletion_timestamp.is_some(),
            app: app_of(&placement.metadata),
            volumes: placement.spec.volumes.clone(),
        };
        self.set_claim(&Key::of(&placement.metadata), Some(claim));
    }

    fn set_claim(&mut self, key: &Key, claim: Option<Claim>) {
        let app_on_host = |claim: &Claim| {
            let name = claim.app.clone().filter(|_| !claim.is_deleting)?;
            Some((Key { namespace: key.namespace.clone(), name }, claim.host.clone()))
        };
        if let Some(old) = self.claims.remove(key) {
            self.loads.insert(old.host.clone(), self.claimed(&old.host) - old.load);
            for volume in &old.volumes {
                if self.holders.get(volume) == Some(key) {
                    self.holders.remove(volume);
                }
            }
            if let Some(entry) = app_on_host(&old)
                && let Some(count @ 2..) = self.replicas.remove(&entry)
            {
                self.replicas.insert(entry, count - 1);
            }
        }
        if let Some(new) = claim {
            self.loads.insert(new.host.clone(), self.claimed(&new.host) + new.load);
            self.holders.extend(new.volumes.iter().map(|volume| (volume.clone(), key.clone())));
            if let Some(entry) = app_on_host(&new) {
                *self.replicas.entry(entry).or_default() += 1;
            }
            self.claims.insert(key.clone(), new);
        }
    }

    pub fn see_machine(&mut self, change: Change<Machine>) -> Vec<Key> {
        match change {
            Change::Reset(machines) => {
                self.listed[2] = true;
                self.machines.clear();
                self.waiting.clear();
                let others: Vec<Key> =
                    machines.into_iter().map(|machine| self.set_machine(machine)).collect();
                self.waiting_in_order().into_iter().chain(others).chain(self.claims.keys().cloned()).collect()
            }
            Change::Put(machine) => vec![self.set_machine(machine)],
            Change::Gone(machine) => {
                let key = Key::of(&machine.metadata);
                self.machines.remove(&key);
                self.waiting.remove(&key);
                vec![key]
            }
        }
    }

    fn set_machine(&mut self, machine: Machine) -> Key {
        let (key, uid) = (Key::of(&machine.metadata), machine.uid().unwrap_or_default());
        self.waiting.remove(&key);
        let state = if machine.metadata.deletion_timestamp.is_some() {
            MachineState::Deleting(Box::new(machine.metadata))
        } else if machine.phase() == Phase::Pending
            && machine.status.as_ref().is_none_or(|status| status.host.is_none())
        {
            self.waiting.insert(key.clone());
            MachineState::Waiting(Arc::new(machine))
        } else if !machine.is_observed() {
            MachineState::Changed(Arc::new(machine))
        } else if machine.phase().is_finished() {
            MachineState::Finished
        } else {
            MachineState::Placed
        };
        self.machines.insert(key.clone(), (uid, state));
        key
    }

    /// The Machines that have no Placement, longest waiting first.
    fn waiting_in_order(&self) -> Vec<Key> {
        let mut keys: Vec<Key> =
            self.waiting.iter().filter(|key| !self.claims.contains_key(key)).cloned().collect();
        keys.sort_by_cached_key(|key| match self.machines.get(key) {
            Some((_, MachineState::Waiting(machine))) => machine.creation_timestamp(),
            _ => None,
        });
        keys
    }
}
