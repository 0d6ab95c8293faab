//! What `GET /sandbox-options?namespace=NAME` tells those who may create Machines there, and may not list Hosts.

use serde::{Deserialize, Serialize};

use crate::Site;
use crate::machine::Isolation;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxOptions {
    /// The strongest that a host offers and the namespace allows.
    pub isolation: Isolation,
    /// A host that has just started is still trying out microVMs.
    pub is_unsettled: bool,
    /// The namespace may use the image `host`.
    pub has_host_image: bool,
    pub site: Site,
    /// The gateway has a certificate for its domain.
    pub has_tls: bool,
}
