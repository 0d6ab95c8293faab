//! The Host kind: one computer that runs Machines.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::Ipv4Net;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::{self, Condition};
use crate::machine::Isolation;
use crate::placement::Load;
use crate::{Quantity, Reason};

/// How often a host renews its Lease.
pub const LEASE_RENEWAL: Duration = Duration::from_secs(5);
/// How long a host may be silent before it is unhealthy.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The condition of a Host whose disk is nearly full.
pub const DISK_PRESSURE: &str = "DiskPressure";
/// The size of the subnet that each Host is given.
pub const SUBNET_PREFIX: u8 = 21;

/// What the cluster has decided about the Host.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Host",
    doc = "One computer that runs Machines. Its node agent registers it.",
    status = "HostStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "hearth",
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","jsonPath":".status.capacity.cpu"}"#,
    printcolumn = r#"{"name":"Memory","type":"string","jsonPath":".status.capacity.memory"}"#,
    printcolumn = r#"{"name":"Disk","type":"string","jsonPath":".status.capacity.disk"}"#,
    printcolumn = r#"{"name":"VMM","type":"string","jsonPath":".status.vmm.name"}"#,
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".status.address"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Subnet","type":"string","priority":1,"jsonPath":".spec.subnet"}"#,
    printcolumn = r#"{"name":"Arch","type":"string","priority":1,"jsonPath":".status.arch"}"#,
    printcolumn = r#"{"name":"OS","type":"string","priority":1,"jsonPath":".status.osImage"}"#,
    printcolumn = r#"{"name":"Version","type":"string","priority":1,"jsonPath":".status.version"}"#
)]
pub struct HostSpec {
    /// The addresses of its Machines. The server assigns it, and it cannot change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub subnet: Option<Ipv4Net>,
    /// Nothing more is placed on it. What runs there stays.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub unschedulable: bool,
}

/// What the node agent reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// What its Machines may reserve in all.
    pub capacity: Capacity,
    /// The isolations that it offers.
    pub isolations: Vec<Isolation>,
    /// Whether its agent runs Pods.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub runs_pods: bool,
    /// Whether its agent can back up, restore and move Volumes.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub copies_volumes: bool,
    /// What runs its microVMs, or why nothing does.
    pub vmm: Vmm,
    /// Its own address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// Where the API server reaches its node agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<SocketAddr>,
    /// Its public WireGuard key. With none, its traffic with other hosts is not encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tunnel_key: Option<String>,
    /// Its operating system, as OCI images spell it.
    pub os: String,
    /// Its processor architecture, as OCI images spell it.
    pub arch: String,
    /// Its distribution.
    pub os_image: String,
    /// Its kernel's release.
    pub kernel: String,
    /// The release of Hearth that it runs.
    pub version: String,
    /// `Ready`, `Reconciling`, `Stalled` and `DiskPressure`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// A Host's virtual machine monitor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Vmm {
    /// Which one it has.
    pub name: VmmName,
    /// Its release.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The release of the kernel that guests boot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub guest_kernel: String,
    /// What saved memory needs to be the same on another host: the VMM, its release and, with KVM, the processor and the kernel.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub platform: String,
    /// Why it has none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// `Emulated` is QEMU without KVM, which is no security boundary. `Checking` lasts until a first guest has booted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VmmName {
    #[default]
    None,
    Checking,
    Firecracker,
    Qemu,
    Emulated,
}

/// Amounts of CPU, memory and disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Capacity {
    /// Processors.
    pub cpu: Quantity,
    /// Memory, such as `8Gi`.
    pub memory: Quantity,
    /// Disk space.
    pub disk: Quantity,
}

impl Host {
    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self
                .status
                .as_ref()
                .is_some_and(|status| condition::is_true(&status.conditions, condition::READY))
    }

    pub fn is_unreachable(&self) -> bool {
        self.status
            .as_ref()
            .and_then(|status| crate::Outcome::of(&status.conditions))
            .is_some_and(|outcome| outcome.reason == Reason::Unreachable)
    }

    /// Whether its disk is too full for another Machine.
    pub fn has_disk_pressure(&self) -> bool {
        self.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, DISK_PRESSURE))
    }

    pub fn offers(&self, isolation: Isolation) -> bool {
        self.status.as_ref().is_some_and(|status| status.isolations.contains(&isolation))
    }

    /// Whether it is still finding out if it can offer microVMs.
    pub fn is_checking_vmm(&self) -> bool {
        self.is_ready() && self.status.as_ref().is_some_and(|status| status.vmm.name == VmmName::Checking)
    }

    /// The most that the Placements on this Host may claim together.
    pub fn capacity(&self) -> Load {
        let Some(HostStatus { capacity, .. }) = &self.status else { return Load::default() };
        // The first and last address of the subnet are not usable, and the second is the gateway's.
        let addresses = self.spec.subnet.map_or(0, |net| (1u64 << (32 - net.prefix_len())).saturating_sub(3));
        Load {
            cpu: capacity.cpu.millis(),
            memory: capacity.memory.bytes(),
            disk: capacity.disk.bytes(),
            addresses,
        }
    }
}
