//! This computer's ports and addresses.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Result, bail};
use tokio::net::TcpListener;

pub async fn bind(address: SocketAddr, part: &str, flag: &str) -> Result<TcpListener> {
    match TcpListener::bind(address).await {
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
