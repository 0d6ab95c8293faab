//! A client's connection, which fails once the client has stopped reading for too long.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv6Addr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use crate::{Share, Shares};

const MOST_CONNECTIONS: u64 = 50_000;
/// One process may have the API, the gateway with its connections to Machines, and a node agent.
const SHARE_OF_DESCRIPTORS: u64 = 4;
/// While more than this waits for clients that do not read, they get only one check's time.
const MOST_STALLED_BYTES: usize = 64 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// What lies behind a blocked write, in the buffers of TLS, HTTP and the other side.
const BUFFERED_BYTES: usize = 256 << 10;

/// All the connections of one listener.
pub struct Connections {
    shares: Shares<IpAddr>,
    /// How long a client may read nothing.
    patience: Duration,
    stalled_bytes: Arc<AtomicUsize>,
}

impl Connections {
    pub fn new(patience: Duration) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let places = (descriptors / SHARE_OF_DESCRIPTORS).min(MOST_CONNECTIONS);
        Self { shares: Shares::new(places as usize), patience, stalled_bytes: Arc::default() }
    }

    /// A place for whatever else costs a descriptor. `None` if this client has its share.
    pub fn take(&self, client: IpAddr) -> Option<Share<IpAddr>> {
        let client = match client.to_canonical() {
            // One computer has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        self.shares.take(Some(client))
    }

    /// `None` if this client has its share.
    pub fn admit<S>(&self, stream: S, client: IpAddr) -> Option<Connection<S>> {
        let share = self.take(client)?;
        Some(Connection {
            stream,
            patience: self.patience,
            stalled_bytes: self.stalled_bytes.clone(),
            stall: None,
            _share: share,
        })
    }
}

pub struct Connection<S> {
    stream: S,
    patience: Duration,
    stalled_bytes: Arc<AtomicUsize>,
    stall: Option<Stall>,
    _share: Share<IpAddr>,
}

/// A write that the client has no room for.
struct Stall {
    since: Instant,
    check: Pin<Box<Sleep>>,
    /// What it adds to `total`. A slow link blocks writes all the time, so it counts only from its first check.
    counted: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.total.fetch_sub(self.counted, Relaxed);
    }
}

impl<S> Connection<S> {
    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    fn judge(
        &mut self,
        context: &mut Context<'_>,
        offered: usize,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        let interval = CHECK_INTERVAL.min(self.patience);
        let stall = self.stall.get_or_insert_with(|| Stall {
            since: Instant::now(),
            check: Box::pin(sleep(interval)),
            counted: 0,
            total: self.stalled_bytes.clone(),
        });
        loop {
            ready!(stall.check.as_mut().poll(context));
            if stall.counted == 0 {
                stall.counted = offered + BUFFERED_BYTES;
                stall.total.fetch_add(stall.counted, Relaxed);
            }
            if stall.since.elapsed() >= self.patience || stall.total.load(Relaxed) > MOST_STALLED_BYTES {
                self.stall = None;
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client does not read")));
            }
            stall.check.as_mut().reset(Instant::now() + interval);
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Connection<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Connection<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.judge(context, bytes.len(), written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.judge(context, parts.iter().map(|part| part.len()).sum(), written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// How long it takes until a write of `bytes` to a client that reads nothing fails.
    async fn stall(connections: &Connections, bytes: usize) -> Duration {
        let (ours, _theirs) = duplex(1);
        let start = Instant::now();
        let error = connections
            .admit(ours, [192, 0, 2, 1].into())
            .unwrap()
            .write_all(&vec![0; bytes])
            .await
            .unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_nothing_is_cut_off_and_sooner_if_much_waits() {
        let connections = Connections::new(PATIENCE);
        let (first, second) = tokio::join!(stall(&connections, 40 << 20), stall(&connections, 40 << 20));
        assert_eq!([first.min(second), first.max(second)], [CHECK_INTERVAL, PATIENCE]);
        assert_eq!(connections.stalled_bytes.load(Relaxed), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_is_left_alone() {
        let (ours, mut theirs) = duplex(1);
        let mut connection = Connections::new(PATIENCE).admit(ours, [192, 0, 2, 1].into()).unwrap();
        let reading = async {
            for _ in 0..10 {
                sleep(PATIENCE / 2).await;
                theirs.read_u8().await.unwrap();
            }
        };
        tokio::join!(connection.write_all(&[0; 10]), reading).0.unwrap();
    }
}
