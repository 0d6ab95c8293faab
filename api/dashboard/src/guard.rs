//! Who may use the dashboard: its own user, from its own page.
//!
//! The kernel says whose socket is at the other end, so there is no token that could leak through a process list or
//! a browser's history. `Host` stops a site that has pointed its name at this computer, and `Origin` any other page.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use tokio::net::TcpListener;

use crate::Session;

/// In the kernel's tables of sockets.
const ESTABLISHED: &str = "01";

/// The user at the other end of a connection. It is looked up once, since that takes the kernel milliseconds.
#[derive(Clone, Copy)]
pub struct Peer(Option<u32>);

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        let _ = stream.io().set_nodelay(true);
        Self(stream.io().local_addr().ok().and_then(|listening| owner_of(*stream.remote_addr(), listening)))
    }
}

pub async fn admit(
    State(session): State<Arc<Session>>,
    ConnectInfo(Peer(user)): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let refusal = if !is_from_own_page(request.headers(), request.uri().path() == "/socket") {
        "The dashboard answers only its own page, at the URL that `hearth dashboard` printed.\n"
    } else if !user.is_some_and(|user| session.users.contains(&user)) {
        "This dashboard is another user's. Start your own with `hearth dashboard`.\n"
    } else {
        return next.run(request).await;
    };
    (StatusCode::FORBIDDEN, refusal).into_response()
}

/// The port may be any, since a tunnel can change it.
fn is_from_own_page(headers: &HeaderMap, needs_origin: bool) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(host) = text(header::HOST).and_then(|host| host.parse::<Authority>().ok()) else { return false };
    // Not the names under `localhost`, where Apps are served.
    let is_local = host.host() == "localhost"
        || host.host().trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    is_local && text(header::ORIGIN).map_or(!needs_origin, |origin| origin == format!("http://{host}"))
}

/// The user whose socket is connected from `peer` to `listening`.
fn owner_of(peer: SocketAddr, listening: SocketAddr) -> Option<u32> {
    // A socket of IPv6 can connect to an address of IPv4.
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .find_map(|table| owner_in(&std::fs::read_to_string(table).ok()?, peer, listening))
}

fn owner_in(table: &str, peer: SocketAddr, listening: SocketAddr) -> Option<u32> {
    table.lines().find_map(|row| match row.split_whitespace().collect::<Vec<_>>()[..] {
        // A socket that its process has closed shows as root's, with no inode.
        [_, from, to, ESTABLISHED, _, _, _, user, _, inode, ..]
            if inode != "0" && (address(from), address(to)) == (Some(peer), Some(listening)) =>
        {
            user.parse().ok()
        }
        _ => None,
    })
}

/// The kernel prints each four bytes of an address as a number.
fn address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let words = (0..digits.len() / 8).map(|at| u32::from_str_radix(digits.get(at * 8..at * 8 + 8)?, 16).ok());
    let bytes: Vec<u8> = words.collect::<Option<Vec<_>>>()?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let address =
        <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    Some((address.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_was_closed_is_nobodys() {
        let peer = "127.0.0.1:40000".parse().unwrap();
        let listening = "127.0.0.1:7090".parse().unwrap();
        let owner = |state: &str, user: u32, inode: u32| {
            let home = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
            let rows = format!(
                "0: {home}:1BB2 {home}:9C40 01 0:0 0:0 0 0 0 77 1\n1: {home}:9C40 {home}:1BB2 {state} 0:0 0:0 0 {user} 0 {inode} 1"
            );
            owner_in(&rows, peer, listening)
        };
        assert_eq!([owner("01", 1000, 78), owner("05", 0, 0), owner("01", 0, 0)], [Some(1000), None, None]);
    }
}
