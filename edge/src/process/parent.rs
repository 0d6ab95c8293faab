//! The side of `hearth up` and `hearth node`.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hearth_client::Client;
use hearth_client::retry::Backoff;
use hearth_types::Site;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Signal, kill_process};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use super::api;
use super::child::NAMES_TABLE;
use super::control::{self, Answer, Channel, GatewaySettings, Request, Settings, State};
use super::sockets::{Sockets, tcp_name};
use crate::gateway::{self, Metrics};

/// The first argument with which Hearth runs its own program as the edge.
pub const EDGE_COMMAND: &str = "edge";
const LOG: &str = "edge.log";
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const SCRAPE_DEADLINE: Duration = Duration::from_millis(250);

/// What the edge may ask of the API.
pub struct Clients {
    /// The Host that `node` speaks for.
    pub host: String,
    pub node: Client,
    pub gateway: Option<Client>,
}

pub struct Edge {
    data_folder: PathBuf,
    settings: Settings,
    address: Option<Ipv4Addr>,
    /// Clients wait in their queues if the edge has to be started again.
    sockets: Sockets,
    /// Those of the edge that was found, until it is known which are still wanted.
    found: Sockets,
    gateway_sockets: Vec<String>,
    /// An edge ran before this process did.
    was_found: bool,
    tasks: JoinSet<()>,
}

/// A Hearth that never got as far as being a host leaves no edge of its making behind.
impl Drop for Edge {
    fn drop(&mut self) {
        if !self.was_found && self.address.is_none() {
            let _ = end(&self.data_folder);
        }
    }
}

fn describe(data_folder: &Path) -> io::Result<(State, Sockets)> {
    let channel = Channel::connect(data_folder, ANSWER_DEADLINE)?;
    channel.send(&Request::Describe, &[])?;
    channel.receive_state().inspect_err(|_| kill(&channel))
}

/// One that does not answer would keep its ports for ever.
fn kill(channel: &Channel) {
    if let Ok(peer) = socket_peercred(&channel.0) {
        let _ = kill_process(peer.pid, Signal::KILL);
    }
}

impl Edge {
    /// Takes copies of the sockets of the edge that runs already, if one does. `holder` is for a Hearth without root.
    pub fn find(data_folder: &Path, agent_folder: PathBuf, holder: Option<i32>) -> Result<Self> {
        let folder = control::folder(data_folder);
        hearth_disk::reserve::with_room(data_folder, || {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)
        })?;
        let program = Path::new("/proc/self/exe").metadata()?;
        let build = format!("{} {} {} {}", program.dev(), program.ino(), program.size(), program.mtime());
        let described = describe(data_folder);
        let was_found = described.is_ok();
        let (state, mut found) = described.unwrap_or_default();
        // The rest are on the machines' network, which is another if its holder is.
        let mut sockets = Sockets::default();
        let address = state.address.filter(|_| state.settings.holder == holder);
        if let Some(address) = address {
            let is_inside = |name: &str| {
                [hearth_agent::NAMES_PORT, hearth_agent::RELAY_PORT, hearth_agent::EGRESS_PORT]
                    .iter()
                    .any(|port| name.ends_with(&format!(" {address}:{port}")))
            };
            sockets.0.extend(found.0.extract_if(.., |name, _| is_inside(name)));
        }
        let settings = Settings { build, agent_folder, host: String::new(), holder, gateway: None };
        Ok(Self {
            data_folder: data_folder.into(),
            settings,
            address,
            sockets,
            found,
            gateway_sockets: Vec::new(),
            was_found,
            tasks: JoinSet::new(),
        })
    }

    /// Gives the gateway a socket: first its plain one, and then any for TLS. `bind` makes one that the earlier edge does not have.
    pub async fn add_listener(
        &mut self,
        address: SocketAddr,
        bind: impl AsyncFnOnce() -> Result<TcpListener>,
    ) -> Result<SocketAddr> {
        let name = tcp_name(address);
        let listener: std::net::TcpListener = match self.found.0.remove(&name) {
            Some(socket) => socket.into(),
            None => {
                // The same port on another address cannot be had while the earlier edge has it.
                if self
                    .found
                    .0
                    .extract_if(.., |other, _| other.ends_with(&format!(":{}", address.port())))
                    .count()
                    > 0
                {
                    end(&self.data_folder)?;
                }
                bind().await?.into_std()?
            }
        };
        let bound = listener.local_addr()?;
        self.sockets.0.insert(name.clone(), listener.into());
        self.gateway_sockets.push(name);
        Ok(bound)
    }

    /// The gateway's metrics, which are asked for at each scrape.
    pub fn metrics(&self) -> Metrics {
        let data_folder = self.data_folder.clone();
        Metrics(Box::new(move || {
            match Channel::connect(&data_folder, SCRAPE_DEADLINE).ok()?.ask(&Request::Totals) {
                Ok(Answer::Totals(totals)) => Some(totals),
                _ => None,
            }
        }))
    }

    /// Returns once an edge of this build serves. `gateway` is for one that has a gateway.
    pub async fn start(&mut self, clients: Clients, gateway: Option<(Site, gateway::Options)>) -> Result<()> {
        self.found = Sockets::default();
        self.settings.host = clients.host;
        let mut names = self.gateway_sockets.iter().cloned();
        self.settings.gateway = gateway.zip(names.next()).map(|((site, options), plain)| {
            // The edge is not told that, and must be found to have the same settings.
            let site = Site { has_acme: false, ..site };
            GatewaySettings { site, plain, tls: names.next(), options }
        });
        let folder = control::folder(&self.data_folder);
        for (socket, client) in [(api::NODE, Some(clients.node)), (api::GATEWAY, clients.gateway)] {
            if let Some(client) = client {
                self.tasks.spawn(api::serve(hearth_agent::sockets::listen(&folder, socket)?, client));
            }
        }
        self.ensure().await.context("cannot start the gateway and the name server")
    }

    async fn ensure(&self) -> Result<()> {
        let data_folder = self.data_folder.clone();
        if spawn_blocking(move || describe(&data_folder))
            .await?
            .is_ok_and(|(state, _)| state.settings == self.settings)
        {
            return Ok(());
        }
        let log_path = self.data_folder.join(LOG);
        let log = hearth_disk::lines::open(&log_path)
            .with_context(|| format!("cannot write {}", log_path.display()))?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("hearth").arg(EDGE_COMMAND).arg(&self.data_folder).current_dir("/");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(log);
        // Out of reach of the terminal's Ctrl-C. The runtime collects it when it ends.
        let mut child = command.process_group(0).spawn()?;
        drop(command);
        tokio::spawn(async move { child.wait().await });
        let channel = Channel(ours);
        channel.send_state(&self.settings, self.address, &self.sockets)?;
        let answer = spawn_blocking(move || channel.receive::<Answer>()).await?;
        answer.map(drop).map_err(|_| anyhow::anyhow!("it has ended; see {}", log_path.display()))
    }

    /// Tells the edge its address, and starts it again whenever it ends. It returns only with an error that trying again cannot mend.
    pub async fn supervise(mut self, mut address: watch::Receiver<Option<Ipv4Addr>>) -> anyhow::Error {
        let mut backoff = Backoff::default();
        loop {
            self.address = (*address.borrow_and_update()).or(self.address);
            let connection = match self.connect().await {
                Ok(Ok(connection)) => connection,
                Ok(Err(why)) => return anyhow::anyhow!(why),
                Err(error) => {
                    tracing::warn!("the gateway and the name server do not run: {error:#}; trying again");
                    backoff.wait().await;
                    continue;
                }
            };
            backoff.reset();
            tokio::select! {
                Ok(()) = address.changed() => {}
                _ = connection.readable() => tracing::warn!("the edge has ended, and is started again; see {LOG}"),
            }
        }
    }

    /// Gives a connection that ends when the edge does, or why that cannot listen.
    async fn connect(&self) -> Result<Result<tokio::net::UnixStream, String>> {
        self.ensure().await?;
        if let Some(address) = self.address {
            let channel = Channel::connect(&self.data_folder, ANSWER_DEADLINE)?;
            if let Answer::Failed(why) =
                spawn_blocking(move || channel.ask(&Request::Listen(address))).await??
            {
                return Ok(Err(why));
            }
        }
        Ok(Ok(hearth_agent::sockets::connect(&control::folder(&self.data_folder), control::SOCKET).await?))
    }
}

/// Ends the edge of a data folder, and waits until its ports are free. Safe to repeat.
fn end(data_folder: &Path) -> Result<()> {
    let channel = match Channel::connect(data_folder, ANSWER_DEADLINE) {
        Ok(channel) => channel,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Ok(());
        }
        Err(error) => return Err(error).context("cannot reach the edge"),
    };
    let has_ended = || channel.receive::<Answer>().is_err_and(|error| error.kind() != ErrorKind::WouldBlock);
    let _ = channel.ask(&Request::Stop);
    if !has_ended() {
        kill(&channel);
        if !has_ended() {
            bail!("the edge does not end");
        }
    }
    Ok(())
}

/// For when the machines are stopped, and so what it has saved of them is of no more use.
pub fn stop(data_folder: &Path) -> Result<()> {
    end(data_folder)?;
    for table in [data_folder.join(gateway::TABLE), control::folder(data_folder).join(NAMES_TABLE)] {
        let _ = std::fs::remove_file(table);
    }
    Ok(())
}
