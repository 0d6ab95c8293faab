//! What is known of a Machine.

use std::net::Ipv4Addr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;

/// What is known of the Machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Where it is in its life.
    pub phase: Phase,
    /// The Host that it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The image that it was started from, by digest, if that came from a registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// For a Machine that builds an Image and has succeeded: the blob with what it wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<crate::Digest>,
    /// Its address in the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    /// Where the gateway serves its exposed ports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// Why it is suspended. A request wakes it from `Idle`, and not from `User`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_by: Option<SuspendedBy>,
    /// Since when it is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_at: Option<Time>,
    /// While it is suspended: whether it still takes up its memory, as a container does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_resident: Option<bool>,
    /// How the command last ended. After a signal it is 128 plus the signal's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The signal that last ended the command, such as `SIGKILL`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// How often the command has been started again.
    pub restarts: u32,
    /// What its host does not hold it to: `cpu`, `memory` or `disk`, and `userNamespace` if it has none of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Starting,
    Running,
    Suspending,
    Suspended,
    Succeeded,
    Failed,
    Lost,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SuspendedBy {
    User,
    Idle,
}

impl Phase {
    /// Whether the command has ended and will not run again.
    pub fn is_finished(self) -> bool {
        match self {
            Self::Succeeded | Self::Failed => true,
            Self::Pending
            | Self::Starting
            | Self::Running
            | Self::Suspending
            | Self::Suspended
            | Self::Lost
            | Self::Terminating => false,
        }
    }
}
