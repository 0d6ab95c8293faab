//! Connects to a host name, if the machine's rules allow the name and the address that it stands for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hearth_agent::Guarded;
use hearth_agent::directory::{Directory, Entry};
use hearth_agent::resolver::Settings;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::refusals::Refusals;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// How soon a change of rules ends a connection.
const RECHECK: Duration = Duration::from_secs(1);

/// A machine, and the port that it has called.
#[derive(Clone)]
pub struct Caller {
    pub address: Ipv4Addr,
    pub uid: String,
    pub port: u16,
}

/// What a connection was allowed for.
#[derive(Clone)]
pub struct Leave {
    caller: Caller,
    pub host: String,
    target: SocketAddrV4,
}

pub enum Failure {
    Refused,
    Unreachable(String),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub struct Dialer {
    agent_folder: PathBuf,
    outside: Handle,
    refusals: Arc<Refusals>,
}

impl Dialer {
    pub fn new(agent_folder: &Path, outside: Handle, refusals: Arc<Refusals>) -> Self {
        Self { agent_folder: agent_folder.into(), outside, refusals }
    }

    /// With its rules as they are now. `None` once another has its address.
    pub fn machine(&self, caller: &Caller) -> Option<Entry> {
        Directory::of(&self.agent_folder).get(caller.address).filter(|machine| machine.uid == caller.uid)
    }

    pub async fn dial(self: &Arc<Self>, caller: &Caller, host: &str) -> Result<(Onward, Leave), Failure> {
        let machine = self.machine(caller).ok_or(Failure::Refused)?;
        let mut failure = Failure::Refused;
        if machine.policy.is_relayed(host) {
            for address in self.on_host(resolve(host.into())).await? {
                let target = SocketAddrV4::new(address, caller.port);
                let leave = Leave { caller: caller.clone(), host: host.into(), target };
                if !self.holds(&leave) {
                    continue;
                }
                match self.on_host(connect(target)).await {
                    Ok(stream) => return Ok((self.guard(stream, leave.clone())?, leave)),
                    Err(error) => failure = error.into(),
                }
            }
        }
        if matches!(failure, Failure::Refused) {
            self.refusals.note(&machine, format!("a connection to {host}:{}", caller.port));
        }
        Err(failure)
    }

    pub fn holds(&self, leave: &Leave) -> bool {
        let Some(Entry { policy, .. }) = self.machine(&leave.caller) else { return false };
        policy.may_reach(&leave.host, leave.target, &Guarded::load(&self.agent_folder))
    }

    /// Shuts the connection down once the machine may no longer have it, whatever it carries by then.
    fn guard(self: &Arc<Self>, stream: TcpStream, leave: Leave) -> io::Result<Onward> {
        let socket = stream.as_fd().try_clone_to_owned()?;
        let dialer = self.clone();
        let watch = tokio::spawn(async move {
            while dialer.holds(&leave) {
                sleep(RECHECK).await;
            }
            let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
        });
        Ok(Onward { stream, _watch: AbortOnDropHandle::new(watch) })
    }

    async fn on_host<T: Send + 'static>(
        &self,
        work: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        AbortOnDropHandle::new(self.outside.spawn(work)).await?
    }
}

/// Without the host's own addresses, which no name opens.
async fn resolve(host: String) -> io::Result<Vec<Ipv4Addr>> {
    let mut addresses = Settings::current().listed(&host);
    if addresses.is_empty() {
        // With its last dot, the name is not tried under the host's search domains.
        for found in lookup_host((format!("{host}."), 0)).await? {
            if let SocketAddr::V4(found) = found {
                addresses.push(*found.ip());
            }
        }
    }
    let own: Vec<IpAddr> = if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect();
    addresses.retain(|address| !own.contains(&(*address).into()));
    Ok(addresses)
}

async fn connect(target: SocketAddrV4) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_DEADLINE, TcpStream::connect(target)).await??;
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    Ok(stream)
}

/// A connection that lasts no longer than its leave.
pub struct Onward {
    stream: TcpStream,
    _watch: AbortOnDropHandle<()>,
}

impl AsyncRead for Onward {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Onward {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
