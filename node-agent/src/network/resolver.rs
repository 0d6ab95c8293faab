//! The name servers that machines use: the host's own, as far as a machine can reach them.

use std::fs;
use std::net::Ipv4Addr;

/// With systemd-resolved the first names only a stub on loopback, and the second the real servers.
const SOURCES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

pub fn resolv_conf() -> String {
    SOURCES.iter().find_map(|path| usable(&fs::read_to_string(path).ok()?)).unwrap_or_default()
}

/// `None` if it names no server that a machine can reach.
fn usable(conf: &str) -> Option<String> {
    let is_reachable = |server: &str| {
        server.parse().is_ok_and(|server: Ipv4Addr| !server.is_loopback() && !server.is_link_local())
    };
    let is_kept = |line: &&str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["nameserver", server, ..] => is_reachable(server),
        ["search" | "domain" | "options", ..] => true,
        _ => false,
    };
    let kept: Vec<&str> = conf.lines().map(str::trim).filter(is_kept).collect();
    kept.iter().any(|line| line.starts_with("nameserver")).then(|| kept.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_servers_that_a_machine_can_reach_are_passed_on() {
        assert_eq!(usable("nameserver 127.0.0.53\nsearch lan\n"), None);
        let mixed = "# by DHCP\r\nnameserver fe80::1\r\nnameserver 198.51.100.53\r\nsearch lan\r\n";
        assert_eq!(usable(mixed).unwrap(), "nameserver 198.51.100.53\nsearch lan\n");
    }
}
