//! Carries Pods' connections for the Service `kubernetes` to an API server. TLS stays between the two.
//!
//! A rule of the firewall could not do it, since a server may listen on loopback only.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use hearth_types::fleet;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::lists;
use super::ports::API_PORT;
use crate::Node;

/// A server sees them all as this host's, so one namespace must not use up this host's share.
const MOST_OF_NAMESPACE: usize = 128;
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(5);
/// A NetworkPolicy lets a Pod call the API if it lets it reach either, anywhere.
const USUAL_PORTS: [u16; 2] = [443, 6443];

/// Runs without end.
pub async fn run(node: Arc<Node>, servers: Vec<String>) {
    let mut addresses = node.network.own_address.subscribe();
    loop {
        let address = *addresses.borrow_and_update();
        let serving = async {
            match address.map(listen) {
                Some(Ok(listener)) => serve(&node, listener, servers.clone()).await,
                Some(Err(error)) => {
                    tracing::warn!("Pods cannot reach the API, since port {API_PORT} cannot be had: {error}");
                    sleep(RETRY).await;
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = serving => {}
            _ = addresses.changed() => {}
        }
    }
}

fn listen(address: Ipv4Addr) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // No link has that address until a machine runs.
    rustix::net::sockopt::set_ip_freebind(&socket, true)?;
    socket.bind((address, API_PORT).into())?;
    socket.listen(1024)
}

async fn serve(node: &Arc<Node>, listener: TcpListener, mut servers: Vec<String>) {
    let mut lists = std::pin::pin!(lists::follow(node, fleet::SERVERS));
    let mut shares: HashMap<String, Weak<()>> = HashMap::new();
    let mut relays = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(list) = lists.next() => {
                if !list.is_empty() {
                    servers = list.into_values().collect();
                }
                continue;
            }
            Some(_) = relays.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let Ok((client, from)) = accepted else {
            // Descriptors have run out, and would have again at once.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let IpAddr::V4(from) = from.ip() else { continue };
        let Some(caller) = node.directory.get(from) else { continue };
        if caller.policy.pod.is_none() || !USUAL_PORTS.into_iter().any(|port| caller.policy.may_call(port)) {
            continue;
        }
        shares.retain(|_, share| share.strong_count() > 0);
        let share = shares.get(&caller.namespace).and_then(Weak::upgrade).unwrap_or_default();
        shares.insert(caller.namespace, Arc::downgrade(&share));
        if Arc::strong_count(&share) <= MOST_OF_NAMESPACE {
            relays.spawn(relay(node.clone(), client, servers.clone(), share));
        }
    }
}

async fn relay(
    node: Arc<Node>,
    mut client: TcpStream,
    mut servers: Vec<String>,
    _share: Arc<()>,
) -> io::Result<()> {
    fastrand::shuffle(&mut servers);
    for url in servers {
        let server = url.trim_start_matches("https://").trim_end_matches('/').to_owned();
        if let Ok(Ok(mut server)) =
            node.outside.spawn(async { timeout(CONNECT_DEADLINE, TcpStream::connect(server)).await }).await?
        {
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            // A Pod that is gone sends no word of that.
            rustix::net::sockopt::set_socket_keepalive(&client, true)?;
            rustix::net::sockopt::set_tcp_keepidle(&client, Duration::from_secs(30))?;
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    Ok(())
}
