//! What the kernel knows of the requests that an App's replica serves. They do not pass through the daemon.
//!
//! A gateway keeps a connection open only while it has a request on it or may send another, and closes the idle
//! ones when it withdraws a Machine. So with none open, no gateway has a request here, and none needs to be asked.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// The kernel gives no word when a connection closes.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);
/// With no connection for this long, gateways have heard that the Machine is going, or are not using it.
const QUIET: Duration = Duration::from_millis(100);
/// With no connection for this long, every host has taken the Machine out of its App's lasting address.
const CALLERS_QUIET: Duration = Duration::from_millis(500);
const CALLERS_PATIENCE: Duration = Duration::from_secs(5);
/// Each host has the first address of a subnet with this many, and its gateway dials from that.
const SUBNET_ADDRESSES: u32 = 2048;
/// In `/proc/net/tcp`: established, being accepted, and closed by the app with some of its answer still to deliver.
const OPEN_STATES: [&str; 3] = ["01", "03", "04"];

const LISTENING: &str = "0A";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Caller {
    Gateway,
    Machine,
}

/// Who has the connection in this line open, if it is to `port`.
fn caller(line: &str, port: u16) -> Option<Caller> {
    let [_, local, remote, state, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    if !OPEN_STATES.contains(&state) || u16::from_str_radix(local.split_once(':')?.1, 16) != Ok(port) {
        return None;
    }
    // An IPv4 address is the last word of the IPv6 address that stands for it.
    let address = remote.split_once(':')?.0;
    let address = u32::from_be(u32::from_str_radix(address.get(address.len().checked_sub(8)?..)?, 16).ok()?);
    if address <= 1 || std::net::Ipv4Addr::from_bits(address).is_loopback() {
        return None;
    }
    Some(if address % SUBNET_ADDRESSES == 1 { Caller::Gateway } else { Caller::Machine })
}

fn tables() -> impl Iterator<Item = String> {
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| fs::read_to_string(table).ok())
}

fn has_connections(port: u16, from: Caller) -> bool {
    tables().any(|table| table.lines().any(|line| caller(line, port) == Some(from)))
}

pub fn listening_ports() -> BTreeSet<u16> {
    let port = |line: &str| {
        let [_, local, _, LISTENING, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        u16::from_str_radix(local.split_once(':')?.1, 16).ok()
    };
    tables().flat_map(|table| Vec::from_iter(table.lines().filter_map(port))).collect()
}

/// Waits until gateways have finished with `port`.
pub async fn drained(port: u16) {
    let mut last_seen = Instant::now();
    let mut interval = SHORTEST_INTERVAL;
    loop {
        sleep(interval).await;
        if has_connections(port, Caller::Gateway) {
            last_seen = Instant::now();
            // A look is dear, and a connection that has lasted is likely to last.
            interval = (interval + interval / 2).min(LONGEST_INTERVAL);
        } else if last_seen.elapsed() >= QUIET && interval == SHORTEST_INTERVAL {
            return;
        } else if interval != SHORTEST_INTERVAL {
            last_seen = Instant::now();
            interval = SHORTEST_INTERVAL;
        }
    }
}

/// Waits until other machines have finished with `port`, or for a few seconds. They may keep idle connections for ever.
pub async fn callers_drained(port: u16) {
    let start = Instant::now();
    let mut last_seen = start;
    while last_seen.elapsed() < CALLERS_QUIET && start.elapsed() < CALLERS_PATIENCE {
        if has_connections(port, Caller::Machine) {
            last_seen = Instant::now();
        }
        sleep(CALLERS_QUIET / 10).await;
    }
}

/// How many packets had come in when it was last looked at, and when that number last changed.
#[derive(Default)]
pub struct Traffic(Mutex<Option<(String, Instant)>>);

impl Traffic {
    /// `None` while a gateway is connected. Packets count from when they are noticed, so this errs on the short side.
    pub fn idle_for(&self, port: u16) -> Option<Duration> {
        let packets = fs::read_to_string("/sys/class/net/eth0/statistics/rx_packets").ok()?;
        let mut last = self.0.lock();
        last.take_if(|(seen, _)| *seen != packets);
        let (_, since) = last.get_or_insert_with(|| (packets, Instant::now()));
        (!has_connections(port, Caller::Gateway)).then(|| since.elapsed())
    }
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    #[test]
    fn only_open_connections_from_a_host_to_the_port_count() {
        let counts = |local: &str, remote: &str, state: &str| {
            super::caller(&format!(" 0: {local} {remote}:9C40 {state} 0"), 80) == Some(super::Caller::Gateway)
        };
        assert!(
            counts("0200D60A:0050", "0100D60A", "01")
                && counts("0:0050", "0000000000000000FFFF00000108D60A", "01")
        );
        assert!(counts("0200D60A:0050", "0100D60A", "04"));
        for other in ["0300D60A", "0101D60A", "0100007F", "00000000000000000000000001000000"] {
            assert!(!counts("0200D60A:0050", other, "01"), "{other}");
        }
        assert!(!counts("0200D60A:0051", "0100D60A", "01") && !counts("0200D60A:0050", "0100D60A", "06"));
    }
}
