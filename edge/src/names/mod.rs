//! The name server of this host's machines. It answers for Apps and Services from watches, and asks for all else as the host does.
//!
//! It keeps what it knows while the API server is away. It caches no other answer, so machines cannot affect each other's.

mod answer;
pub mod fuzz;
mod services;
mod wire;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hearth_agent::directory::Directory;
use hearth_agent::resolver::Settings;
use hearth_client::Client;
use hearth_client::watch::changes;
use hickory_proto::op::{Message, MessageType, ResponseCode};
use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::answer::{Names, Verdict, reply};
use self::wire::Transport;
use crate::refusals::Refusals;
use crate::saved;
use crate::shares::Shares;

/// Open questions and connections, of one machine and of all. More are dropped, and asked again.
const MOST_OF_ONE: usize = 128;
const MOST_OF_ALL: usize = 4096;
/// Of those, the connections. They last longer, and must leave room for the rest.
const MOST_CONNECTIONS: usize = 1024;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(20);

pub struct Server {
    directory: Directory,
    names: RwLock<Names>,
    /// Its threads are on the host's own network.
    outside: Handle,
    refusals: Arc<Refusals>,
    changes: watch::Sender<()>,
}

impl Server {
    pub fn new(directory: Directory, outside: Handle, refusals: Arc<Refusals>) -> Arc<Self> {
        Arc::new(Self {
            directory,
            names: RwLock::default(),
            outside,
            refusals,
            changes: watch::Sender::default(),
        })
    }

    /// Runs without end.
    pub async fn follow(&self, client: Client) {
        let mut names = changes(Api::all(client.kube()), Config::default());
        let mut services = changes(Api::all(client.kube()), Config::default());
        let mut slices = changes(Api::all(client.kube()), Config::default());
        loop {
            tokio::select! {
                Some(change) = names.next() => self.names.write().see(change),
                Some(change) = services.next() => self.names.write().services.see_service(change),
                Some(change) = slices.next() => self.names.write().services.see_slice(change),
                else => return,
            }
            self.changes.send_replace(());
        }
    }

    /// Waits a moment for the names, and then goes by those that were saved.
    pub async fn prepare(&self, table: &std::path::Path) {
        let mut changes = self.changes.subscribe();
        let _ = timeout(saved::PATIENCE, changes.wait_for(|()| self.names.read().is_complete())).await;
        let mut names = self.names.write();
        if !names.is_complete() {
            names.fall_back_on(saved::load(table).unwrap_or_default());
        }
    }

    /// Runs without end.
    pub async fn keep_saved(&self, table: PathBuf) {
        let mut changes = self.changes.subscribe();
        changes.mark_changed();
        saved::keep(table, changes, || Some(self.names.read().clone()).filter(Names::is_complete)).await;
    }

    /// Runs without end. The questions that it has taken are answered also after it has been dropped.
    pub async fn listen(self: &Arc<Self>, datagrams: UdpSocket, streams: TcpListener, tasks: &TaskTracker) {
        let datagrams = Arc::new(datagrams);
        let mut buffer = vec![0; wire::DATAGRAM_BYTES];
        let mut shares = Shares::new(MOST_OF_ONE, MOST_OF_ALL);
        let connections = Arc::new(());
        loop {
            tokio::select! {
                biased;
                received = datagrams.recv_from(&mut buffer) => {
                    let Ok((length, from)) = received else { continue };
                    let Some(share) = shares.take(from.ip()) else { continue };
                    let server = self.clone();
                    let socket = datagrams.clone();
                    let question = buffer[..length].to_vec();
                    tasks.spawn(async move {
                        if let Some(answer) = server.answer(question, from.ip(), Transport::Udp).await {
                            let _ = socket.send_to(&answer, from).await;
                        }
                        drop(share);
                    });
                }
                accepted = streams.accept() => {
                    let Ok((stream, from)) = accepted else {
                        // Descriptors have run out, and would have again at once.
                        tokio::time::sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    let share = shares.take(from.ip()).filter(|_| Arc::strong_count(&connections) <= MOST_CONNECTIONS);
                    let Some(share) = share else { continue };
                    let server = self.clone();
                    let connection = connections.clone();
                    tasks.spawn(async move {
                        let _ = timeout(CONNECTION_LIFETIME, server.converse(stream, from.ip())).await;
                        drop((share, connection));
                    });
                }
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
        let asker = self.directory.get(from)?;
        let request = Message::from_vec(&question)
            .ok()
            .filter(|request| request.metadata.message_type == MessageType::Query)?;
        let verdict =
            self.names.read().decide(&request, from, &asker.namespace, &asker.policy, &Settings::current());
        let forward = async |question, servers| {
            AbortOnDropHandle::new(self.outside.spawn(wire::forward(question, servers, transport)))
                .await
                .ok()?
        };
        let answer = match verdict {
            Verdict::Answer(answer) => answer::encode(&request, answer, transport),
            Verdict::Sealed(name) => {
                self.refusals.note(&asker, format!("a lookup of {name}"));
                reply(&request, ResponseCode::Refused).to_vec().ok()
            }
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
