//! Runs readiness and liveness probes.
//!
//! The same failure is always put in the same words, because each new wording is a write to the store.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::children::Children;
use super::launch::Context;
use crate::protocol::{Check, MainState, Probe};

/// The shortest pauses while waiting for the first pass. Starting a process costs more than a connection.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const FIRST_EXEC_PAUSE: Duration = Duration::from_millis(50);

const FIRST_CHOSEN_PORT: u16 = 32768;
const SLOW_START: Duration = Duration::from_millis(500);

pub struct Prober<'a> {
    pub children: &'a Children,
    pub context: &'a Context,
    /// The machine's own address. Traffic comes to that, so a server on localhost alone is not ready.
    pub address: Ipv4Addr,
    pub is_frozen: &'a watch::Sender<bool>,
    /// When the command was started.
    pub since: Instant,
}

impl Prober<'_> {
    /// Reports each verdict of a readiness probe, without end.
    pub async fn watch_readiness(&self, probe: &Probe, report: impl Fn(MainState)) {
        sleep(Duration::from_millis(probe.initial_delay_ms)).await;
        let started = Instant::now();
        let period = Duration::from_millis(probe.period_ms);
        let shortest = if matches!(probe.check, Check::Exec { .. }) { FIRST_EXEC_PAUSE } else { FIRST_PAUSE };
        let mut passes = 0u32;
        let mut failures = 0u32;
        let mut was_ready = false;
        loop {
            let verdict = self.check(probe).await;
            (passes, failures) =
                if verdict.is_ok() { (passes.saturating_add(1), 0) } else { (0, failures.saturating_add(1)) };
            match verdict {
                Ok(()) if passes >= probe.success_threshold => {
                    was_ready = true;
                    report(MainState::Ready);
                }
                Err(detail) if !was_ready => report(MainState::Starting { detail: Some(detail) }),
                Err(detail) if failures >= probe.failure_threshold => report(MainState::Unready { detail }),
                Ok(()) | Err(_) => {}
            }
            // Until the first pass, readiness is noticed at most a tenth later than it came.
            sleep(if was_ready || passes > 0 {
                period
            } else {
                (started.elapsed() / 10).max(shortest).min(period)
            })
            .await;
        }
    }

    /// Returns when a liveness probe has failed often enough, with the last reason.
    pub async fn until_dead(&self, probe: &Probe) -> String {
        sleep(Duration::from_millis(probe.initial_delay_ms)).await;
        let mut failures = 0;
        loop {
            match self.check(probe).await {
                Ok(()) => failures = 0,
                Err(detail) if failures + 1 >= probe.failure_threshold => return detail,
                Err(_) => failures += 1,
            }
            sleep(Duration::from_millis(probe.period_ms)).await;
        }
    }

    /// A workload that is frozen for a save cannot answer, so no check counts that overlaps a freeze.
    async fn check(&self, probe: &Probe) -> Result<(), String> {
        let mut is_frozen = self.is_frozen.subscribe();
        loop {
            let _ = is_frozen.wait_for(|is_frozen| !is_frozen).await;
            tokio::select! {
                biased;
                _ = is_frozen.wait_for(|is_frozen| *is_frozen) => {}
                verdict = self.check_once(probe) => return verdict,
            }
        }
    }

    async fn check_once(&self, probe: &Probe) -> Result<(), String> {
        let limit = Duration::from_millis(probe.timeout_ms);
        let check = async {
            match &probe.check {
                Check::Tcp { port } => self.connect(*port).await.map(drop),
                Check::Http { port, path, headers } => {
                    let status = get(self.connect(*port).await?, path, headers).await;
                    match status.map_err(|_| format!("port {port} gave no HTTP answer to GET {path}"))? {
                        200..400 => Ok(()),
                        status => Err(format!("GET {path} on port {port} was answered with {status}")),
                    }
                }
                Check::Exec { command } => {
                    let child = self.children.spawn(self.context.command(command));
                    match child
                        .map_err(|error| format!("the probe's command cannot run: {error}"))?
                        .wait()
                        .await
                    {
                        (0, _) => Ok(()),
                        (code, _) => Err(format!("the probe's command exited with {code}")),
                    }
                }
            }
        };
        timeout(limit, check)
            .await
            .unwrap_or_else(|_| Err(format!("the probe got no answer within {limit:?}")))
    }

    async fn connect(&self, port: u16) -> Result<TcpStream, String> {
        let connect = async |address: SocketAddr| {
            let stream = TcpStream::connect(address).await.ok()?;
            // With nobody listening, the kernel can pick that very port for our end, and connect us to ourselves.
            (stream.local_addr().ok()? != address).then_some(stream)
        };
        if let Some(stream) = connect((self.address, port).into()).await {
            return Ok(stream);
        }
        for local in [(Ipv4Addr::LOCALHOST, port).into(), (std::net::Ipv6Addr::LOCALHOST, port).into()] {
            if connect(local).await.is_some() {
                return Err(format!(
                    "port {port} is open on localhost only; make the server listen on 0.0.0.0"
                ));
            }
        }
        // Ports that the kernel chose differ from run to run, and nobody means to serve them.
        // Listing them takes the kernel milliseconds, which a start that goes well is spared.
        let others = if self.since.elapsed() > SLOW_START {
            super::traffic::listening_ports()
        } else {
            Default::default()
        };
        match others.into_iter().find(|other| *other != port && *other < FIRST_CHOSEN_PORT) {
            Some(other) => Err(format!("nothing listens on port {port}, but something does on {other}")),
            None => Err(format!("nothing listens on port {port}")),
        }
    }
}

/// Only the status of the answer matters, which is not worth an HTTP client in every machine.
async fn get(mut stream: TcpStream, path: &str, headers: &[(String, String)]) -> io::Result<u16> {
    let mut request =
        format!("GET /{} HTTP/1.1\r\nConnection: close\r\n", path.strip_prefix('/').unwrap_or(path));
    let defaults = [
        ("Host", stream.peer_addr()?.to_string()),
        ("User-Agent", "hearth-probe".into()),
        ("Accept", "*/*".into()),
    ];
    let defaults = defaults
        .iter()
        .filter(|(name, _)| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)));
    for (name, value) in defaults
        .map(|(name, value)| (*name, value))
        .chain(headers.iter().map(|(name, value)| (&**name, value)))
    {
        request.extend([name, ": ", value, "\r\n"]);
    }
    stream.write_all((request + "\r\n").as_bytes()).await?;
    let mut start = [0; b"HTTP/1.1 200".len()];
    stream.read_exact(&mut start).await?;
    let status =
        str::from_utf8(&start).ok().and_then(|start| start.strip_prefix("HTTP/1.")?.get(2..)?.parse().ok());
    // Hanging up on a server in the middle of its answer would fill its log with errors.
    let _ = timeout(
        Duration::from_millis(100),
        tokio::io::copy(&mut stream.take(64 << 10), &mut tokio::io::sink()),
    )
    .await;
    status.ok_or_else(|| io::Error::other("not HTTP"))
}
