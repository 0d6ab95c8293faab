//! The Placement kind, and the arithmetic of claims. Placements are internal to Hearth, and may
//! change between releases.

use std::ops::{Add, Sub};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::Capacity;
use crate::machine::{Network, Resources};
use crate::{MachineSpec, Quantity};

/// One Machine's spec, and its claim on one Host.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Placement",
    doc = "A host's work order for the Machine or the Pod of the same name. The scheduler writes it.",
    namespaced,
    derive = "Default",
    derive = "PartialEq",
    selectable = ".spec.host",
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".spec.host"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","jsonPath":".spec.claim.cpu"}"#,
    printcolumn = r#"{"name":"Memory","type":"string","jsonPath":".spec.claim.memory"}"#,
    printcolumn = r#"{"name":"Disk","type":"string","jsonPath":".spec.claim.disk"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PlacementSpec {
    /// The Host that is to run the Machine.
    pub host: String,
    /// That Host's UID. A Host that is made again under the same name does not inherit the Placement.
    pub host_uid: String,
    /// The Machine's UID.
    pub machine_uid: String,
    /// The generation of the Machine that `machine` was taken from.
    pub machine_generation: i64,
    /// The number that stands for its namespace in packets between hosts. The server sets it.
    #[serde(default)]
    pub zone: u16,
    /// What is reserved on the Host. Every Placement also holds one address.
    pub claim: Capacity,
    /// What to run. It names Secrets, and never holds their values.
    pub machine: MachineSpec,
    /// It is for the Pod of its name. `machineUid` is then the Pod's, and `machine` has only the Volumes of its claims.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub pod: bool,
    /// For a Pod that a NetworkPolicy selects: all that those allow.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub allowed: Allowed,
    /// The Snapshot that its disk starts as. What it inherits from that is in `machine` already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The UIDs of the Volumes that `machine` names, for as long as it holds them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// Where the gateway serves it, for its host to put in its status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// The digest of the key that another host's gateway must show to reach its exposed ports. The server sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay_key_digest: Option<String>,
    /// The policy of its namespace, which its host holds it to. The server sets it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub policy: crate::NamespacePolicySpec,
}

impl PlacementSpec {
    /// The UIDs of those of its Volumes that others may have at the same time.
    pub fn shared_volumes(&self) -> impl Iterator<Item = &String> {
        let shares_all = self.pod && !self.machine.is_microvm();
        let mounts = self.volumes.iter().zip(&self.machine.volumes);
        mounts.filter(move |(_, mount)| shares_all || mount.admits_others()).map(|(uid, _)| uid)
    }
}

/// The connections that a Pod may have. A direction that has no list is open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allowed {
    /// Who may connect to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Vec<Passage>>,
    /// What it may connect to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Vec<Passage>>,
}

/// Some addresses at the other end, and some ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Passage {
    /// Ranges in CIDR notation, with spaces between.
    pub peers: String,
    /// With none, every port and protocol.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortRange>,
}

/// Ports of one protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PortRange {
    /// They are UDP's, and not TCP's.
    pub udp: bool,
    /// The lowest.
    pub first: u16,
    /// The highest.
    pub last: u16,
}

/// One Snapshot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Its network rules, which apply again if the Machine drops its own.
    #[serde(default)]
    pub network: Network,
}

impl From<&Resources> for Capacity {
    fn from(resources: &Resources) -> Self {
        Self { cpu: resources.cpu(), memory: resources.memory(), disk: resources.disk() }
    }
}

/// A sum of claims, or the room for them: millicores, bytes and addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub cpu: u64,
    pub memory: u64,
    pub disk: u64,
    pub addresses: u64,
}

impl Load {
    /// The load of one Placement with this claim.
    pub fn of(claim: &Capacity) -> Self {
        Self { cpu: claim.cpu.millis(), memory: claim.memory.bytes(), disk: claim.disk.bytes(), addresses: 1 }
    }

    /// The load of a Volume on its host.
    pub fn of_volume(size: &Quantity) -> Self {
        Self { disk: size.bytes(), ..Default::default() }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.saturating(room, u64::saturating_sub) == Self::default()
    }

    /// The first resource of which `room` has too little, as its name and the amount that is wanted.
    pub fn shortage(self, room: Self) -> Option<(&'static str, Quantity)> {
        if self.cpu > room.cpu {
            Some(("CPU", Quantity::from_millis(self.cpu)))
        } else if self.memory > room.memory {
            Some(("memory", Quantity::from_bytes(self.memory)))
        } else if self.disk > room.disk {
            Some(("disk", Quantity::from_bytes(self.disk)))
        } else if self.addresses > room.addresses {
            Some(("address", Quantity::from_millis(self.addresses.saturating_mul(1000))))
        } else {
            None
        }
    }

    fn saturating(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: operation(self.cpu, other.cpu),
            memory: operation(self.memory, other.memory),
            disk: operation(self.disk, other.disk),
            addresses: operation(self.addresses, other.addresses),
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.saturating(other, u64::saturating_add)
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.saturating(other, u64::saturating_sub)
    }
}
