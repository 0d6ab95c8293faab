//! The public part of the guest protocol. Both ends use these types, and the same rules for archives.
//!
//! Later releases add fields, so end struct literals with `..Default::default()`.

pub mod archive;
pub mod build_job;
pub mod exec;
pub mod files;
pub mod limits;
pub mod log;
pub mod machine;
pub mod pipe;

use serde::{Deserialize, Serialize};

/// The body of every refusal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// A stable word for programs, such as `unknown_exec`.
    pub error: String,
    /// For people.
    pub detail: String,
    /// With `spawn_failed`: the exit code that a shell would give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

/// `GET /v1/health`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// The release of the daemon.
    pub version: String,
    pub bootstrapped: bool,
    /// `None` if it cannot be measured.
    pub disk: Option<Disk>,
    /// Whether a step failed as the machine took on a new identity. A container never needs one.
    pub identity_degraded: bool,
    /// Whether it has taken on a new identity.
    pub identity_repaired: bool,
    /// The steps that failed, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_steps: Vec<String>,
    /// Whether an exec that is not in the background is running.
    pub busy: bool,
    /// How many execs it knows.
    pub execs: usize,
    /// How long ago it was last busy, or started.
    pub idle_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub available_bytes: u64,
    /// Uploads are refused that would leave less than this.
    pub reserve_bytes: u64,
    pub under_pressure: bool,
}
