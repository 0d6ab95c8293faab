//! The flags of a node agent.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use hearth_server::SharedMetrics;
use hearth_types::Quantity;
use ipnet::Ipv4Net;
use tokio::runtime::Handle;

use super::data::agent_folder;
use super::otlp::Otlp;
use super::vmm::Vmm;
use crate::flags::{dns_name, length};

#[derive(clap::Args)]
pub struct Agent {
    /// The name of this Host [default: the computer's host name]
    #[arg(long, env = "HEARTH_NAME", value_parser = dns_name)]
    name: Option<String>,
    /// The CPU that machines may reserve in all, such as 4 [default: all but 90m, and 10m of each processor]
    #[arg(long, env = "HEARTH_CPU", value_name = "QUANTITY")]
    cpu: Option<Quantity>,
    /// The memory that machines may reserve in all, such as 8Gi [default: all but a twentieth, of 256Mi to 4Gi]
    #[arg(long, env = "HEARTH_MEMORY", value_name = "QUANTITY")]
    memory: Option<Quantity>,
    /// The disk space that machines may reserve in all [default: nine tenths of the data folder's filesystem]
    #[arg(long, env = "HEARTH_DISK", value_name = "QUANTITY")]
    disk: Option<Quantity>,
    /// While less of the disk than this is free, unused images and microVM templates are removed
    #[arg(long, env = "HEARTH_MIN_FREE_DISK", value_name = "PERCENT", default_value = "15", value_parser = clap::value_parser!(u8).range(..=100))]
    min_free_disk: u8,
    /// How long those must have been unused
    #[arg(long, env = "HEARTH_KEEP_IMAGES", value_name = "DURATION", default_value = "1h", value_parser = length)]
    keep_images: std::time::Duration,
    #[command(flatten)]
    vmm: Vmm,
    /// Registries that may have no TLS, or any certificate. Those on loopback always may
    #[arg(long, env = "HEARTH_INSECURE_REGISTRY", value_name = "HOST:PORT,..", value_delimiter = ',')]
    insecure_registry: Vec<String>,
    /// Mirrors that are asked for an image before its registry is. One with no REGISTRY stands for docker.io
    #[arg(long, env = "HEARTH_REGISTRY_MIRROR", value_name = "[REGISTRY=]URL,..", value_delimiter = ',')]
    registry_mirror: Vec<hearth_agent::Mirror>,
    #[command(flatten)]
    otlp: Otlp,
    /// Do not encrypt this host's traffic with the other hosts
    #[arg(long, env = "HEARTH_TRUSTED_NETWORK")]
    trusted_network: bool,
    /// If this host has no user namespaces, run containers all the same. Their root is then the host's
    #[arg(long, env = "HEARTH_CONTAINERS_AS_HOST_ROOT")]
    containers_as_host_root: bool,
    /// Do as on a kernel that cannot map the IDs of an overlay
    #[arg(long, hide = true)]
    shift_owners: bool,
}

impl Agent {
    pub fn name(&self, folder: &Path) -> String {
        self.name.clone().unwrap_or_else(|| hearth_agent::default_name(&agent_folder(folder)))
    }

    pub fn config(
        &self,
        folder: &Path,
        advertise: IpAddr,
        servers: Vec<String>,
        cluster_ranges: Vec<Ipv4Net>,
        metrics: SharedMetrics,
    ) -> Result<hearth_agent::Config> {
        Ok(hearth_agent::Config {
            name: self.name(folder),
            folder: agent_folder(folder),
            advertise,
            servers,
            cpu: self.cpu.clone(),
            memory: self.memory.clone(),
            disk: self.disk.clone(),
            cluster_ranges,
            own_address: Default::default(),
            outside: Handle::current(),
            registries: hearth_agent::Registries {
                insecure: self.insecure_registry.clone(),
                mirrors: self.registry_mirror.clone(),
            },
            trusts_network: self.trusted_network,
            containers: hearth_agent::ContainerOptions {
                allows_host_root: self.containers_as_host_root,
                always_shifts: self.shift_owners,
            },
            vmm: self.vmm.options(None)?,
            eviction: hearth_agent::EvictionPolicy {
                min_free_percent: self.min_free_disk,
                unused_for: self.keep_images,
            },
            collector: self.otlp.collector()?,
            metrics,
        })
    }
}
