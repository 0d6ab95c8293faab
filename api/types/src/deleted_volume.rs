//! The DeletedVolume kind: the data of a Volume that was deleted, for as long as that can be undone.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantity;
use crate::backup::BackupPolicy;
use crate::machine::Isolation;

/// How long the data of a deleted Volume is kept.
pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// What the Volume was. Only `expiresAt` can change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "DeletedVolume",
    doc = "The data of a deleted Volume, named by that Volume's UID. It outlasts its namespace. Deleting it erases the data.",
    namespaced,
    derive = "Default",
    derive = "PartialEq",
    selectable = ".spec.host",
    printcolumn = r#"{"name":"Volume","type":"string","jsonPath":".spec.volume"}"#,
    printcolumn = r#"{"name":"Size","type":"string","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".spec.host"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expiresAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DeletedVolumeSpec {
    /// The name that the Volume had.
    pub volume: String,
    /// The UID that its namespace had. A later namespace of that name may be someone else's.
    pub namespace_uid: String,
    /// The Host that has the data.
    pub host: String,
    /// The isolation that it was made for.
    pub isolation: Isolation,
    /// Its size.
    pub size: Quantity,
    /// About how much of its host's disk it takes up.
    pub used: Quantity,
    /// How it was backed up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupPolicy>,
    /// Its data was out of reach when it was deleted. A new Volume of its name then does not start empty.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub was_lost: bool,
    /// Its labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// When the data is erased, unless its host's disk needs the room earlier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
}
