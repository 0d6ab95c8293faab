//! `hearth node`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use hearth_edge::process::{Clients, Edge};
use hearth_types::fleet::Role;
use serde_json::{Value, json};

use super::membership::Joining;
use super::status;
use crate::host::agent::Agent;
use crate::host::data::{DataFolder, Lock, agent_folder};
use crate::host::server::new_metrics;
use crate::listen::{address_towards, bind};
use crate::output::{event, say};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Node {
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    data: DataFolder,
    /// The address at which servers and other hosts reach this one [default: that of the route to the server]
    #[arg(long, env = "HEARTH_ADVERTISE", value_name = "IP")]
    advertise: Option<Ipv4Addr>,
    /// The port on which servers call this agent
    #[arg(long, env = "HEARTH_AGENT_PORT", value_name = "PORT", default_value = "7444")]
    agent_port: u16,
    /// Where /healthz, /readyz and /metrics are served, with no TLS and no credentials
    #[arg(long, env = "HEARTH_NODE_STATUS", value_name = "ADDRESS", default_value = "127.0.0.1:7445")]
    status: SocketAddr,
    #[command(flatten)]
    agent: Agent,
}

impl Node {
    pub async fn run(self) -> Result<Value> {
        ensure!(
            rustix::process::geteuid().is_root(),
            "a host of a fleet needs root, for its network; `hearth up` runs one host without"
        );
        let mut stop = StopSignals::listen()?;
        let folder = self.data.ensure()?;
        Lock::hold_until_exit(&folder)?;
        hearth_disk::reserve::keep(&folder)?;
        // Before the name is taken, so that a port in use leaves no Host behind.
        let calls =
            bind((Ipv4Addr::UNSPECIFIED, self.agent_port).into(), "the node agent", "--agent-port").await?;
        let status = bind(self.status, "its status", "--status").await?;
        let metrics = new_metrics();
        let is_ready = Arc::new(AtomicBool::new(false));
        let membership = self.joining.open(&folder, Role::Node, self.agent.name(&folder)).await?;
        let welcome = membership.welcome();
        let advertise = match self.advertise {
            Some(address) => address.into(),
            None => towards(&welcome.servers)
                .await
                .context("there is no IPv4 route to any server; give this host's address with --advertise")?,
        };
        let config = self.agent.config(
            &folder,
            advertise,
            welcome.servers,
            welcome.cluster_ranges,
            metrics.clone(),
        )?;
        let mut edge = Edge::find(&folder, agent_folder(&folder), None)?;
        edge.start(Clients { host: config.name.clone(), node: membership.client(), gateway: None }, None)
            .await?;
        let edge = edge.supervise(config.own_address.subscribe());
        let name = config.name.clone();
        let flag = is_ready.clone();
        let own_folder = folder.clone();
        let registered = move || {
            crate::host::shutdown::stop_machines_at_shutdown(&own_folder);
            flag.store(true, Ordering::Relaxed);
            let _ = say(format_args!("The Host {name} has joined, at {advertise}."))
                .and(event("ready", json!({"host": name, "address": advertise})));
        };
        let revoked = tokio::select! {
            ended = hearth_agent::run(config, membership.client(), calls, membership.credentials(), registered) => return ended.map(|()| Value::Null),
            failure = status::serve(status, metrics, is_ready) => return Err(failure),
            failure = edge => return Err(failure),
            () = stop.next() => return Ok(json!({})),
            revoked = membership.maintain() => revoked,
        };
        // The cluster has given them up, and may give their addresses to another host.
        hearth_agent::down(&agent_folder(&folder)).await?;
        hearth_edge::process::stop(&folder)?;
        Err(revoked)
    }
}

async fn towards(servers: &[String]) -> Option<IpAddr> {
    for authority in servers.iter().filter_map(|url| url.strip_prefix("https://")) {
        if let Some(ours) =
            tokio::net::lookup_host(authority).await.into_iter().flatten().find_map(address_towards)
        {
            return Some(ours);
        }
    }
    None
}
