//! Steady requests to an App through some gateways.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use super::rig::Node;
use crate::harness::until;

/// The name of the replica of `web` that answers.
pub fn ask(gateway: &str) -> Result<String, String> {
    let exchange = || {
        let mut stream = TcpStream::connect((gateway, 7080))?;
        let mut answer = String::new();
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(
            b"GET /hostname HTTP/1.1\r\nHost: web.default.localhost\r\nConnection: close\r\n\r\n",
        )?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = exchange().map_err(|error: std::io::Error| error.to_string())?;
    answer
        .split_once("\r\n\r\n")
        .filter(|(head, _)| head.starts_with("HTTP/1.1 200"))
        .map(|(_, name)| name.trim().to_owned())
        .ok_or(answer.clone())
}

pub struct Load {
    is_over: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    senders: Vec<JoinHandle<Vec<String>>>,
}

impl Load {
    pub fn through<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        Self::at(nodes.into_iter().map(|node| node.computer.address.clone()))
    }

    pub fn at(gateways: impl IntoIterator<Item = String>) -> Self {
        let is_over = Arc::<AtomicBool>::default();
        let sent = Arc::<AtomicUsize>::default();
        let send = |gateway: String| {
            let is_over = is_over.clone();
            let sent = sent.clone();
            hearth_testbed::eventually("it has a route", || ask(&gateway));
            std::thread::spawn(move || {
                let failure = |_| {
                    std::thread::sleep(Duration::from_millis(25));
                    sent.fetch_add(1, Relaxed);
                    ask(&gateway).err()
                };
                std::iter::repeat(()).take_while(|()| !is_over.load(Relaxed)).filter_map(failure).collect()
            })
        };
        Self { senders: gateways.into_iter().map(send).collect(), is_over, sent }
    }

    /// Waits for this many more requests.
    pub fn go_on(&self, count: usize) {
        let before = self.sent.load(Relaxed);
        until("requests flow", || self.sent.load(Relaxed), |sent| *sent >= before + count);
    }

    #[track_caller]
    pub fn assert_none_failed(self) {
        self.go_on(20);
        self.is_over.store(true, Relaxed);
        assert_eq!(
            Vec::from_iter(self.senders.into_iter().flat_map(|sender| sender.join().unwrap())),
            Vec::<String>::new()
        );
    }
}
