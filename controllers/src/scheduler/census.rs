//! How many Pods of each sort are on each Host, so that placing one more need not look at them all.

use std::collections::HashMap;
use std::hash::Hash;

use hearth_types::kubernetes::{Labels, Pod, controller_of};
use kube::ResourceExt;

use crate::framework::Key;

/// By the name of the Host.
pub type Counts = HashMap<String, usize>;

/// Pods that no selector can tell apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sort {
    pub namespace: String,
    pub labels: Labels,
    pub is_deleting: bool,
}

/// A Pod counts while it has not finished, and has a Placement or is about to.
#[derive(Default)]
pub struct Census {
    /// Each Pod's sort and controller.
    pods: HashMap<Key, (Sort, Option<Key>)>,
    hosts: HashMap<Key, String>,
    by_sort: HashMap<Sort, Counts>,
    by_controller: HashMap<Key, Counts>,
}

impl Sort {
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            labels: pod.labels().clone(),
            is_deleting: pod.is_deleting(),
        }
    }
}

/// Its namespace and its UID.
fn controller(pod: &Pod) -> Option<Key> {
    Some(Key::new(pod.metadata.namespace.as_deref()?, &controller_of(&pod.metadata)?.uid))
}

impl Census {
    pub fn sorts(&self) -> impl Iterator<Item = (&Sort, &Counts)> {
        self.by_sort.iter()
    }

    /// Of those that have the same controller.
    pub fn siblings(&self, pod: &Pod) -> Option<&Counts> {
        self.by_controller.get(&controller(pod)?)
    }

    pub fn forget_pods(&mut self) {
        self.pods.clear();
        self.by_sort.clear();
        self.by_controller.clear();
    }

    /// `None` if it has gone.
    pub fn set_pod(&mut self, key: &Key, pod: Option<&Pod>) {
        self.count(key, -1);
        match pod.filter(|pod| !pod.is_finished()) {
            Some(pod) => self.pods.insert(key.clone(), (Sort::of(pod), controller(pod))),
            None => self.pods.remove(key),
        };
        self.count(key, 1);
    }

    /// `None` if it has no Placement.
    pub fn set_host(&mut self, key: &Key, host: Option<&str>) {
        self.count(key, -1);
        match host {
            Some(host) => self.hosts.insert(key.clone(), host.into()),
            None => self.hosts.remove(key),
        };
        self.count(key, 1);
    }

    fn count(&mut self, key: &Key, change: isize) {
        let Some(((sort, controller), host)) = self.pods.get(key).zip(self.hosts.get(key)) else { return };
        add(&mut self.by_sort, sort, host, change);
        if let Some(controller) = controller {
            add(&mut self.by_controller, controller, host, change);
        }
    }
}

fn add<G: Clone + Eq + Hash>(groups: &mut HashMap<G, Counts>, group: &G, host: &str, change: isize) {
    let counts = groups.entry(group.clone()).or_default();
    let count = counts.entry(host.into()).or_default();
    *count = count.saturating_add_signed(change);
    if *count == 0 {
        counts.remove(host);
    }
    if counts.is_empty() {
        groups.remove(group);
    }
}
