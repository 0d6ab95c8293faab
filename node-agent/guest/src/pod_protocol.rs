//! The routes under `/v1/pod`, through which the agent runs a Pod's containers inside its microVM.
//!
//! That microVM's image has the image of each container in a folder. Its daemon runs the same launcher as a host does.

use serde::{Deserialize, Serialize};

use crate::container::Sharing;
use crate::pod_folder::Layout;

/// Where the Pod's folder in memory is.
pub const SHARED_PATH: &str = "/pod";
/// Has a folder for each `emptyDir` that is on disk.
pub const EMPTY_DIRS_PATH: &str = "/dev/.hearth/state/volumes";
/// Has each claim's Volume, under the UID of that.
pub const CLAIMS_PATH: &str = "/claims";
/// The protocol to which `POST /v1/pod/containers/ID/connection` upgrades: the bytes of a connection to that container's daemon.
pub const CONNECTION: &str = "hearth-guest";
/// `GET /v1/pod/containers/ID/usage` gives the text of each of these files of its cgroup.
pub const USAGE_FILES: [&str; 3] = ["cpu.stat", "memory.current", "memory.stat"];

/// `PUT /v1/pod`.
#[derive(Serialize, Deserialize)]
pub struct Sandbox {
    pub layout: Layout,
    /// The folders of its volumes on disk.
    pub volumes: Vec<String>,
}

/// `PUT /v1/pod/containers/ID`: starts its daemon, which then waits for its bootstrap.
#[derive(Serialize, Deserialize)]
pub struct Container {
    pub hostname: String,
    /// The folder that has its image.
    pub image: String,
    /// Files of its cgroup, and what to write to them.
    pub limits: Vec<(String, String)>,
    /// In the shared folder.
    pub message_file: String,
    pub shares_processes: bool,
    pub sharing: Sharing,
}

/// The query of `DELETE /v1/pod/containers/ID`, which ends it and erases all but its log.
#[derive(Deserialize)]
pub struct Removal {
    /// How long its daemon gets to finish its answers.
    pub linger_ms: u64,
}
