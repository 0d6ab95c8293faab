//! `hearth dashboard`.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::listen::bind;
use crate::objects::Connection;
use crate::output::{event, say};
use crate::signals::StopSignals;

const USUAL_PORT: u16 = 7090;

#[derive(clap::Args)]
pub struct Dashboard {
    /// Where the page is served, which must be a loopback address [default: 127.0.0.1:7090, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS", value_parser = loopback)]
    listen: Option<SocketAddr>,
    /// Print the URL, and start no browser
    #[arg(long)]
    no_open: bool,
    /// Let this local user use the page too, with your rights. The user who ran sudo always may
    #[arg(long, value_name = "UID")]
    allow_user: Vec<u32>,
    #[command(flatten)]
    connection: Connection,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback()).ok_or(
        "must be a loopback address such as 127.0.0.1:7090; from another computer, run `hearth dashboard` there or use `ssh -L`",
    )
}

impl Dashboard {
    pub async fn run(self) -> Result<Value> {
        let mut stop = StopSignals::listen()?;
        let cluster = self.connection.open().await?;
        let listener = match self.listen {
            Some(address) => bind(address, "the dashboard", "--listen").await?,
            None => match TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?
                }
                bound => bound.context("the dashboard cannot listen")?,
            },
        };
        let url = format!("http://{}", listener.local_addr()?);
        let own = rustix::process::geteuid();
        let sudoer =
            std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()).filter(|_| own.is_root());
        let users = self.allow_user.into_iter().chain([own.as_raw()]).chain(sudoer).collect();
        let session = hearth_dashboard::Session {
            client: cluster.hearth,
            namespace: cluster.namespace,
            server: cluster.server,
            users,
        };
        say(format_args!("The dashboard is at {url}. Stop it with Ctrl-C."))?;
        event("ready", json!({"url": url}))?;
        // A browser that root starts would run as root.
        if !self.no_open && !own.is_root() {
            let mut opener = tokio::process::Command::new("xdg-open");
            // With no desktop, the URL above is all that is needed.
            let _ = opener
                .arg(&url)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn();
        }
        tokio::select! {
            ended = hearth_dashboard::serve(listener, session) => ended.context("the dashboard ended")?,
            () = stop.next() => {}
        }
        Ok(json!({}))
    }
}
