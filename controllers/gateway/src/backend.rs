//! One ready Machine of an App: its load, and the connections to it.
//!
//! Its daemon takes the end of these connections as the sign that it may stop the app. So none outlasts its last
//! request once the Machine is withdrawn.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use crate::body::Body;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// With the time between two sweeps, this is under the 5 s after which Node.js and Apache close an idle
/// connection, so that they do not close one as we use it.
const POOL_IDLE: Duration = Duration::from_secs(3);
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

type Pool = Vec<(SendRequest<Body>, Instant)>;

pub struct Backend {
    pub address: SocketAddr,
    pub ready_since: Instant,
    requests: AtomicUsize,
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
            idle: Mutex::new(Some(Vec::new())),
        })
    }

    /// How many requests it has.
    pub fn load(&self) -> usize {
        self.requests.load(Relaxed)
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        self.requests.fetch_add(1, Relaxed);
        Lease { backend: self.clone(), connection: None }
    }

    pub fn withdraw(&self) {
        *self.idle.lock() = None;
    }

    pub fn sweep(&self) {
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
        let stream = timeout(CONNECT_DEADLINE, TcpStream::connect(self.backend.address)).await.ok()?.ok()?;
        // Without it a connection is only slower.
        let _ = stream.set_nodelay(true);
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.ok()?;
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
