//! The edge's own side.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hearth_agent::directory::Directory;
use hearth_agent::{EGRESS_PORT, NAMES_PORT, RELAY_PORT};
use hearth_client::events::Recorder;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::api;
use super::control::{self, Answer, Channel, Request, Settings};
use super::sockets::Sockets;
use crate::egress::Egress;
use crate::gateway::{self, Gateway, Listeners, Totals};
use crate::names;
use crate::refusals::Refusals;
use crate::relay::Relay;

/// In the edge's folder.
pub const NAMES_TABLE: &str = "names.json";
const HANDOVER_DEADLINE: Duration = Duration::from_secs(5);

struct Edge {
    settings: Settings,
    data_folder: PathBuf,
    names: Arc<names::Server>,
    relay: Relay,
    egress: Arc<Egress>,
    listening: Mutex<Listening>,
    /// The questions and the relays that are under way.
    open: TaskTracker,
    retiring: CancellationToken,
    stopping: CancellationToken,
    /// Its threads are on the machines' network.
    inside: Handle,
}

struct Listening {
    sockets: Sockets,
    address: Option<Ipv4Addr>,
    task: Option<AbortOnDropHandle<()>>,
}

/// Its parent is on its standard input. This must run on the machines' network, and `outside` on the host's own.
pub async fn run(data_folder: PathBuf, outside: Handle) -> Result<()> {
    let parent = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let (state, sockets) = parent.receive_state().context("only Hearth starts its edge")?;
    let folder = control::folder(&data_folder);
    let agent_folder = &state.settings.agent_folder;
    let node_client = api::client(folder.clone(), api::NODE);
    let (events, writing) = Recorder::on_host(node_client.kube(), "edge", Some(state.settings.host.clone()));
    let refusals = Arc::new(Refusals::new(events));
    let edge = Arc::new(Edge {
        egress: Egress::new(agent_folder, node_client.clone(), outside.clone(), refusals.clone()),
        names: names::Server::new(Directory::of(agent_folder), outside, refusals),
        relay: Relay::new(agent_folder),
        settings: state.settings,
        data_folder,
        listening: Mutex::new(Listening { sockets, address: None, task: None }),
        open: TaskTracker::new(),
        retiring: CancellationToken::new(),
        stopping: CancellationToken::new(),
        inside: Handle::current(),
    });
    let mut parts = JoinSet::new();
    let names = edge.names.clone();
    parts.spawn(writing);
    parts.spawn(async move { names.follow(node_client).await });
    let table = folder.join(NAMES_TABLE);
    let (gateway, ()) = tokio::join!(edge.start_gateway(), edge.names.prepare(&table));
    let gateway = gateway?;
    if let Some(address) = state.address {
        edge.listen(address)?;
    }
    edge.take_over(&folder)?;
    let _ = parent.send(&Answer::Done, &[]);

    let serving = async {
        let requests = async {
            if let Some((gateway, listeners)) = gateway {
                gateway.serve(listeners, edge.retiring.clone()).await;
                anyhow::ensure!(edge.retiring.is_cancelled(), "the gateway has ended");
            }
            Ok(())
        };
        let names = async {
            edge.retiring.run_until_cancelled(edge.names.keep_saved(table)).await;
            edge.open.close();
            edge.open.wait().await;
            Ok(())
        };
        tokio::try_join!(requests, names).map(drop)
    };
    tokio::select! {
        ended = serving => ended,
        () = edge.stopping.cancelled() => Ok(()),
        ended = parts.join_next() => Err(anyhow!("a part of the edge has ended: {ended:?}")),
    }
}

impl Edge {
    async fn start_gateway(&self) -> Result<Option<(Gateway, Listeners)>> {
        let Some(wanted) = &self.settings.gateway else { return Ok(None) };
        let listener = |name: &String| self.listening.lock().sockets.listener(name);
        let listeners = Listeners {
            plain: listener(&wanted.plain)?,
            tls: wanted.tls.as_ref().map(listener).transpose()?,
        };
        let settings = gateway::Settings {
            site: wanted.site.clone(),
            options: wanted.options.clone(),
            host: self.settings.host.clone(),
            data_folder: self.data_folder.clone(),
            agent_folder: self.settings.agent_folder.clone(),
        };
        let client = api::client(control::folder(&self.data_folder), api::GATEWAY);
        Ok(Some((Gateway::start(client, settings, &listeners).await?, listeners)))
    }

    fn listen(&self, address: Ipv4Addr) -> Result<()> {
        let mut listening = self.listening.lock();
        if listening.address == Some(address) {
            return Ok(());
        }
        let sockets = &mut listening.sockets;
        let failed = || format!("the machines' name server cannot listen on port {NAMES_PORT}");
        let datagrams = sockets.udp((address, NAMES_PORT).into()).with_context(failed)?;
        let streams = sockets.tcp((address, NAMES_PORT).into()).with_context(failed)?;
        let relays = sockets
            .tcp((address, RELAY_PORT).into())
            .with_context(|| format!("the edge cannot listen on port {RELAY_PORT}"))?;
        let calls = sockets
            .tcp((address, EGRESS_PORT).into())
            .with_context(|| format!("the edge cannot listen on port {EGRESS_PORT}"))?;
        let egress = self.egress.clone();
        let names = self.names.clone();
        let relay = self.relay.clone();
        let open = self.open.clone();
        let task = tokio::spawn(async move {
            tokio::join!(
                names.listen(datagrams, streams, &open),
                relay.serve(relays, &open),
                egress.serve(calls, &open)
            );
        });
        listening.task = Some(AbortOnDropHandle::new(task));
        listening.address = Some(address);
        Ok(())
    }

    /// Puts this edge in the place of the one before it. Two that start at once take turns, and so the first one retires too.
    fn take_over(self: &Arc<Self>, folder: &Path) -> Result<()> {
        let turn = File::open(folder)?;
        turn.lock()?;
        let earlier = Channel::connect(&self.data_folder, HANDOVER_DEADLINE);
        let listener = hearth_agent::sockets::listen(folder, control::SOCKET)?.into_std()?;
        listener.set_nonblocking(false)?;
        let edge = self.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let edge = edge.clone();
                std::thread::spawn(move || edge.obey(&Channel(stream)));
            }
        });
        if let Ok(earlier) = earlier {
            earlier.send(&Request::Retire, &[])?;
        }
        Ok(())
    }

    fn obey(&self, channel: &Channel) -> io::Result<()> {
        loop {
            let answer = match channel.receive()?.0 {
                Request::Describe => {
                    let listening = self.listening.lock();
                    channel.send_state(&self.settings, listening.address, &listening.sockets)?;
                    continue;
                }
                Request::Listen(address) => self.listen_from_elsewhere(address),
                Request::Totals => Answer::Totals(Totals::current()),
                Request::Retire => {
                    self.retire();
                    return Ok(());
                }
                Request::Stop => {
                    self.stopping.cancel();
                    Answer::Done
                }
            };
            channel.send(&answer, &[])?;
        }
    }

    /// Every thread that the runtime's have made is on the machines' network too.
    fn listen_from_elsewhere(&self, address: Ipv4Addr) -> Answer {
        let _runtime = self.inside.enter();
        self.listen(address).map_or_else(|error| Answer::Failed(format!("{error:#}")), |()| Answer::Done)
    }

    /// It finishes what it has begun, but does not outlast the last of its successors.
    fn retire(&self) {
        *self.listening.lock() = Listening { sockets: Sockets::default(), address: None, task: None };
        self.retiring.cancel();
        while let Ok(successor) = Channel::connect(&self.data_folder, control::FOR_EVER) {
            let _ = successor.receive::<Answer>();
        }
        self.stopping.cancel();
    }
}
