//! Connections to a machine's exposed port, on this host or through the edge of another.
//!
//! A gateway sends one line of JSON to the machine's host, and gets one back. After that, the bytes are the connection's own.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hearth_agent::RELAY_PORT;
use hearth_agent::directory::{Directory, Entry};
use hearth_agent::ports::{Connection, Ports, Unreached};
use hearth_types::Digest;
use hearth_types::host::SUBNET_PREFIX;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

const LINE_BYTES: u64 = 4096;
const CONNECT_DEADLINE: Duration = Duration::from_millis(1500);
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than its host waits for a machine to wake.
const ANSWER_DEADLINE: Duration = Duration::from_secs(25);
/// Connections that have not shown a key yet.
const MOST_STRANGERS: usize = 256;

/// It holds a key, and so has no `Debug`.
#[derive(Serialize, Deserialize)]
pub struct Target {
    pub uid: String,
    pub address: Ipv4Addr,
    pub port: u16,
    pub key: String,
}

#[derive(Clone)]
pub struct Relay {
    directory: Directory,
    ports: Ports,
}

/// The address that a machine's host has among its machines.
pub fn host_of(machine: Ipv4Addr) -> Ipv4Addr {
    Ipv4Addr::from_bits((machine.to_bits() & (u32::MAX << (32 - SUBNET_PREFIX))) + 1)
}

impl Relay {
    pub fn new(agent_folder: &Path) -> Self {
        Self { directory: Directory::of(agent_folder), ports: Ports::of(agent_folder) }
    }

    fn entry(&self, target: &Target) -> Option<Entry> {
        self.directory.get(target.address).filter(|entry| entry.uid == target.uid)
    }

    /// For a gateway, which has checked that the port is exposed.
    pub async fn connect(&self, target: &Target) -> Result<Box<dyn Connection>, Unreached> {
        if self.entry(target).is_some() {
            return self.ports.connect(&target.uid, target.port).await;
        }
        let ask = async {
            let stream = timeout(CONNECT_DEADLINE, TcpStream::connect((host_of(target.address), RELAY_PORT)))
                .await
                .ok()?
                .ok()?;
            let mut stream = buffered(stream);
            write_line(&mut stream, target).await?;
            let verdict: Result<(), Unreached> =
                timeout(ANSWER_DEADLINE, read_line(&mut stream)).await.ok()??;
            Some(verdict.map(|()| Box::new(stream) as Box<dyn Connection>))
        };
        ask.await.unwrap_or(Err(Unreached::Absent))
    }

    /// Runs without end. Its connections go on after it has been dropped.
    pub async fn serve(&self, listener: TcpListener, connections: &TaskTracker) {
        let strangers = Arc::new(Semaphore::new(MOST_STRANGERS));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Descriptors have run out, and would have again at once.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = strangers.clone().try_acquire_owned() else { continue };
            let relay = self.clone();
            connections.spawn(async move {
                let mut stream = buffered(stream);
                let target = timeout(REQUEST_DEADLINE, read_line(&mut stream)).await.ok()??;
                drop(place);
                relay.pass_on(stream, &target).await
            });
        }
    }

    async fn pass_on(&self, mut gateway: BufReader<TcpStream>, target: &Target) -> Option<()> {
        let shown = Some(Digest::of(target.key.as_bytes()).to_string());
        let is_allowed = self.entry(target).is_some_and(|entry| {
            let is_exposed = entry.exposes_any_port || entry.exposed_ports.contains(&target.port);
            is_exposed && entry.relay_key_digest == shown
        });
        let connection = if is_allowed {
            self.ports.connect(&target.uid, target.port).await
        } else {
            Err(Unreached::Absent)
        };
        write_line(&mut gateway, &connection.as_ref().map(|_| ())).await?;
        tokio::io::copy_bidirectional(&mut gateway, &mut connection.ok()?).await.ok().map(drop)
    }
}

fn buffered(stream: TcpStream) -> BufReader<TcpStream> {
    // Without the first a connection is only slower. The second keeps a host that has vanished from keeping a machine awake.
    let _ = stream.set_nodelay(true);
    let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
    let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60));
    BufReader::new(stream)
}

async fn write_line(stream: &mut BufReader<TcpStream>, message: &impl Serialize) -> Option<()> {
    let line = serde_json::to_string(message).ok()? + "\n";
    stream.write_all(line.as_bytes()).await.ok()
}

async fn read_line<T: DeserializeOwned>(stream: &mut BufReader<TcpStream>) -> Option<T> {
    let mut line = String::new();
    stream.take(LINE_BYTES).read_line(&mut line).await.ok()?;
    serde_json::from_str(&line).ok()
}
