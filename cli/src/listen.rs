//! This computer's ports and addresses.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::net::TcpListener;

/// A Hearth that is killed as it starts a machine leaves its ports with that child, until the child has run its program.
const RELEASE_WAIT: Duration = Duration::from_millis(1500);
const RETRY: Duration = Duration::from_millis(20);

pub async fn bind(address: SocketAddr, part: &str, flag: &str) -> Result<TcpListener> {
    let since = Instant::now();
    let mut bound = TcpListener::bind(address).await;
    while bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
        && since.elapsed() < RELEASE_WAIT
    {
        tokio::time::sleep(RETRY).await;
        bound = TcpListener::bind(address).await;
    }
    match bound {
        Ok(listener) => Ok(listener),
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!("{address} is already in use; give {part} another address with {flag}")
        }
        Err(error) => {
            bail!("{part} cannot listen on {address}: {error}; give it another address with {flag}")
        }
    }
}

/// Ours on the route to `other`. Nothing is sent.
pub fn address_towards(other: SocketAddr) -> Option<IpAddr> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    Some(socket.connect(other).and_then(|()| socket.local_addr()).ok()?.ip())
}
