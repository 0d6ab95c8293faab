//! The name server of this host's machines. It answers for Apps from a watch, and asks for all else as the host does.
//!
//! It keeps what it knows while the API server is away. It caches no other answer, so machines cannot affect each other's.

mod answer;
pub mod fuzz;
mod host;
mod wire;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use hearth_client::watch::changes;
use hearth_types::service_name::ZONE;
use hickory_proto::op::{Message, MessageType, ResponseCode};
use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::answer::{Names, SEARCHED, Verdict, reply};
use self::host::Settings;
use self::wire::Transport;
use crate::Node;
use crate::network::Slot;

/// The firewall brings machines' questions here from port 53.
pub const PORT: u16 = 7053;
/// Open questions and connections, of one machine and of all. More are dropped, and asked again.
const MOST_OF_ONE: usize = 128;
const MOST_OF_ALL: usize = 4096;
/// Of those, the connections. They last longer, and must leave room for the rest.
const MOST_CONNECTIONS: usize = 1024;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(20);

/// A machine's `/etc/resolv.conf`.
pub fn resolv_conf(slot: Slot, namespace: &str) -> String {
    let mut search = vec![format!("{namespace}.{ZONE}")];
    search.extend(Settings::current().search.iter().map(|domain| format!("{domain}{SEARCHED}")));
    format!("nameserver {}\nsearch {}\n", slot.gateway(), search.join(" "))
}

struct Server {
    node: Arc<Node>,
    names: RwLock<Names>,
}

/// Runs until it cannot listen.
pub async fn serve(node: Arc<Node>) -> Result<()> {
    let (mut own_address, mut names) =
        (node.network.own_address.subscribe(), changes(Api::all(node.client.kube()), Config::default()));
    let server = Arc::new(Server { node, names: Default::default() });
    let following = async {
        while let Some(change) = names.next().await {
            server.names.write().see(change);
        }
    };
    let listening = async {
        loop {
            let address = *own_address.borrow_and_update();
            tokio::select! {
                Some(failed) = futures::future::OptionFuture::from(address.map(|address| server.listen(address))) => {
                    return failed.with_context(|| format!("the machines' name server cannot listen on port {PORT}"));
                }
                changed = own_address.changed() => changed?,
            }
        }
    };
    tokio::select! {
        () = following => Ok(()),
        failed = listening => failed,
    }
}

/// The host has the address only while some machine has a link.
fn bind(kind: SocketType, address: Ipv4Addr) -> std::io::Result<OwnedFd> {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        kind,
        SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
        None,
    )?;
    sockopt::set_ip_freebind(&socket, true)?;
    sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
    rustix::net::bind(&socket, &SocketAddr::from((address, PORT)))?;
    if kind == SocketType::STREAM {
        rustix::net::listen(&socket, MOST_OF_ONE as i32)?;
    }
    Ok(socket)
}

impl Server {
    async fn listen(self: &Arc<Self>, address: Ipv4Addr) -> std::io::Result<()> {
        let datagrams = Arc::new(UdpSocket::from_std(bind(SocketType::DGRAM, address)?.into())?);
        let streams = TcpListener::from_std(bind(SocketType::STREAM, address)?.into())?;
        let (mut tasks, mut buffer, mut shares) =
            (JoinSet::new(), vec![0; wire::DATAGRAM_BYTES], Shares::default());
        let connections = Arc::new(());
        loop {
            let has_room = tasks.len() < MOST_OF_ALL;
            tokio::select! {
                biased;
                Some(_) = tasks.join_next() => {}
                received = datagrams.recv_from(&mut buffer), if has_room => if let Ok((length, from)) = received && let Some(share) = shares.take(from.ip()) {
                    let (server, socket, question) = (self.clone(), datagrams.clone(), buffer[..length].to_vec());
                    tasks.spawn(async move {
                        if let Some(answer) = server.answer(question, from.ip(), Transport::Udp).await {
                            let _ = socket.send_to(&answer, from).await;
                        }
                        drop(share);
                    });
                },
                accepted = streams.accept(), if has_room && Arc::strong_count(&connections) <= MOST_CONNECTIONS => match accepted {
                    Ok((stream, from)) => if let Some(share) = shares.take(from.ip()) {
                        let (server, held) = (self.clone(), (share, connections.clone()));
                        tasks.spawn(async move { drop((timeout(CONNECTION_LIFETIME, server.converse(stream, from.ip())).await, held)) });
                    },
                    // Descriptors have run out, and would have again at once.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn converse(&self, mut stream: TcpStream, from: IpAddr) -> Option<()> {
        loop {
            let question = wire::read(&mut stream).await.ok()?;
            let answer = self.answer(question, from, Transport::Tcp).await?;
            wire::write(&mut stream, &answer).await.ok()?;
        }
    }

    /// `None` for what is no question, or is not from one of our machines.
    async fn answer(&self, question: Vec<u8>, from: IpAddr, transport: Transport) -> Option<Vec<u8>> {
        let IpAddr::V4(from) = from else { return None };
        let (namespace, policy) = self.node.network.identify(from)?;
        let request = Message::from_vec(&question)
            .ok()
            .filter(|request| request.metadata.message_type == MessageType::Query)?;
        let verdict = self.names.read().decide(&request, &namespace, &policy, &Settings::current());
        let forward = async |question, servers| {
            AbortOnDropHandle::new(self.node.outside.spawn(wire::forward(question, servers, transport)))
                .await
                .ok()?
        };
        let answer = match verdict {
            Verdict::Answer(answer) => answer.to_vec().ok(),
            Verdict::Forward(servers) => forward(question, servers).await,
            Verdict::ForwardAs(name, servers) => {
                let mut renamed = request.clone();
                renamed.queries[0].name = name.clone();
                let found = forward(renamed.to_vec().ok()?, servers).await;
                found.and_then(|found| {
                    answer::by_alias(&request, name, Message::from_vec(&found).ok()?, transport)
                })
            }
        };
        answer.or_else(|| reply(&request, ResponseCode::ServFail).to_vec().ok())
    }
}

/// How much each asker has open, as the count of a token's clones.
#[derive(Default)]
struct Shares(HashMap<IpAddr, Weak<()>>);

impl Shares {
    fn take(&mut self, asker: IpAddr) -> Option<Arc<()>> {
        if self.0.len() > 2 * MOST_OF_ALL {
            self.0.retain(|_, token| token.strong_count() > 0);
        }
        let token = self.0.get(&asker).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(asker, Arc::downgrade(&token));
        (Arc::strong_count(&token) <= MOST_OF_ONE).then_some(token)
    }
}
