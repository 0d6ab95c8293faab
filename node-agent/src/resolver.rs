//! How the host itself resolves names. Its files are read again every moment, since a laptop changes networks.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hearth_types::kubernetes::service::NAME_SERVER_ADDRESS;
use hearth_types::service_name::ZONE;
use parking_lot::Mutex;

use crate::network::Policy;

/// Follows each of the host's domains in a machine's search list. A resolver goes on down that list when an App has no
/// address, and this tells such a guess from a name that was given in full.
pub const SEARCHED: &str = ".host.search.svc";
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

/// A machine's `/etc/resolv.conf`.
pub(crate) fn resolv_conf(namespace: &str) -> String {
    let mut search = vec![format!("{namespace}.{ZONE}")];
    search.extend(search_domains());
    format!("nameserver {NAME_SERVER_ADDRESS}\nsearch {}\n", search.join(" "))
}

/// The host's own, as a machine has them in its list.
pub(crate) fn search_domains() -> Vec<String> {
    Settings::current().search.iter().map(|domain| format!("{domain}{SEARCHED}")).collect()
}

/// A line that cannot be read is passed over, as the C library does.
fn parse_resolv_conf(text: &str) -> resolv_conf::Config {
    resolv_conf::Config::parse_with_errors(text.as_bytes()).0
}

fn servers(config: &resolv_conf::Config) -> Vec<IpAddr> {
    config.nameservers.iter().map(IpAddr::from).collect()
}

/// The names in one line of `/etc/hosts`.
fn host_entries(line: &str) -> Vec<(String, Ipv4Addr)> {
    let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
    match words.next().map(str::parse::<Ipv4Addr>) {
        // To a machine, a loopback address would mean itself.
        Some(Ok(address)) if !address.is_loopback() => {
            words.map(|name| (name.to_ascii_lowercase(), address)).collect()
        }
        _ => Vec::new(),
    }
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
        let config = parse_resolv_conf(resolv_conf);
        let mut own_servers = servers(&config);
        if own_servers.is_empty() {
            own_servers.push(DEFAULT_SERVER);
        }
        Self {
            servers: own_servers,
            behind_stub: servers(&parse_resolv_conf(resolved_conf)),
            search: config.get_last_search_or_domain().filter(|domain| *domain != ".").cloned().collect(),
            hosts: hosts.lines().flat_map(host_entries).collect(),
        }
    }

    /// A question can carry data out, so a machine whose egress is limited gets only those that it could ask itself.
    pub fn servers_for(&self, policy: &Policy) -> Vec<IpAddr> {
        if !policy.may_call(53) {
            return Vec::new();
        }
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
