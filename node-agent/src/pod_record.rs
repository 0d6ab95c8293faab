//! What the ledger has about a Pod, beside what it has about any machine. Later releases must read it.
//!
//! A Pod has one record for what its containers share, under its own UID, and one for each container.

use std::collections::BTreeMap;

use hearth_types::kubernetes::pod_status::Terminated;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::image::Image;
use crate::uid::Uid;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Sandbox(Sandbox),
    Container(Box<Runs>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sandbox {
    /// Each is listed here before it has a record.
    pub containers: Vec<Uid>,
    pub started_at: Option<Time>,
    /// None of its containers runs again.
    pub is_over: bool,
    /// Why it has failed as a whole: a reason and a message.
    pub failure: Option<(String, String)>,
    /// The images that its microVM has, by the name of the container.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, Image>,
}

/// The runs of one container.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runs {
    pub pod: Uid,
    pub name: String,
    #[serde(default)]
    pub is_in_microvm: bool,
    /// The Pod's volumes on the host's disk that it can write to, beside its claims.
    pub empty_dirs: Vec<String>,
    /// Of the latest run.
    pub started_at: Option<Time>,
    /// The last run that has ended, and the one before that.
    pub ended: Option<Terminated>,
    pub ended_before: Option<Terminated>,
    /// How many in a row have ended soon after their start.
    pub quick_ends: u32,
}
