//! One ready Machine of an App: its load, and the connections to it.
//!
//! Its daemon takes the end of these connections as the sign that it may stop the app. So none outlasts its last
//! request once the Machine is withdrawn.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::body::{BUFFER_BYTES, Body};
use crate::relay::host_of;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// With the time between two sweeps, this is under the 5 s after which Node.js and Apache close an idle
/// connection, so that they do not close one as we use it.
const POOL_IDLE: Duration = Duration::from_secs(3);
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// After this long without an answer, we ask whether the Machine's host is still there.
const DOUBT: Duration = Duration::from_millis(500);
/// Long enough for a lost SYN to be sent again.
const PROBE_DEADLINE: Duration = Duration::from_millis(2000);
/// On the host's own address among its Machines. Its kernel refuses at once, however busy or paused a Machine is.
const PROBE_PORT: u16 = 1;

type Pool = Vec<(SendRequest<Body>, Instant)>;

pub struct Backend {
    pub address: SocketAddr,
    pub ready_since: Instant,
    requests: AtomicUsize,
    /// Its host has failed to answer. Others are chosen first.
    is_gone: AtomicBool,
    /// When the last probe ended. It is locked during one, so that requests share it.
    probed: tokio::sync::Mutex<Option<Instant>>,
    /// The most recently used come last. `None` once it is withdrawn.
    idle: Mutex<Option<Pool>>,
}

/// One request's hold on a backend. Dropping it gives its connection back.
pub struct Lease {
    pub backend: Arc<Backend>,
    connection: Option<SendRequest<Body>>,
}

impl Backend {
    pub fn new(address: SocketAddr) -> Arc<Self> {
        Arc::new(Self {
            address,
            ready_since: Instant::now(),
            requests: 0.into(),
            is_gone: false.into(),
            probed: None.into(),
            idle: Mutex::new(Some(Vec::new())),
        })
    }

    /// How many requests it has.
    pub fn load(&self) -> usize {
        self.requests.load(Relaxed)
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }

    /// Returns once it is found that its host does not answer. A host that dies sends no word.
    pub async fn vanishes(&self) {
        loop {
            tokio::time::sleep(DOUBT).await;
            self.probe().await;
            if self.is_gone() {
                return;
            }
        }
    }

    async fn probe(&self) {
        let mut probed = self.probed.lock().await;
        if probed.is_none_or(|time| time.elapsed() > DOUBT) {
            let IpAddr::V4(machine) = self.address.ip() else { return };
            self.is_gone.store(
                timeout(PROBE_DEADLINE, TcpStream::connect((host_of(machine), PROBE_PORT))).await.is_err(),
                Relaxed,
            );
            *probed = Some(Instant::now());
        }
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        self.requests.fetch_add(1, Relaxed);
        Lease { backend: self.clone(), connection: None }
    }

    pub fn withdraw(&self) {
        *self.idle.lock() = None;
    }

    pub fn sweep(self: &Arc<Self>) {
        if self.is_gone() && self.probed.try_lock().is_ok() {
            let backend = self.clone();
            // It ends with the probe's deadline.
            tokio::spawn(async move { backend.probe().await });
        }
        if let Some(idle) = &mut *self.idle.lock() {
            idle.retain(|(connection, since)| !connection.is_closed() && since.elapsed() < POOL_IDLE);
        }
    }
}

impl Lease {
    /// A connection that can take a request, and whether it has had others before.
    pub async fn connection(&mut self) -> Option<(&mut SendRequest<Body>, bool)> {
        let pooled = self.backend.idle.lock().as_mut().and_then(|idle| {
            let index = idle.iter().rposition(|(connection, _)| connection.is_ready())?;
            Some(idle.remove(index).0)
        });
        if let Some(connection) = pooled {
            return Some((self.connection.insert(connection), true));
        }
        let stream = tokio::select! {
            biased;
            stream = timeout(CONNECT_DEADLINE, TcpStream::connect(self.backend.address)) => stream.ok()?.ok()?,
            () = self.backend.vanishes() => return None,
        };
        // Without it a connection is only slower.
        let _ = stream.set_nodelay(true);
        let (connection, driver) =
            http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(TokioIo::new(stream)).await.ok()?;
        // It ends when its sender and its last answer have been dropped, or hands over to an upgrade.
        tokio::spawn(driver.with_upgrades());
        Some((self.connection.insert(connection), false))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.backend.requests.fetch_sub(1, Relaxed);
        if let Some(connection) = self.connection.take().filter(|connection| !connection.is_closed())
            && let Some(idle) = &mut *self.backend.idle.lock()
        {
            idle.push((connection, Instant::now()));
        }
    }
}
