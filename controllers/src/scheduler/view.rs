//! What the scheduler knows of Hosts, Machines and Placements. Each change says which Machines to look at again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_types::kubernetes::Pod;
use hearth_types::machine::Phase;
use hearth_types::placement::Load;
use hearth_types::{App, Host, Image, Machine, Placement, Reason, Snapshot, Volume, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::census::Census;
use super::rooms::Rooms;
use crate::framework::Key;

/// Only a Machine that needs a decision is kept whole.
pub enum MachineState {
    Waiting(Arc<Machine>),
    /// Its host has not reported on its latest spec.
    Changed(Arc<Machine>),
    /// Its host has not got it to run yet, for a fault of its own.
    Unstarted(Arc<Machine>),
    Placed,
    Finished,
    Deleting(Box<ObjectMeta>),
}

pub struct Claim {
    /// Empty while its Placement is only proposed.
    pub uid: String,
    pub machine_uid: String,
    pub host: String,
    host_uid: String,
    pub generation: i64,
    pub load: Load,
    pub is_deleting: bool,
    pub is_recalled: bool,
    pub is_of_pod: bool,
    pub volumes: Vec<String>,
    /// Those of them that others may have too.
    pub shared_volumes: Vec<String>,
    /// The App of which it counts as a replica.
    app: Option<Key>,
}

#[derive(Default)]
pub struct View {
    pub hosts: BTreeMap<String, Arc<Host>>,
    /// Each Machine's UID and state.
    pub machines: HashMap<Key, (String, MachineState)>,
    pub claims: HashMap<Key, Claim>,
    pub snapshots: HashMap<Key, Arc<Snapshot>>,
    pub images: HashMap<Key, Arc<Image>>,
    pub volumes: HashMap<Key, Arc<Volume>>,
    /// The Apps that want a Machine with Volumes.
    apps: HashMap<Key, Arc<App>>,
    /// By a Volume's UID: the Placement that holds it.
    holders: HashMap<String, Key>,
    waiting: BTreeSet<Key>,
    unstarted: BTreeSet<Key>,
    /// The Pods that have been told why they have no host.
    stuck_pods: BTreeSet<Key>,
    /// Those of them that the placing of another Pod may let in.
    dependent_pods: BTreeSet<Key>,
    /// The Pods that keep others away.
    pub exclusive_pods: BTreeSet<Key>,
    pub rooms: Rooms,
    pub census: Census,
}

/// The App of a Machine, or of its Placement.
pub fn app_of(meta: &ObjectMeta) -> Option<Key> {
    Key::in_label(meta, labels::APP)
}

/// Applies a change to a copy of a collection.
fn mirror<K: kube::Resource>(copy: &mut HashMap<Key, Arc<K>>, change: Change<Arc<K>>) {
    match change {
        Change::Reset(all) => {
            *copy = all.into_iter().map(|object| (Key::of(object.meta()), object)).collect()
        }
        Change::Put(object) => drop(copy.insert(Key::of(object.meta()), object)),
        Change::Gone(object) => drop(copy.remove(&Key::of(object.meta()))),
    }
}

impl View {
    /// Each Host, with what is free of it.
    pub fn hosts_with_room(&self) -> impl Iterator<Item = (&Host, Load)> {
        // Both are in order, which saves looking each one up.
        let mut rooms = self.rooms.all_free().peekable();
        self.hosts.iter().map(move |(name, host)| {
            let own = std::iter::from_fn(|| rooms.next_if(|(other, _)| *other <= name))
                .find(|(other, _)| *other == name);
            (host.as_ref(), own.map(|(_, free)| free).unwrap_or_default())
        })
    }

    pub fn has_host_of(&self, claim: &Claim) -> bool {
        self.hosts
            .get(&claim.host)
            .is_some_and(|host| host.metadata.uid.as_deref().unwrap_or_default() == claim.host_uid)
    }

    pub fn is_unplaced(&self, key: &Key) -> bool {
        (self.waiting.contains(key) || self.stuck_pods.contains(key)) && !self.claims.contains_key(key)
    }

    /// The Machine, or the Pod in a microVM, that has a Volume, and whether it is about to give that up.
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

    pub fn see_host(&mut self, change: Change<Arc<Host>>) -> Vec<Key> {
        let is_known =
            |host: &Host| self.hosts.get(&host.name_any()).is_some_and(|known| known.uid() == host.uid());
        let may_strand = match &change {
            Change::Reset(_) => true,
            Change::Put(host) if is_known(host) => false,
            Change::Put(host) | Change::Gone(host) => self.rooms.has_claims(&host.name_any()),
        };
        let stranded = |view: &Self| {
            let claims = may_strand.then_some(&view.claims).into_iter().flatten();
            Vec::from_iter(claims.filter(|(_, claim)| !view.has_host_of(claim)).map(|(key, _)| key.clone()))
        };
        let before = stranded(self);
        match change {
            Change::Reset(hosts) => {
                for name in std::mem::take(&mut self.hosts).keys() {
                    self.rooms.set_host(name, None);
                }
                for host in hosts {
                    self.set_host(host);
                }
            }
            Change::Put(host) => self.set_host(host),
            Change::Gone(host) => {
                self.rooms.set_host(&host.name_any(), None);
                self.hosts.remove(&host.name_any());
            }
        }
        [before, stranded(self), self.waiting_in_order()].concat()
    }

    fn set_host(&mut self, host: Arc<Host>) {
        self.rooms.set_host(&host.name_any(), Some(&host));
        self.hosts.insert(host.name_any(), host);
    }

    pub fn see_snapshot(&mut self, change: Change<Arc<Snapshot>>) -> Vec<Key> {
        mirror(&mut self.snapshots, change);
        self.waiting_in_order()
    }

    pub fn see_image(&mut self, change: Change<Arc<Image>>) -> Vec<Key> {
        mirror(&mut self.images, change);
        self.waiting_in_order()
    }

    pub fn see_volume(&mut self, change: Change<Arc<Volume>>) -> Vec<Key> {
        mirror(&mut self.volumes, change);
        self.rooms.set_volumes(self.volumes.values().map(Arc::as_ref));
        self.waiting_in_order()
    }

    pub fn see_app(&mut self, change: Change<Arc<App>>) -> Vec<Key> {
        let had_any = !self.apps.is_empty();
        mirror(&mut self.apps, change);
        self.apps.retain(|_, app| app.spec.replicas() > 0 && !app.spec.template.spec.volumes.is_empty());
        if had_any { self.waiting_in_order() } else { Vec::new() }
    }

    /// The App for which a Volume is kept, also between two of its Machines: the oldest that names it.
    /// One that admits others keeps it only from those who would not.
    pub fn keeper(&self, volume: &Volume, would_share: bool) -> Option<String> {
        let names_it =
            |app: &&App| {
                app.namespace() == volume.namespace()
                    && app.spec.template.spec.volumes.iter().any(|mount| {
                        mount.name == volume.name_any() && !(would_share && mount.admits_others())
                    })
            };
        self.apps
            .values()
            .map(Arc::as_ref)
            .filter(names_it)
            .min_by_key(|app| (app.creation_timestamp(), app.name_any()))
            .map(App::name_any)
    }

    pub fn see_placement(&mut self, change: Change<Arc<Placement>>) -> Vec<Key> {
        let (mut keys, has_made_room) = match change {
            Change::Reset(placements) => {
                let mut keys: Vec<Key> = self.claims.keys().cloned().collect();
                for key in keys.iter() {
                    self.set_claim(key, None);
                }
                for placement in &placements {
                    self.assume(placement);
                    keys.push(Key::of(&placement.metadata));
                }
                (keys, true)
            }
            Change::Put(placement) => {
                let key = Key::of(&placement.metadata);
                let is_lowered = self.claims.get(&key).is_some_and(|old| {
                    old.load != Load::of(&placement.spec.claim)
                        || old.host != placement.spec.host
                        || !old.volumes.is_empty()
                });
                self.assume(&placement);
                let near = self.dependent_pods.iter().filter(|_| placement.spec.pod).cloned();
                (near.chain([key]).collect(), is_lowered)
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

    /// Forgets a proposal, unless the watch has replaced it with a Placement. Says whether there was one.
    pub fn withdraw_proposal(&mut self, key: &Key) -> bool {
        let is_proposed = self.claims.get(key).is_some_and(|claim| claim.uid.is_empty());
        if is_proposed {
            self.set_claim(key, None);
        }
        is_proposed
    }

    /// Counts a Placement that exists, or is proposed.
    pub fn assume(&mut self, placement: &Placement) {
        let claim = Claim {
            uid: placement.uid().unwrap_or_default(),
            machine_uid: placement.spec.machine_uid.clone(),
            host: placement.spec.host.clone(),
            host_uid: placement.spec.host_uid.clone(),
            generation: placement.spec.machine_generation,
            load: Load::of(&placement.spec.claim),
            is_deleting: placement.metadata.deletion_timestamp.is_some(),
            is_recalled: placement.annotations().contains_key(labels::RECALLED),
            is_of_pod: placement.spec.pod,
            shared_volumes: placement.spec.shared_volumes().cloned().collect(),
            app: app_of(&placement.metadata).filter(|_| placement.metadata.deletion_timestamp.is_none()),
            volumes: placement.spec.volumes.clone(),
        };
        self.set_claim(&Key::of(&placement.metadata), Some(claim));
    }

    fn set_claim(&mut self, key: &Key, claim: Option<Claim>) {
        let of_pod = claim.as_ref().filter(|claim| claim.is_of_pod);
        self.census.set_host(key, of_pod.map(|claim| claim.host.as_str()));
        if let Some(old) = self.claims.remove(key) {
            self.rooms.remove(&old.host, old.load, old.app);
            for volume in &old.volumes {
                if self.holders.get(volume) == Some(key) {
                    self.holders.remove(volume);
                }
            }
        }
        if let Some(new) = claim {
            self.rooms.add(&new.host, new.load, new.app.clone());
            let own = new.volumes.iter().filter(|volume| !new.shared_volumes.contains(volume));
            self.holders.extend(own.map(|volume| (volume.clone(), key.clone())));
            self.claims.insert(key.clone(), new);
        }
    }

    pub fn see_pod(&mut self, change: &Change<Arc<Pod>>) -> Vec<Key> {
        match change {
            Change::Reset(pods) => {
                self.stuck_pods.clear();
                self.dependent_pods.clear();
                self.exclusive_pods.clear();
                self.census.forget_pods();
                let mut keys = Vec::from_iter(pods.iter().map(|pod| self.set_pod(pod, true)));
                keys.extend(
                    self.claims.iter().filter(|(_, claim)| claim.is_of_pod).map(|(key, _)| key.clone()),
                );
                keys
            }
            Change::Put(pod) => vec![self.set_pod(pod, true)],
            Change::Gone(pod) => vec![self.set_pod(pod, false)],
        }
    }

    fn set_pod(&mut self, pod: &Pod, exists: bool) -> Key {
        let key = Key::of(&pod.metadata);
        self.stuck_pods.remove(&key);
        self.dependent_pods.remove(&key);
        self.exclusive_pods.remove(&key);
        self.census.set_pod(&key, exists.then_some(pod));
        let affinity = pod.spec.affinity.as_deref();
        if exists && pod.waits_for_host() && !pod.status.conditions.is_empty() {
            self.stuck_pods.insert(key.clone());
            if affinity.is_some_and(|affinity| !affinity.pod_affinity.required.is_empty())
                || !pod.spec.topology_spread_constraints.is_empty()
            {
                self.dependent_pods.insert(key.clone());
            }
        }
        if exists && affinity.is_some_and(|affinity| !affinity.pod_anti_affinity.required.is_empty()) {
            self.exclusive_pods.insert(key.clone());
        }
        key
    }

    pub fn stuck_pods(&self) -> Vec<Key> {
        self.stuck_pods.iter().cloned().collect()
    }

    pub fn see_machine(&mut self, change: Change<Arc<Machine>>) -> Vec<Key> {
        match change {
            Change::Reset(machines) => {
                self.machines.clear();
                self.waiting.clear();
                self.unstarted.clear();
                let others: Vec<Key> =
                    machines.into_iter().map(|machine| self.set_machine(machine)).collect();
                self.waiting_in_order().into_iter().chain(others).chain(self.claims.keys().cloned()).collect()
            }
            Change::Put(machine) => vec![self.set_machine(machine)],
            Change::Gone(machine) => {
                let key = Key::of(&machine.metadata);
                self.machines.remove(&key);
                self.waiting.remove(&key);
                self.unstarted.remove(&key);
                vec![key]
            }
        }
    }

    fn set_machine(&mut self, machine: Arc<Machine>) -> Key {
        let key = Key::of(&machine.metadata);
        let uid = machine.uid().unwrap_or_default();
        self.waiting.remove(&key);
        self.unstarted.remove(&key);
        let state = if machine.metadata.deletion_timestamp.is_some() {
            MachineState::Deleting(Box::new(machine.metadata.clone()))
        } else if machine.waits_for_host() {
            self.waiting.insert(key.clone());
            MachineState::Waiting(machine)
        } else if !machine.is_observed() {
            MachineState::Changed(machine)
        } else if machine.phase().is_finished() {
            MachineState::Finished
        } else if machine
            .status
            .as_ref()
            .is_some_and(|status| (status.phase, status.restarts) == (Phase::Starting, 0))
            && machine.has_reason(Reason::StartFailed)
        {
            self.unstarted.insert(key.clone());
            MachineState::Unstarted(machine)
        } else {
            MachineState::Placed
        };
        self.machines.insert(key.clone(), (uid, state));
        key
    }

    /// The Machines that have no Placement, longest waiting first, then those that want another host, and the Pods that fit nowhere.
    fn waiting_in_order(&self) -> Vec<Key> {
        let mut keys: Vec<Key> =
            self.waiting.iter().filter(|key| !self.claims.contains_key(key)).cloned().collect();
        keys.sort_by_cached_key(|key| match self.machines.get(key) {
            Some((_, MachineState::Waiting(machine))) => machine.creation_timestamp(),
            _ => None,
        });
        keys.extend(self.unstarted.iter().chain(&self.stuck_pods).cloned());
        keys
    }
}
