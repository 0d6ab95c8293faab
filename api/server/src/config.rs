//! How a server is set up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hearth_store::{Embedded, Etcd, EtcdAccess, Memory, Monotonic, Store};
use hearth_types::Site;
use ipnet::Ipv4Net;

use crate::blobs::{Location as BlobLocation, Retention};
use crate::metrics::Shared as SharedMetrics;
use crate::overload::Limits;

pub struct Config {
    /// The data folder, which has the keys and the audit log.
    pub folder: PathBuf,
    /// Whether a node agent has run in that folder.
    pub has_machines: bool,
    pub backend: Backend,
    pub blobs: BlobLocation,
    /// Where other computers reach this server.
    pub url: String,
    pub metrics: SharedMetrics,
    pub retention: Retention,
    /// The ranges from which Hosts get their subnets.
    pub cluster_ranges: Vec<Ipv4Net>,
    pub site: Site,
    pub limits: Limits,
    /// How far back a watch can start, at least.
    pub history: Duration,
    /// Of the certificates that the server makes for itself.
    pub certificate_lifetime: Duration,
}

/// Where the objects are kept.
pub enum Backend {
    Embedded(PathBuf),
    Etcd(Vec<String>, EtcdAccess),
    /// For a simulation.
    Memory,
}

impl Backend {
    pub(crate) fn open(&self) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::Embedded(path) => Arc::new(Embedded::open(path)?),
            Self::Etcd(urls, access) => Arc::new(Monotonic::new(Etcd::new(urls, access))),
            Self::Memory => Arc::new(Memory::default()),
        })
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::Embedded(path) => Some(path),
            Self::Etcd(..) | Self::Memory => None,
        }
    }
}
