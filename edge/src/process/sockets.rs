//! The listening sockets that pass from one edge to the next, so that none is ever closed.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, UdpSocket};

const BACKLOG: i32 = 128;

/// By a name such as `tcp 127.0.0.1:7080`.
#[derive(Default)]
pub struct Sockets(pub BTreeMap<String, OwnedFd>);

pub fn tcp_name(address: SocketAddr) -> String {
    format!("tcp {address}")
}

impl Sockets {
    pub fn listener(&self, name: &str) -> io::Result<TcpListener> {
        TcpListener::from_std(self.0.get(name).ok_or(io::ErrorKind::NotFound)?.try_clone()?.into())
    }

    /// These two are for the address that the host has among its machines, and only while one of those has a link.
    pub fn tcp(&mut self, address: SocketAddr) -> io::Result<TcpListener> {
        TcpListener::from_std(self.ensure(tcp_name(address), SocketType::STREAM, address)?.into())
    }

    pub fn udp(&mut self, address: SocketAddr) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.ensure(format!("udp {address}"), SocketType::DGRAM, address)?.into())
    }

    fn ensure(&mut self, name: String, kind: SocketType, address: SocketAddr) -> io::Result<OwnedFd> {
        if let Some(socket) = self.0.get(&name) {
            return socket.try_clone();
        }
        let socket = rustix::net::socket_with(
            AddressFamily::INET,
            kind,
            SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
            None,
        )?;
        sockopt::set_ip_freebind(&socket, true)?;
        sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
        rustix::net::bind(&socket, &address)?;
        if kind == SocketType::STREAM {
            rustix::net::listen(&socket, BACKLOG)?;
        }
        self.0.insert(name, socket.try_clone()?);
        Ok(socket)
    }
}
