//! The messages about the machine as a whole: its processes, its ports and what it uses.

use serde::{Deserialize, Serialize};

/// One item of `GET /v1/processes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// The name of its program, cut to 15 bytes.
    pub name: String,
    pub resident_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Processes {
    pub processes: Vec<Process>,
}

/// `GET /v1/ports`: the TCP ports on which something listens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ports {
    pub ports: Vec<u16>,
}

/// What the machine used at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// In seconds since 1970.
    pub time: u64,
    /// How many cores were busy since the sample before.
    pub cores: f64,
    /// Without the cache.
    pub memory_bytes: u64,
    pub cache_bytes: u64,
    pub disk_bytes: u64,
}

/// `GET /v1/usage`, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    pub samples: Vec<Sample>,
}
