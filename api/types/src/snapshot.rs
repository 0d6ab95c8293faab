//! The Snapshot kind: a Machine's saved state.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::condition::{Condition, Standing};
use crate::validation::Problems;
use crate::{Duration, MachineSpec, Outcome, Reason, machine, name};

/// What to save, and for how long.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Snapshot",
    doc = "A copy of a Machine's disk, and of a microVM's memory, taken once. Machines start from it with `snapshotRef`.",
    namespaced,
    status = "SnapshotStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "all",
    category = "hearth",
    selectable = ".status.host",
    printcolumn = r#"{"name":"Machine","type":"string","jsonPath":".spec.machine"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Bytes","type":"integer","jsonPath":".status.bytes"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSpec {
    /// The Machine to save. It may be running, suspended or finished. This cannot change.
    pub machine: String,
    /// Delete the Snapshot this long after it was created. Without this it is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_for: Option<Duration>,
}

/// What the Snapshot holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The Host that takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The UID of the Machine that it is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_uid: Option<String>,
    /// What it holds. For a container that is its `Disk`: what it has written on top of its image.
    /// For a microVM that has processes, it is its `Memory` too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Content>,
    /// The Volumes that the Machine had. Their data is not in it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omitted_volumes: Vec<String>,
    /// If it holds memory: the `vmm.platform` of the hosts on which its processes can go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<String>,
    /// Its size in the blob store. Until it is there, Machines start from it only on the host that took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// How many of those bytes it added. A microVM's Snapshot shares the rest with earlier ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_bytes: Option<u64>,
    /// The moment that it shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Time>,
    /// The Machine's spec at that moment, with its image named by digest. Machines that start from it inherit this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<MachineSpec>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Content {
    Memory,
    Disk,
}

impl SnapshotSpec {
    pub fn validate(&self, problems: &mut Problems) {
        problems.name("machine", &self.machine, name::dns_label);
        if let Some(length) = self.keep_for.as_ref().filter(|length| length.get().as_secs() == 0) {
            problems.invalid("keepFor", length, "must be at least 1s; leave it out to keep the Snapshot");
        }
    }
}

impl Snapshot {
    /// What Machines inherit from it. `None` until it has been taken.
    pub fn source(&self) -> Option<&MachineSpec> {
        self.status.as_ref()?.source.as_ref()
    }

    /// Whether it is in the blob store, and so no longer depends on its host.
    pub fn is_stored(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.bytes.is_some())
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Outcome::of(&self.status.as_ref()?.conditions)
    }

    /// Whether it has failed in a way that trying again cannot mend.
    pub fn has_failed_for_good(&self) -> bool {
        self.outcome().is_some_and(|outcome| {
            outcome.standing == Standing::Stalled
                && [Reason::TooLarge, Reason::PathTooLong, Reason::DataLost].contains(&outcome.reason)
        })
    }

    /// The Host that has still to take it or to store it.
    pub fn needed_host(&self) -> Option<&str> {
        if self.is_stored() || self.has_failed_for_good() {
            return None;
        }
        self.status.as_ref()?.host.as_deref()
    }

    /// When it is to be deleted.
    pub fn expiry(&self) -> Option<Timestamp> {
        machine::after(self.metadata.creation_timestamp.as_ref(), self.spec.keep_for.as_ref())
    }

    /// Its status with `outcome` in its conditions.
    pub fn status_with(&self, outcome: &Outcome) -> SnapshotStatus {
        let status = self.status.clone().unwrap_or_default();
        let generation = self.metadata.generation.unwrap_or_default();
        let conditions = outcome.conditions(&status.conditions, generation, clock::now());
        SnapshotStatus { observed_generation: generation, conditions, ..status }
    }
}
