//! `hearth port-forward`.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use hearth_client::guest::Guest;
use hearth_types::App;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Named;
use super::target::best_replica;
use crate::objects::Cluster;
use crate::output::{self, Failure, remark, say};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct PortForward {
    #[command(flatten)]
    machine: Named,
    /// PORT, or LOCAL:REMOTE; with :REMOTE a free local port is chosen
    #[arg(required = true, value_parser = ports)]
    ports: Vec<(u16, u16)>,
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    address: IpAddr,
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Some(0) } else { local.parse().ok() };
    local.zip(remote.parse().ok().filter(|remote| *remote > 0)).ok_or("must be PORT or LOCAL:REMOTE")
}

impl PortForward {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.machine.connection.open().await?;
        let name = self.machine.name.name.clone();
        let app = self.machine.name.app(&cluster).await?;
        let destination = Arc::new(Destination { cluster, name, app });
        destination.guest().await?.wake().await?;
        // Only now, so that Ctrl-C still ends the wait above.
        let mut stop = StopSignals::listen()?;
        let mut listeners = JoinSet::new();
        for &(local, remote) in &self.ports {
            let listener = TcpListener::bind((self.address, local))
                .await
                .with_context(|| format!("cannot listen on {}:{local}", self.address))?;
            let address = listener.local_addr()?;
            say(format_args!("Forwarding {address} to port {remote} of {}", destination.name))?;
            output::event("listening", json!({"address": address, "port": remote}))?;
            listeners.spawn(accept(listener, destination.clone(), remote));
        }
        tokio::select! {
            () = stop.next() => Ok(json!({})),
            Some(failed) = listeners.join_next() => failed?,
        }
    }
}

struct Destination {
    cluster: Cluster,
    /// That of the Machine, or of the App.
    name: String,
    app: Option<App>,
}

impl Destination {
    /// For an App it is chosen anew for each connection, so that the forwarding outlasts a rollout.
    async fn guest(&self) -> Result<Guest> {
        let name = match &self.app {
            Some(app) => best_replica(&self.cluster, app).await?,
            None => self.name.clone(),
        };
        Ok(self.cluster.hearth.guest(&self.cluster.namespace, &name))
    }

    async fn connect(&self, port: u16) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        match self.guest().await?.connect(port).await {
            // A rollout may have taken that one away meanwhile.
            Err(_) if self.app.is_some() => Ok(self.guest().await?.connect(port).await?),
            connected => Ok(connected?),
        }
    }
}

async fn accept(listener: TcpListener, destination: Arc<Destination>, port: u16) -> Result<Value> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(connections.spawn(relay(accepted?.0, destination.clone(), port))),
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn relay(mut local: TcpStream, destination: Arc<Destination>, port: u16) {
    let _ = local.set_nodelay(true);
    match destination.connect(port).await {
        // Either end may hang up at any time, which is its own business.
        Ok(mut remote) => drop(tokio::io::copy_bidirectional(&mut local, &mut remote).await),
        Err(error) => {
            let message = error.to_string();
            remark(format_args!("hearth: {message}"));
            let _ = output::event(
                "refused",
                json!({"port": port, "code": Failure::of(error).code, "message": message}),
            );
        }
    }
}
