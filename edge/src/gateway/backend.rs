//! One ready Machine of an App: its load, and the connections to it.
//!
//! Its daemon takes the end of these connections as the sign that it may stop the app. So none outlasts its last
//! request once the Machine is withdrawn.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Duration;

use hyper::client::conn::{http1, http2};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::body::Body;
use super::upstream::Sender;
use crate::relay::host_of;

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// Under the 2 s after which gunicorn closes an idle connection, so that it does not close one as we use it.
const POOL_IDLE: Duration = Duration::from_millis(1500);
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// After this long without an answer, we ask whether the Machine's host is still there.
const DOUBT: Duration = Duration::from_millis(500);
/// Long enough for a lost SYN to be sent again.
const PROBE_DEADLINE: Duration = Duration::from_millis(2000);
/// On the host's own address among its Machines. Its kernel refuses at once, however busy or paused a Machine is.
const PROBE_PORT: u16 = 1;

#[derive(Default)]
struct Pool {
    /// The most recently used come last.
    idle: Vec<Idle>,
    /// All requests in HTTP/2 share one connection. It comes with when the last of them ended.
    shared: Option<(http2::SendRequest<Body>, Instant)>,
}

struct Idle {
    connection: http1::SendRequest<Body>,
    since: Instant,
    /// The one that reads and writes it.
    thread: ThreadId,
}

pub struct Backend {
    pub address: SocketAddr,
    /// The hash of its App's template.
    pub template: String,
    pub ready_since: Instant,
    requests: AtomicUsize,
    /// Its host has failed to answer. Others are chosen first.
    is_gone: AtomicBool,
    /// When the last probe ended. It is locked during one, so that requests share it.
    probed: tokio::sync::Mutex<Option<Instant>>,
    /// `None` once it is withdrawn.
    pool: Mutex<Option<Pool>>,
}

/// One request's hold on a backend. Dropping it gives its connection back.
pub struct Lease {
    pub backend: Arc<Backend>,
    connection: Option<(Sender, ThreadId)>,
}

impl Backend {
    pub fn new(address: SocketAddr, template: String) -> Arc<Self> {
        Arc::new(Self {
            address,
            template,
            ready_since: Instant::now(),
            requests: 0.into(),
            is_gone: false.into(),
            probed: None.into(),
            pool: Mutex::new(Some(Pool::default())),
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
            Box::pin(self.probe()).await;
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
        *self.pool.lock() = None;
    }

    pub fn sweep(self: &Arc<Self>) {
        if self.is_gone() && self.probed.try_lock().is_ok() {
            let backend = self.clone();
            // It ends with the probe's deadline.
            tokio::spawn(async move { backend.probe().await });
        }
        if let Some(pool) = &mut *self.pool.lock() {
            pool.idle.retain(|idle| !idle.connection.is_closed() && idle.since.elapsed() < POOL_IDLE);
            pool.shared.take_if(|(_, since)| self.load() == 0 && since.elapsed() >= POOL_IDLE);
        }
    }
}

impl Pool {
    /// Another thread's connection is slower. But a request that is alone takes it, since a server may attend to only one.
    fn take(&mut self, is_http2: bool, is_alone: bool) -> Option<(Sender, ThreadId)> {
        let this_thread = thread::current().id();
        if is_http2 {
            let (connection, _) = self.shared.as_ref().filter(|(connection, _)| !connection.is_closed())?;
            return Some((Sender::Http2(connection.clone()), this_thread));
        }
        let is_usable = |idle: &Idle| idle.connection.is_ready() && idle.since.elapsed() < POOL_IDLE;
        let mut index = self.idle.iter().rposition(|idle| idle.thread == this_thread && is_usable(idle));
        if index.is_none() && is_alone {
            index = self.idle.iter().rposition(is_usable);
        }
        let Idle { connection, thread, .. } = self.idle.remove(index?);
        Some((Sender::Http1(connection), thread))
    }
}

impl Lease {
    /// A connection that can take a request, and whether it has had others before.
    pub async fn connection(&mut self, is_http2: bool) -> Option<(&mut Sender, bool)> {
        // A second one is asked for only if the first has failed.
        let has_failed = matches!(self.connection.take(), Some((Sender::Http2(_), _)));
        let is_alone = self.backend.load() == 1;
        let pooled = self.backend.pool.lock().as_mut().and_then(|pool| pool.take(is_http2, is_alone));
        if let Some(connection) = pooled.filter(|_| !has_failed) {
            return Some((&mut self.connection.insert(connection).0, true));
        }
        Some((Box::pin(self.connect(is_http2)).await?, false))
    }

    async fn connect(&mut self, is_http2: bool) -> Option<&mut Sender> {
        let stream = tokio::select! {
            biased;
            stream = timeout(CONNECT_DEADLINE, TcpStream::connect(self.backend.address)) => stream.ok()?.ok()?,
            () = self.backend.vanishes() => return None,
        };
        // Without it a connection is only slower.
        let _ = stream.set_nodelay(true);
        let connection = Sender::open(stream, is_http2).await.ok()?;
        if let (Sender::Http2(shared), Some(pool)) = (&connection, &mut *self.backend.pool.lock()) {
            pool.shared = Some((shared.clone(), Instant::now()));
        }
        Some(&mut self.connection.insert((connection, thread::current().id())).0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.backend.requests.fetch_sub(1, Relaxed);
        match (self.connection.take(), &mut *self.backend.pool.lock()) {
            (Some((Sender::Http1(connection), thread)), Some(pool)) if !connection.is_closed() => {
                pool.idle.push(Idle { connection, since: Instant::now(), thread });
            }
            (Some((Sender::Http2(_), _)), Some(Pool { shared: Some((_, since)), .. })) => {
                *since = Instant::now()
            }
            _ => {}
        }
    }
}
