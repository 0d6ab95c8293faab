//! `hearth port-forward`.

use std::net::IpAddr;

use anyhow::{Context, Result};
use hearth_client::guest::Guest;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Named;
use crate::output::{self, remark, say};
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
        let (_, guest) = self.machine.open().await?;
        guest.wake().await?;
        // Only now, so that Ctrl-C still ends the wait above.
        let mut stop = StopSignals::listen()?;
        let mut listeners = JoinSet::new();
        for &(local, remote) in &self.ports {
            let listener = TcpListener::bind((self.address, local))
                .await
                .with_context(|| format!("cannot listen on {}:{local}", self.address))?;
            let address = listener.local_addr()?;
            say(format_args!("Forwarding {address} to port {remote} of {}", self.machine.name))?;
            output::event("listening", json!({"address": address, "port": remote}))?;
            listeners.spawn(accept(listener, guest.clone(), remote));
        }
        tokio::select! {
            () = stop.next() => Ok(json!({})),
            Some(failed) = listeners.join_next() => failed?,
        }
    }
}

async fn accept(listener: TcpListener, guest: Guest, port: u16) -> Result<Value> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(connections.spawn(relay(accepted?.0, guest.clone(), port))),
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn relay(mut local: TcpStream, guest: Guest, port: u16) {
    let _ = local.set_nodelay(true);
    match guest.connect(port).await {
        // Either end may hang up at any time, which is its own business.
        Ok(mut remote) => drop(tokio::io::copy_bidirectional(&mut local, &mut remote).await),
        Err(error) => {
            remark(format_args!("hearth: {error}"));
            let _ = output::event(
                "refused",
                json!({"port": port, "code": error.code(), "message": error.to_string()}),
            );
        }
    }
}
