//! Holds the ports of this host that Services have, so that none is taken from another program or by one.
//!
//! The kernel sends a connection on before it gets here, unless it is to a loopback address or the agent has no root. Those we relay.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use hearth_types::kubernetes::Protocol;
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::rules::{Frontend, HostPort, Route};

const MOST_RELAYS: usize = 1024;

#[derive(Default)]
struct Destination {
    backends: Vec<SocketAddrV4>,
    clients: Vec<Ipv4Net>,
}

struct Held {
    destination: Arc<Mutex<Destination>>,
    _socket: AbortOnDropHandle<()>,
}

pub struct HostPorts {
    /// Its threads are on the host's own network.
    outside: Handle,
    held: BTreeMap<HostPort, Held>,
}

impl HostPorts {
    pub fn new(outside: Handle) -> Self {
        Self { outside, held: BTreeMap::new() }
    }

    pub fn has(&self, port: HostPort) -> bool {
        self.held.contains_key(&port)
    }

    /// Takes the ports of these routes, and lets go of the others. Gives each Service whose port is not free.
    pub async fn hold(&mut self, routes: &[Route]) -> Vec<(ObjectReference, String)> {
        let mut earlier = std::mem::take(&mut self.held);
        let mut refusals = Vec::new();
        for route in routes {
            let Frontend::Host(port) = route.frontend else { continue };
            let held = match earlier.remove(&port) {
                Some(held) => Ok(held),
                None => self.take(port).await,
            };
            match held {
                Ok(held) => {
                    *held.destination.lock() =
                        Destination { backends: route.backends.clone(), clients: route.clients.clone() };
                    self.held.insert(port, held);
                }
                Err(error) => refusals.push((
                    route.service.clone(),
                    format!("cannot have port {} of this host: {error}", port.1),
                )),
            }
        }
        refusals
    }

    async fn take(&self, (protocol, number): HostPort) -> io::Result<Held> {
        let address = (Ipv4Addr::UNSPECIFIED, number);
        let destination = Arc::<Mutex<Destination>>::default();
        let task = match protocol {
            Protocol::Tcp => tokio::spawn(relay(
                self.outside.spawn(TcpListener::bind(address)).await??,
                destination.clone(),
            )),
            Protocol::Udp => {
                let socket = self.outside.spawn(UdpSocket::bind(address)).await??;
                tokio::spawn(async move {
                    let _held = socket;
                    std::future::pending().await
                })
            }
        };
        Ok(Held { destination, _socket: AbortOnDropHandle::new(task) })
    }
}

async fn relay(listener: TcpListener, destination: Arc<Mutex<Destination>>) {
    let mut relays = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = relays.join_next() => continue,
            accepted = listener.accept(), if relays.len() < MOST_RELAYS => accepted,
        };
        let Ok((mut client, from)) = accepted else {
            // Descriptors have run out, and would have again at once.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Destination { backends, clients } = &*destination.lock();
        let is_allowed = clients.is_empty()
            || matches!(from.ip(), IpAddr::V4(from) if clients.iter().any(|range| range.contains(&from)));
        if let Some(backend) = fastrand::choice(backends).copied().filter(|_| is_allowed) {
            relays.spawn(async move {
                let mut server = TcpStream::connect(backend).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    }
}
