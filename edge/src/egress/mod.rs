//! Calls host names for the machines whose rules name them.
//!
//! The name server gives such a machine one address for all those names, and the firewall leads that here. The name is read from
//! TLS's first message or from HTTP's `Host`, and looked up again. So a machine never chooses the address, and no shared one opens
//! more than the name that is allowed.

mod dial;
mod requests;
mod secrets;

use std::io::Cursor;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hearth_agent::directory::Directory;
use hearth_client::Client;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use self::dial::{Caller, Dialer};
use self::requests::Requests;
use crate::refusals::Refusals;
use crate::shares::Shares;

/// Open connections, of one machine and of all.
const MOST_OF_ONE: usize = 512;
const MOST_OF_ALL: usize = 8192;
const HELLO_DEADLINE: Duration = Duration::from_secs(30);
const MOST_HELLO_BYTES: usize = 64 << 10;
/// The first byte of TLS.
const HANDSHAKE: u8 = 0x16;

pub struct Egress {
    directory: Directory,
    dialer: Arc<Dialer>,
    requests: Requests,
}

impl Egress {
    /// The threads of `outside` are on the host's own network.
    pub fn new(agent_folder: &Path, cluster: Client, outside: Handle, refusals: Arc<Refusals>) -> Arc<Self> {
        let dialer = Arc::new(Dialer::new(agent_folder, outside, refusals));
        let requests = Requests::new(agent_folder, cluster, dialer.clone());
        Arc::new(Self { directory: Directory::of(agent_folder), dialer, requests })
    }

    /// Runs without end. Its connections go on after it has been dropped.
    pub async fn serve(self: &Arc<Self>, listener: TcpListener, connections: &TaskTracker) {
        let mut shares = Shares::new(MOST_OF_ONE, MOST_OF_ALL);
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                // Descriptors have run out, and would have again at once.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (IpAddr::V4(address), Some(share)) = (from.ip(), shares.take(from.ip())) else { continue };
            let egress = self.clone();
            connections.spawn(async move {
                Box::pin(egress.take(stream, address)).await;
                drop(share);
            });
        }
    }

    async fn take(&self, mut stream: TcpStream, address: Ipv4Addr) -> Option<()> {
        let port = rustix::net::sockopt::ip_original_dst(&stream).ok()?.port();
        let machine = self.directory.get(address)?;
        let caller = Caller { address, port, uid: machine.uid.clone() };
        // Without it a connection is only slower.
        let _ = stream.set_nodelay(true);
        let mut first = [0];
        timeout(HELLO_DEADLINE, stream.peek(&mut first)).await.ok()?.ok()?;
        if first != [HANDSHAKE] {
            return self.requests.serve_plain(stream, caller).await;
        }
        let (host, hello) = timeout(HELLO_DEADLINE, read_hello(&mut stream)).await.ok()??;
        if requests::headers_for(&machine, &host, port).next().is_some() {
            let (reader, writer) = stream.into_split();
            let whole = tokio::io::join(Cursor::new(hello).chain(reader), writer);
            return self.requests.serve_tls(whole, caller, host).await;
        }
        let (mut server, _) = self.dialer.dial(&caller, &host).await.ok()?;
        server.write_all(&hello).await.ok()?;
        tokio::io::copy_bidirectional(&mut stream, &mut server).await.ok().map(drop)
    }
}

/// The name that the client asks for, and all that was read to learn it.
async fn read_hello(stream: &mut TcpStream) -> Option<(String, Vec<u8>)> {
    let mut acceptor = Acceptor::default();
    let mut read = Vec::with_capacity(2048);
    let mut parsed = 0;
    while read.len() < MOST_HELLO_BYTES {
        if parsed == read.len() {
            stream.read_buf(&mut read).await.ok().filter(|count| *count > 0)?;
        }
        parsed += acceptor.read_tls(&mut &read[parsed..]).ok()?;
        if let Some(accepted) = acceptor.accept().ok()? {
            let host = accepted.client_hello().server_name()?.to_owned();
            return Some((host, read));
        }
    }
    None
}
