//! What the tasks of one Pod share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hearth_guest::container::IdMap;
use hearth_types::kubernetes::pod_status::ContainerStatus;
use hearth_types::kubernetes::{Pod, PodSpec};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Node;
use crate::folder::Folder;
use crate::image::Image;
use crate::network::Slot;
use crate::uid::Uid;

/// What a container gets to end in, however late it is told to.
const LEAST_GRACE: Duration = Duration::from_secs(2);

pub struct Context {
    pub node: Arc<Node>,
    pub uid: Uid,
    pub namespace: String,
    /// With the mount of its token.
    pub spec: PodSpec,
    /// As the server had it last.
    pub latest: watch::Sender<Arc<Pod>>,
    pub observed: watch::Sender<Observed>,
    /// It is set once its sandbox is recorded, and in a microVM once that is up.
    pub home: OnceLock<Home>,
    /// Held while an `emptyDir` is made.
    pub making: tokio::sync::Mutex<()>,
    /// When its containers are killed, once it is being stopped.
    pub deadline: OnceLock<Instant>,
}

/// What the Pod has been given on this host.
pub struct Home {
    pub slot: Slot,
    pub ids: Option<IdMap>,
    /// That of its microVM.
    pub token: String,
    /// The images that its microVM has, by the name of the container.
    pub images: BTreeMap<String, Image>,
    /// By the name of the claim: its Volume, and the size of that.
    pub claims: BTreeMap<String, (Uid, u64)>,
}

/// All that its status is made from.
#[derive(Clone, Default, PartialEq)]
pub struct Observed {
    pub address: Option<std::net::Ipv4Addr>,
    pub stage: Stage,
    pub started_at: Option<Time>,
    pub containers: BTreeMap<String, ContainerStatus>,
    /// Why no container can start.
    pub obstacle: Option<String>,
    /// Its ConfigMaps, Secrets and tokens have been written.
    pub has_files: bool,
    pub is_over: bool,
    pub failure: Option<(String, String)>,
}

/// How far its sandbox has got. Containers get ready meanwhile, and wait for what they need of it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Reserved,
    /// It has its namespaces and its folder in memory.
    Made,
    Connected,
}

impl Context {
    pub fn new(node: Arc<Node>, uid: Uid, pod: Pod) -> Self {
        Self {
            node,
            uid,
            namespace: pod.namespace().unwrap_or_default(),
            spec: pod.spec.with_api_access(),
            latest: watch::Sender::new(pod.into()),
            observed: Default::default(),
            home: OnceLock::new(),
            making: Default::default(),
            deadline: OnceLock::new(),
        }
    }

    pub fn pod(&self) -> Arc<Pod> {
        self.latest.borrow().clone()
    }

    pub fn folder(&self) -> Folder {
        self.node.ledger.folder(&self.uid)
    }

    pub fn home(&self) -> anyhow::Result<&Home> {
        self.home.get().ok_or_else(|| anyhow::anyhow!("its Pod has no sandbox"))
    }

    pub fn observe(&self, change: impl FnOnce(&mut Observed)) {
        self.observed.send_if_modified(|observed| {
            let before = observed.clone();
            change(observed);
            *observed != before
        });
    }

    pub async fn until(&self, condition: impl FnMut(&Observed) -> bool) {
        // The sender is ours, so it cannot have closed.
        let _ = self.observed.subscribe().wait_for(condition).await;
    }

    pub async fn until_sandbox_is(&self, stage: Stage) {
        self.until(|observed| observed.stage >= stage).await;
    }

    /// For an Event.
    pub fn about(&self) -> ObjectReference {
        self.pod().object_ref(&())
    }

    /// Its containers share one grace period, which begins when the first of them asks.
    pub fn time_to_end(&self) -> Instant {
        let deadline = self.deadline.get_or_init(|| {
            let pod = self.pod();
            let given =
                pod.metadata.deletion_grace_period_seconds.and_then(|seconds| u32::try_from(seconds).ok());
            Instant::now()
                + Duration::from_secs(given.unwrap_or(pod.spec.termination_grace_period_seconds).into())
        });
        at_least_briefly(*deadline)
    }
}

pub fn at_least_briefly(deadline: Instant) -> Instant {
    deadline.max(Instant::now() + LEAST_GRACE)
}
