//! How the host itself resolves names. Its files are read again every moment, since a laptop changes networks.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::network::Policy;

const FRESH_FOR: Duration = Duration::from_secs(1);
/// What the C library asks when no server is named.
const DEFAULT_SERVER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Debug, Default, PartialEq)]
pub struct Settings {
    servers: Vec<IpAddr>,
    /// With systemd-resolved, `servers` is a stub on loopback, and these are behind it.
    behind_stub: Vec<IpAddr>,
    pub search: Vec<String>,
    hosts: Vec<(String, Ipv4Addr)>,
}

fn rows(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace().collect())
}

fn servers(resolv_conf: &str) -> Vec<IpAddr> {
    rows(resolv_conf)
        .filter(|row| row.first() == Some(&"nameserver"))
        .filter_map(|row| row.get(1)?.parse().ok())
        .collect()
}

impl Settings {
    pub fn current() -> Arc<Self> {
        static LAST: Mutex<Option<(Instant, Arc<Settings>)>> = Mutex::new(None);
        let mut last = LAST.lock();
        last.take_if(|(read, _)| read.elapsed() > FRESH_FOR);
        let read = || {
            let paths = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/etc/hosts"];
            let [own, resolved, hosts] =
                paths.map(|path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned());
            (Instant::now(), Self::parse(&own, &resolved, &hosts).into())
        };
        last.get_or_insert_with(read).1.clone()
    }

    pub fn parse(resolv_conf: &str, resolved_conf: &str, hosts: &str) -> Self {
        let search = rows(resolv_conf)
            .filter(|row| matches!(row[..], ["search" | "domain", ..]))
            .last()
            .unwrap_or_default();
        let entries = |row: Vec<&str>| {
            // To a machine, a loopback address would mean itself.
            let address = row.first()?.parse::<Ipv4Addr>().ok().filter(|address| !address.is_loopback())?;
            Some(Vec::from_iter(row[1..].iter().map(|name| (name.to_ascii_lowercase(), address))))
        };
        Self {
            servers: Some(servers(resolv_conf))
                .filter(|named| !named.is_empty())
                .unwrap_or(vec![DEFAULT_SERVER]),
            behind_stub: servers(resolved_conf),
            search: search.into_iter().skip(1).filter(|domain| *domain != ".").map(String::from).collect(),
            hosts: rows(hosts).filter_map(entries).flatten().collect(),
        }
    }

    /// A question can carry data out, so a machine whose egress is limited gets only those that it could ask itself.
    pub fn servers_for(&self, policy: &Policy) -> Vec<IpAddr> {
        if !policy.is_sealed() {
            return self.servers.clone();
        }
        let is_allowed = |server: &&IpAddr| matches!(server, IpAddr::V4(address) if policy.may_ask(*address));
        self.servers.iter().chain(&self.behind_stub).filter(is_allowed).copied().collect()
    }

    pub fn listed(&self, name: &str) -> Vec<Ipv4Addr> {
        self.hosts.iter().filter(|(known, _)| known == name).map(|(_, address)| *address).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_serves_all_but_a_machine_that_may_reach_only_what_is_behind_it() {
        let settings = Settings::parse(
            "# managed\r\nnameserver 127.0.0.53\ndomain old\nsearch corp.example . # ours\n",
            "nameserver 192.0.2.53\nnameserver 198.51.100.53\n",
            "127.0.1.1 laptop\n192.0.2.9\tNAS nas.lan #box\n::1 ip6\n",
        );
        let for_ranges = |ranges: Option<&[&str]>| {
            let allowed = ranges.map(|ranges| ranges.iter().map(|range| range.parse().unwrap()).collect());
            Vec::from_iter(
                settings
                    .servers_for(&Policy {
                        rules: allowed.map(|ranges: Vec<_>| crate::network::policy::only(&ranges)),
                        ..Default::default()
                    })
                    .iter()
                    .map(IpAddr::to_string),
            )
        };
        assert_eq!(for_ranges(None), ["127.0.0.53"]);
        assert_eq!(for_ranges(Some(&["198.51.100.0/24"])), ["198.51.100.53"]);
        assert_eq!(for_ranges(Some(&["203.0.113.0/24"])), [""; 0]);
        assert_eq!(settings.search, ["corp.example"]);
        assert_eq!(
            [settings.listed("nas"), settings.listed("laptop")],
            [vec![Ipv4Addr::new(192, 0, 2, 9)], vec![]]
        );
    }
}
