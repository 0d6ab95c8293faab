//! Carries DNS messages, and passes them on as they are to the host's own servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

/// The most that clients offer to take in one datagram.
pub const DATAGRAM_BYTES: usize = 4096;
const PORT: u16 = 53;
/// How long a server has before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(700);
/// Under the 5 s after which the C library gives up.
const DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub enum Transport {
    Udp,
    Tcp,
}

pub async fn read(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub async fn write(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream
        .write_all(
            &[&u16::try_from(message.len()).map_err(io::Error::other)?.to_be_bytes()[..], message].concat(),
        )
        .await
}

/// The first answer of a server that could answer. A truncated one is passed back, for the client to ask again by TCP.
pub async fn forward(question: Vec<u8>, servers: Vec<IpAddr>, transport: Transport) -> Option<Vec<u8>> {
    const SERVER_FAILURE: u8 = 2;
    const REFUSED: u8 = 5;
    let ask_in_turn = async |(turn, server): (u32, IpAddr)| {
        sleep(HEAD_START * turn).await;
        ask(&question, (server, PORT).into(), transport).await
    };
    let mut answers = FuturesUnordered::from_iter((0..).zip(servers).map(&ask_in_turn));
    let first = async {
        while let Some(answer) = answers.next().await {
            if let Some(answer) = answer.ok().filter(|answer| {
                answer.get(3).is_some_and(|flags| ![SERVER_FAILURE, REFUSED].contains(&(flags & 0xf)))
            }) {
                return Some(answer);
            }
        }
        None
    };
    timeout(DEADLINE, first).await.ok()?
}

async fn ask(question: &[u8], server: SocketAddr, transport: Transport) -> io::Result<Vec<u8>> {
    if let Transport::Tcp = transport {
        let mut stream = TcpStream::connect(server).await?;
        write(&mut stream, question).await?;
        return read(&mut stream).await;
    }
    let any = if server.is_ipv4() { IpAddr::V4(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    let mut answer = Vec::with_capacity(DATAGRAM_BYTES);
    socket.connect(server).await?;
    socket.send(question).await?;
    // The first two bytes are the question's ID.
    while answer.get(..2) != question.get(..2) {
        answer.clear();
        socket.recv_buf(&mut answer).await?;
    }
    Ok(answer)
}
