//! A transfer gives a Volume other data, or the same data on another host.
//!
//! The new data is made ready beside the old, under a new UID. Once no Machine has the Volume, one transaction gives it that UID,
//! and turns the old data into a DeletedVolume. So a transfer that fails has changed nothing, and one that succeeds can be undone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::Isolation;
use crate::{Host, Quantity, labels};

/// Where a Volume's next data comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Source {
    /// A backup.
    #[default]
    Backup,
    /// The Volume itself, on the host that has it now.
    Move,
    /// A DeletedVolume.
    Deleted,
    /// Nowhere: it starts empty, as a new one does.
    Empty,
}

/// What the subresource `transfer` takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    /// Where the data comes from.
    pub source: Source,
    /// The ID of the backup or of the DeletedVolume.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The Volume that the backup is of, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    /// The UID of that Volume's namespace, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_uid: Option<String>,
    /// The Host that is to have the data. With none, Hearth picks one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The Volume may have data now, which is to make way.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub replace: bool,
}

/// A restore, a move or a reset that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Transfer {
    /// Tells it from any other transfer.
    pub id: String,
    /// What was asked for, with the Host that was picked.
    pub request: Request,
    /// The isolation that the data is for.
    pub isolation: Isolation,
    /// The new data, once it is on its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filled: Option<Filled>,
    /// What it is doing, or waits for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub progress: String,
    /// A write that sets this ends the transfer, and gives the Volume the new data.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub commit: bool,
}

/// Data on a host that no Volume has yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Filled {
    /// What its host knows it by.
    pub uid: String,
    /// About how much of the host's disk it takes up.
    pub used: Quantity,
}

impl Transfer {
    /// Whether data has yet to be copied to a host.
    pub fn needs_filling(&self) -> bool {
        matches!(self.request.source, Source::Backup | Source::Move) && self.filled.is_none()
    }

    /// Whether Machines are kept off the Volume. They may go on while a backup is unpacked beside it.
    pub fn excludes_machines(&self) -> bool {
        self.request.source != Source::Backup || self.filled.is_some()
    }
}

/// Why a Host cannot be given a Volume's data now, if it cannot.
pub fn obstacle(host: &Host, isolation: Isolation) -> Option<&'static str> {
    if !host.is_ready() {
        Some("is not ready")
    } else if !host.status.as_ref().is_some_and(|status| status.copies_volumes) {
        Some("runs a release that cannot copy Volumes; upgrade it")
    } else if host.spec.unschedulable {
        Some("is drained")
    } else if host.has_disk_pressure() {
        Some("has a nearly full disk")
    } else if !host.offers(isolation) {
        Some("does not offer the isolation that the Volume is for")
    } else {
        None
    }
}

/// Whether a Machine or a Pod would be made again if it were deleted, with no work lost.
pub fn is_replica(meta: &kube::core::ObjectMeta) -> bool {
    let is_of_app = meta.labels.as_ref().is_some_and(|all| all.contains_key(labels::APP));
    match crate::kubernetes::controller_of(meta).map(|owner| owner.kind.as_str()) {
        Some("App") => is_of_app,
        Some("ReplicaSet" | "StatefulSet" | "DaemonSet") => true,
        _ => false,
    }
}
