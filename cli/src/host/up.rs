//! `hearth up`: the API server, the controllers, the gateway and a node agent, in one process.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::Result;
use hearth_server::Identity;
use hearth_types::Quantity;

use super::data::{agent_folder, as_flag, quoted};
use super::detach;
use super::server::{ControlPlane, Server, StopSignals, bind, dns_name};
use crate::output::say;

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    server: Server,
    /// The name of this Host [default: the computer's host name]
    #[arg(long, env = "HEARTH_NAME", value_parser = dns_name)]
    name: Option<String>,
    /// The address at which API servers reach this host
    #[arg(long, env = "HEARTH_ADVERTISE", value_name = "IP", default_value = "127.0.0.1")]
    advertise: IpAddr,
    /// The CPU that machines may reserve in all, such as 4 [default: all]
    #[arg(long, env = "HEARTH_CPU", value_name = "QUANTITY")]
    cpu: Option<Quantity>,
    /// The memory that machines may reserve in all, such as 8Gi [default: all]
    #[arg(long, env = "HEARTH_MEMORY", value_name = "QUANTITY")]
    memory: Option<Quantity>,
    /// The disk space that machines may reserve in all [default: the size of the data folder's filesystem]
    #[arg(long, env = "HEARTH_DISK", value_name = "QUANTITY")]
    disk: Option<Quantity>,
    /// Registries that may be used without TLS. Those on loopback always may
    #[arg(long, env = "HEARTH_INSECURE_REGISTRY", value_name = "HOST:PORT,..", value_delimiter = ',')]
    insecure_registry: Vec<String>,
    /// Return once Hearth is ready, and leave it running with its log in the data folder
    #[arg(long, env = "HEARTH_DETACH", value_parser = clap::builder::BoolishValueParser::new())]
    detach: bool,
    #[arg(long = detach::CHILD_FLAG, hide = true)]
    is_detached: bool,
}

impl Up {
    pub fn should_detach(&self) -> bool {
        self.detach && !self.is_detached
    }

    pub fn detach(&self) -> Result<()> {
        hearth_agent::ensure_root()?;
        detach::spawn(&self.server.data.ensure()?)
    }

    pub async fn run(self) -> Result<()> {
        hearth_agent::ensure_root()?;
        let mut stop = StopSignals::listen()?;
        let claim = self.server.claim().await?;
        let gateway = bind(self.server.gateway, "the gateway", "--gateway").await?;
        let calls = bind((self.advertise, 0).into(), "the node agent", "--advertise").await?;
        let (folder, gateway_address) = (claim.folder.clone(), gateway.local_addr()?);
        let mut plane = self.server.start(claim, gateway_address.port()).await?;
        plane.parts.spawn(hearth_gateway::run(
            plane.server.client(Identity::Gateway),
            gateway,
            plane.site.clone(),
        ));

        let config = self.agent_config(&folder);
        let client = plane.server.client(Identity::Node(config.name.clone()));
        let credentials = plane.keys.authority.for_server(vec![hearth_proto::agent_name(&config.name)])?;
        let (registered, mut registration) = tokio::sync::mpsc::channel(1);
        let mut agent = std::pin::pin!(
            hearth_agent::run(config, client, calls, credentials, || _ = registered.try_send(()))
        );
        loop {
            tokio::select! {
                _ = registration.recv() => {
                    plane.server.mark_ready();
                    self.greet(&plane, &folder, gateway_address)?;
                }
                result = &mut agent => return result,
                failure = plane.failure() => return Err(failure),
                () = stop.next() => break,
            }
        }
        let flag = as_flag(&folder);
        Ok(say(format_args!(
            "\nHearth has stopped, and with it the gateway. Its machines keep running.\n\
             `hearth up{flag}` takes them over again, and `hearth down{flag}` stops them."
        ))?)
    }

    fn agent_config(&self, folder: &Path) -> hearth_agent::Config {
        let folder = agent_folder(folder);
        hearth_agent::Config {
            name: self.name.clone().unwrap_or_else(|| hearth_agent::default_name(&folder)),
            folder,
            advertise: self.advertise,
            cpu: self.cpu.clone(),
            memory: self.memory.clone(),
            disk: self.disk.clone(),
            cluster_ranges: self.server.cluster_cidr.clone(),
            insecure_registries: self.insecure_registry.clone(),
        }
    }

    fn greet(&self, plane: &ControlPlane, folder: &Path, gateway: SocketAddr) -> Result<()> {
        say(format_args!(
            "Hearth is up.\n\n  \
               API       {}\n  \
               Gateway   http://{gateway}, for APP.NAMESPACE.{}\n  \
               Data      {}, with objects in {}\n\n\
             Try next, with hearth or kubectl:\n\n  \
               {}\n  \
               hearth apply -f manifests/hello.yaml\n  \
               hearth get apps\n",
            plane.url,
            plane.site.domain,
            folder.display(),
            self.server.store_name(),
            how_to_connect(&plane.kubeconfig),
        ))?;
        if self.is_detached {
            say(format_args!("It runs in the background until `hearth down{}`.", as_flag(folder)))?;
            detach::release_parent()?;
        }
        Ok(())
    }
}

/// Someone who came by sudo cannot read root's kubeconfig, and is told how to take a copy.
fn how_to_connect(kubeconfig: &Path) -> String {
    if std::env::var_os("SUDO_USER").is_none_or(|user| user == "root") {
        return format!("export KUBECONFIG={}", quoted(kubeconfig));
    }
    format!(
        "export KUBECONFIG=~/.local/share/hearth/kubeconfig\n  \
         sudo cat {} | install -D -m 600 /dev/stdin \"$KUBECONFIG\"",
        quoted(kubeconfig)
    )
}
