//! What the controller needs to know of one of an App's Machines.

use std::net::Ipv4Addr;

use hearth_types::{Machine, Outcome, labels};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

/// One of an App's Machines that is not being deleted.
#[derive(Clone, Debug)]
pub struct Replica {
    pub meta: ObjectMeta,
    /// The hash of its template.
    pub revision: String,
    pub is_current: bool,
    /// It is ready, or a request would make it so.
    pub is_ready: bool,
    /// It is ready, and can take an old one's place. Its `Trial` says so.
    pub is_proven: bool,
    /// It is of an earlier revision that has completed. Its `Trial` says so.
    pub is_of_good_revision: bool,
    /// Its revision is on trial, so only the gateway sends it anything.
    pub is_canary: bool,
    pub restarts: u32,
    /// Once it has started from an image in a registry.
    pub image_digest: Option<String>,
    /// Only while it is ready and awake.
    pub address: Option<Ipv4Addr>,
    pub is_asleep: bool,
    pub is_finished: bool,
    pub outcome: Option<Outcome>,
}

impl Replica {
    pub fn of(machine: &Machine, revision: &str) -> Option<Self> {
        machine.metadata.deletion_timestamp.is_none().then(|| Self {
            is_current: machine.labels().get(labels::TEMPLATE).is_some_and(|label| label == revision)
                && !machine.annotations().contains_key(labels::EVICT),
            revision: machine.labels().get(labels::TEMPLATE).cloned().unwrap_or_default(),
            is_proven: false,
            is_of_good_revision: false,
            restarts: machine.status.as_ref().map_or(0, |status| status.restarts),
            image_digest: Self::image_digest(machine),
            is_canary: false,
            is_ready: machine.is_ready() || machine.is_asleep(),
            address: machine.address().filter(|_| machine.is_ready()),
            is_asleep: machine.is_asleep(),
            // One with a Volume may still be writing to that, and no other host has it anyway.
            is_finished: machine.phase().is_finished()
                || (machine.is_lost() && machine.spec.volumes.is_empty()),
            outcome: machine.outcome(),
            meta: machine.metadata.clone(),
        })
    }

    pub fn image_digest(machine: &Machine) -> Option<String> {
        // Until it has an address, it may yet go to another host.
        let status = machine.status.as_ref().filter(|status| status.address.is_some())?;
        Some(status.image.as_ref()?.split_once('@')?.1.into())
    }
}
