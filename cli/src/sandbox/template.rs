//! The flags that say what a new sandbox is like.

use hearth_types::machine::{Egress, HOST_IMAGE, Isolation, Lifetime, Network, Resources, Verdict};
use hearth_types::{Duration, MachineSpec, Quantity};

use super::isolation;

#[derive(clap::Args)]
pub struct Size {
    /// The share of CPU to reserve
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<Quantity>,
    /// The most CPU that it may use
    #[arg(long, value_name = "QUANTITY")]
    cpu_limit: Option<Quantity>,
    /// The memory that it may use. A new sandbox gets 1Gi
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<Quantity>,
    /// How much it may write to its disk
    #[arg(long, value_name = "QUANTITY")]
    disk: Option<Quantity>,
}

impl Size {
    pub fn resources(&self) -> Resources {
        Resources {
            cpu: self.cpu.clone(),
            cpu_limit: self.cpu_limit.clone(),
            memory: self.memory.clone(),
            disk: self.disk.clone(),
        }
    }
}

#[derive(clap::Args)]
pub struct Template {
    /// An OCI image, `host` for this computer's own programs, image/NAME for an Image, or snapshot/NAME for a Snapshot
    #[arg(long, default_value = HOST_IMAGE)]
    image: String,
    /// Container or MicroVM [default: a MicroVM if a host offers one]
    #[arg(long, value_parser = isolation)]
    isolation: Option<Isolation>,
    /// Delete the sandbox this long after it was created, whatever it is doing
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    pub lifetime: Duration,
    /// Suspend it once it has been idle for this long. A request wakes it
    #[arg(long, value_name = "DURATION")]
    suspend_after_idle: Option<Duration>,
    #[command(flatten)]
    size: Size,
    /// Give it no network
    #[arg(long)]
    offline: bool,
    /// Let it call only these host names, such as pypi.org or *.github.com
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', conflicts_with = "offline")]
    allow_host: Vec<String>,
    /// Let a microVM run Docker, which its image must have
    #[arg(long)]
    docker: bool,
}

impl Template {
    /// Its isolation is set only if the user has said which.
    pub fn spec(&self) -> MachineSpec {
        let image_ref = self.image.strip_prefix("image/").map(String::from);
        let snapshot_ref = self.image.strip_prefix("snapshot/").map(String::from);
        let is_sealed = self.offline || !self.allow_host.is_empty();
        let egress =
            Egress { default: Some(Verdict::Deny), hosts: self.allow_host.clone(), ..Default::default() };
        MachineSpec {
            image: (image_ref.is_none() && snapshot_ref.is_none()).then(|| self.image.clone()),
            sandbox: snapshot_ref.is_none(),
            image_ref,
            snapshot_ref,
            isolation: self.isolation,
            docker: self.docker,
            resources: self.size.resources(),
            network: Network { egress: is_sealed.then_some(egress), ..Default::default() },
            lifetime: Lifetime {
                suspend_after_idle: self.suspend_after_idle.clone(),
                max: Some(self.lifetime.clone()),
                ..Default::default()
            },
            ..Default::default()
        }
    }
}
