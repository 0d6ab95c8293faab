//! Holds an older git to the addresses that were judged. Before 2.37 it has no setting for that, and would look the
//! host up again. So it gets a SOCKS4a proxy that leads to those addresses, whatever name it asks for.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Git makes five requests at once to a server of plain files.
const MOST_CONNECTIONS: usize = 16;
/// A request has this many bytes, and then a user and a host, each of which ends in a NUL.
const HEAD_BYTES: usize = 8;
const REQUEST_BYTES: u64 = 1024;
const GRANTED: u8 = 0x5a;
const REJECTED: u8 = 0x5b;

/// It serves until it is dropped.
pub struct Relay {
    /// For git's setting `http.proxy`.
    pub url: String,
    _task: JoinSet<()>,
}

impl Relay {
    pub async fn to(addresses: Vec<SocketAddr>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("socks4a://{}", listener.local_addr()?);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, addresses.clone()));
                if connections.len() == MOST_CONNECTIONS {
                    connections.join_next().await;
                }
            }
        });
        Ok(Self { url, _task: task })
    }
}

async fn carry(client: TcpStream, addresses: Vec<SocketAddr>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut request = (&mut client).take(REQUEST_BYTES);
    request.read_exact(&mut [0; HEAD_BYTES]).await?;
    for _field in ["user", "host"] {
        request.read_until(0, &mut Vec::new()).await?;
    }
    let server = TcpStream::connect(&addresses[..]).await;
    let verdict = if server.is_ok() { GRANTED } else { REJECTED };
    client.write_all(&[0, verdict, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server?).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::process::Command;

    use super::*;

    #[tokio::test]
    async fn git_reaches_the_given_address_under_a_name_that_it_cannot_look_up() {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let relay = Relay::to(vec![server.local_addr().unwrap()]).await.unwrap();
        let mut command = Command::new("git");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).kill_on_drop(true);
        command.args(["-c", &format!("http.proxy={}", relay.url), "ls-remote", "http://forge.invalid/shop"]);
        let first_line = async {
            let (connection, _) = server.accept().await.unwrap();
            BufReader::new(connection).lines().next_line().await.unwrap().unwrap()
        };
        tokio::select! {
            line = first_line => assert!(line.starts_with("GET /shop/info/refs"), "{line}"),
            ended = command.output() => panic!("{ended:?}"),
        }
    }
}
