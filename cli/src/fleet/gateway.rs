//! `hearth gateway`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use hearth_edge::gateway::{self, Listeners, Metrics, Totals};
use hearth_types::Site;
use hearth_types::fleet::Role;
use serde_json::{Value, json};

use super::membership::Joining;
use super::status;
use crate::flags::dns_name;
use crate::host::data::{DataFolder, agent_folder};
use crate::host::front_door::FrontDoor;
use crate::host::server::new_metrics;
use crate::listen::bind;
use crate::output::{event, say};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Gateway {
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    data: DataFolder,
    /// The Host that this computer is [default: that of the node with the same data folder]
    #[arg(long, env = "HEARTH_NAME", value_parser = dns_name)]
    name: Option<String>,
    /// Where it listens [default: every address, on the port that Apps' URLs have]
    #[arg(long, env = "HEARTH_GATEWAY", value_name = "ADDRESS")]
    gateway: Option<SocketAddr>,
    /// Where it listens for TLS, which serves the names that have a certificate [default: every address, if the servers' --gateway-tls names a port]
    #[arg(long, env = "HEARTH_GATEWAY_TLS", value_name = "ADDRESS")]
    gateway_tls: Option<SocketAddr>,
    #[command(flatten)]
    front_door: FrontDoor,
    /// Where /healthz, /readyz and /metrics are served, with no TLS and no credentials
    #[arg(long, env = "HEARTH_GATEWAY_STATUS", value_name = "ADDRESS", default_value = "127.0.0.1:7446")]
    status: SocketAddr,
}

impl Gateway {
    pub async fn run(self) -> Result<Value> {
        let mut stop = StopSignals::listen()?;
        let folder = self.data.ensure()?;
        let options = self.front_door.options()?;
        let status = bind(self.status, "its status", "--status").await?;
        let name = self.name.unwrap_or_else(|| hearth_agent::default_name(&agent_folder(&folder)));
        let membership = self.joining.open(&folder, Role::Gateway, name.clone()).await?;
        let welcome = membership.welcome();
        let site = Site {
            domain: welcome.domain,
            port: welcome.gateway_port,
            tls_port: welcome.gateway_tls_port,
            has_acme: false,
        };
        let plain =
            bind(self.gateway.unwrap_or(([0, 0, 0, 0], site.port).into()), "the gateway", "--gateway")
                .await?;
        let tls = match self.gateway_tls.or(site.tls_port.map(|port| ([0, 0, 0, 0], port).into())) {
            Some(address) => Some(bind(address, "the gateway", "--gateway-tls").await?),
            None => None,
        };
        let address = plain.local_addr()?;
        let metrics = new_metrics();
        metrics.lock().register_collector(Box::new(Metrics(Box::new(|| Some(Totals::current())))));
        let is_ready = Arc::new(AtomicBool::new(false));
        say(format_args!("The gateway is at http://{address}, for APP.NAMESPACE.{}.", site.domain))?;
        event("ready", json!({"gateway": format!("http://{address}")}))?;
        let serving = async {
            let settings = gateway::Settings {
                site,
                options,
                host: name,
                data_folder: folder.clone(),
                agent_folder: agent_folder(&folder),
            };
            let listeners = Listeners { plain, tls };
            let gateway = gateway::Gateway::start(membership.client(), settings, &listeners).await?;
            is_ready.store(true, Ordering::Relaxed);
            gateway.serve(listeners, Default::default()).await;
            Err(anyhow!("the gateway ended"))
        };
        tokio::select! {
            failure = serving => failure,
            failure = status::serve(status, metrics, is_ready.clone()) => Err(failure),
            revoked = membership.maintain() => Err(revoked),
            () = stop.next() => Ok(json!({})),
        }
    }
}
