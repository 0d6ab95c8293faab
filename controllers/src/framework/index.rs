//! A process's one copy of the objects of a kind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hearth_types::kubernetes::autoscaler::Autoscaler;
use hearth_types::kubernetes::quota::ResourceQuota;
use hearth_types::kubernetes::{
    Claim, ControllerRevision, CronJob, DaemonSet, Deployment, DisruptionBudget, EndpointSlice, Job,
    NetworkPolicy, Pod, ReplicaSet, Service, StatefulSet, StorageClass, controller_of,
};
use hearth_types::{
    App, DeletedVolume, GitSync, Host, Image, Machine, NamespacePolicy, Placement, ServiceName, Snapshot,
    Task, Volume, labels,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::PartialObjectMeta;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::key::Key;

/// The labels that objects can be looked up by. Each names the owner of a Machine.
const INDEXED_LABELS: [&str; 4] = [labels::APP, labels::TASK, labels::IMAGE, labels::HAS_VOLUMES];

/// A kind that controllers read.
pub trait Indexed: Resource + DeserializeOwned + Send + Sync + 'static {
    /// Whether it can be looked up by its controller.
    const HAS_CONTROLLER: bool = false;

    /// The Host that it can be looked up by.
    fn on_host(&self) -> Option<&str> {
        None
    }
}

impl Indexed for Placement {
    fn on_host(&self) -> Option<&str> {
        Some(&self.spec.host)
    }
}

impl Indexed for ControllerRevision {
    const HAS_CONTROLLER: bool = true;
}

impl Indexed for EndpointSlice {
    const HAS_CONTROLLER: bool = true;
}

impl Indexed for Job {
    const HAS_CONTROLLER: bool = true;
}

impl Indexed for Pod {
    const HAS_CONTROLLER: bool = true;
}

impl Indexed for ReplicaSet {
    const HAS_CONTROLLER: bool = true;
}

impl Indexed for Claim {}
impl Indexed for ClusterRole {}
impl Indexed for Autoscaler {}
impl Indexed for CronJob {}
impl Indexed for DaemonSet {}
impl Indexed for Deployment {}
impl Indexed for DisruptionBudget {}
impl Indexed for hearth_types::kubernetes::ingress::Ingress {}
impl Indexed for NetworkPolicy {}
impl Indexed for ResourceQuota {}
impl Indexed for Service {}
impl Indexed for StatefulSet {}
impl Indexed for StorageClass {}

impl Indexed for App {}
impl Indexed for DeletedVolume {}
impl Indexed for GitSync {}
impl Indexed for Host {}
impl Indexed for Image {}
impl Indexed for Lease {}
impl Indexed for Machine {}
impl Indexed for NamespacePolicy {}
impl Indexed for ServiceName {}
impl Indexed for Snapshot {}
impl Indexed for Task {}
impl Indexed for Volume {}
impl<K: Resource + Send + Sync + 'static> Indexed for PartialObjectMeta<K> {}

#[derive(PartialEq, Eq, Hash)]
enum Lookup {
    Host(String),
    /// A namespace, and the UID of a controller. That is empty for the objects that have none.
    Controller(Key),
    /// A label, and the namespace and value of it.
    Label(&'static str, Key),
}

pub struct Index<K> {
    state: RwLock<State<K>>,
    /// It has every change up to this version. `None` until the first list.
    version: watch::Sender<Option<u64>>,
}

pub(super) struct State<K> {
    pub objects: BTreeMap<Key, Arc<K>>,
    /// Those whose latest version does not decode, as after a write by a newer release. `objects` keeps the last that did.
    pub unreadable: BTreeMap<Key, ObjectMeta>,
    lookups: HashMap<Lookup, BTreeSet<Key>>,
}

impl<K> Default for State<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), unreadable: BTreeMap::new(), lookups: HashMap::new() }
    }
}

fn lookups_of<K: Indexed>(object: &K) -> impl Iterator<Item = Lookup> {
    let by_label = INDEXED_LABELS
        .into_iter()
        .filter_map(|label| Some(Lookup::Label(label, Key::in_label(object.meta(), label)?)));
    let by_controller = K::HAS_CONTROLLER.then(|| by_controller_of(object.meta()));
    by_label.chain(object.on_host().map(|host| Lookup::Host(host.into()))).chain(by_controller)
}

fn by_controller_of(meta: &ObjectMeta) -> Lookup {
    let controller = controller_of(meta).map_or("", |owner| &owner.uid);
    Lookup::Controller(Key::new(meta.namespace.as_deref().unwrap_or_default(), controller))
}

impl<K: Indexed> State<K> {
    /// Gives what it replaces.
    pub fn put(&mut self, object: Arc<K>) -> Option<Arc<K>> {
        let key = Key::of(object.meta());
        let earlier = self.remove(&key);
        for lookup in lookups_of(&*object) {
            self.lookups.entry(lookup).or_default().insert(key.clone());
        }
        self.objects.insert(key, object);
        earlier
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<K>> {
        self.unreadable.remove(key);
        let object = self.objects.remove(key)?;
        for lookup in lookups_of(&*object) {
            if let Some(keys) = self.lookups.get_mut(&lookup) {
                keys.remove(key);
                if keys.is_empty() {
                    self.lookups.remove(&lookup);
                }
            }
        }
        Some(object)
    }
}

pub fn version_of(meta: &ObjectMeta) -> Option<u64> {
    meta.resource_version.as_ref()?.parse().ok()
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { state: RwLock::default(), version: watch::Sender::new(None) }
    }
}

impl<K: Indexed> Index<K> {
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.state.read().objects.get(key).cloned()
    }

    /// Unless it is being deleted.
    pub fn get_lasting(&self, key: &Key) -> Option<Arc<K>> {
        self.get(key).filter(|object| object.meta().deletion_timestamp.is_none())
    }

    pub fn controlled_by(&self, owner: &ObjectMeta) -> Vec<Arc<K>> {
        let key =
            owner.namespace.as_ref().zip(owner.uid.as_ref()).map(|(namespace, uid)| Key::new(namespace, uid));
        key.map(|key| self.look_up(&Lookup::Controller(key))).unwrap_or_default()
    }

    /// Those that have no controller.
    pub fn orphans(&self, namespace: &str) -> Vec<Arc<K>> {
        self.look_up(&Lookup::Controller(Key::new(namespace, "")))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.state.read().objects.values().cloned().collect()
    }

    pub fn within(&self, namespace: &str) -> Vec<Arc<K>> {
        let state = self.state.read();
        let from_first = state.objects.range(Key::new(namespace, "")..);
        from_first
            .take_while(|(key, _)| key.namespace == namespace)
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// The keys of those in a namespace that pass a test.
    pub fn keys_where(&self, namespace: &str, test: impl Fn(&K) -> bool) -> Vec<Key> {
        self.within(namespace)
            .iter()
            .filter(|object| test(object))
            .map(|object| Key::of(object.meta()))
            .collect()
    }

    /// Those in the namespace of `value` that have its name in one of [`INDEXED_LABELS`].
    pub fn with_label(&self, label: &'static str, value: &Key) -> Vec<Arc<K>> {
        self.look_up(&Lookup::Label(label, value.clone()))
    }

    pub fn on_host(&self, host: &str) -> Vec<Arc<K>> {
        self.look_up(&Lookup::Host(host.into()))
    }

    fn look_up(&self, lookup: &Lookup) -> Vec<Arc<K>> {
        let state = self.state.read();
        state
            .lookups
            .get(lookup)
            .into_iter()
            .flatten()
            .filter_map(|key| state.objects.get(key).cloned())
            .collect()
    }

    /// Waits until it has every change up to the one that gave an object this metadata.
    pub async fn reach(&self, meta: &ObjectMeta) {
        let wanted = Some(version_of(meta).unwrap_or_default());
        // The sender is ours, so it cannot have closed.
        let _ = self.version.subscribe().wait_for(|reached| *reached >= wanted).await;
    }

    /// Waits until the object with this name and UID is gone, or is marked deleted.
    pub async fn see_deleted(&self, meta: &ObjectMeta) {
        let key = Key::of(meta);
        let is_alive = || {
            let state = self.state.read();
            let found = state.unreadable.get(&key).or(state.objects.get(&key).map(|object| object.meta()));
            found.is_some_and(|found| found.uid == meta.uid && found.deletion_timestamp.is_none())
        };
        let mut changes = self.version.subscribe();
        while is_alive() && changes.changed().await.is_ok() {}
    }

    /// Waits until the object is no longer at the version in `meta`.
    pub async fn see_changed(&self, meta: &ObjectMeta) {
        let is_same = || {
            self.get(&Key::of(meta))
                .is_some_and(|found| found.meta().resource_version == meta.resource_version)
        };
        let mut changes = self.version.subscribe();
        while is_same() && changes.changed().await.is_ok() {}
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State<K>) -> T) -> T {
        change(&mut self.state.write())
    }

    pub(super) fn advance_to(&self, version: u64) {
        self.version.send_replace(Some(version));
    }
}
