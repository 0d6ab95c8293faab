//! Has the host forward machines' packets, and no others that it did not forward before.
//!
//! Forwarding is turned on link by link, and `net.ipv4.ip_forward` is left alone. While that is 0, the firewall drops what has no
//! machine at either end. Whoever sets it to 1, as Docker and libvirt do, finds it as they expect, and is not in our hands.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::links::PREFIX;

const SETTINGS: &str = "/proc/sys/net/ipv4/conf";
/// The same as `ip_forward`.
const ALL: &str = "all";
/// What a new link starts with.
const DEFAULT: &str = "default";

type RoutersChange = Box<dyn FnOnce(&mut Option<BTreeSet<String>>) + Send>;

fn setting(link: &str) -> PathBuf {
    Path::new(SETTINGS).join(link).join("forwarding")
}

fn forwards(link: &str) -> bool {
    fs::read_to_string(setting(link)).is_ok_and(|value| value.trim() != "0")
}

fn links() -> Vec<String> {
    let entries = fs::read_dir(SETTINGS).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name != ALL && name != DEFAULT)
        .collect()
}

/// Safe to repeat. `tell_firewall` puts in force a change of which links forwarded before Hearth came.
pub(super) async fn ensure<Told: Future<Output = Result<()>>>(
    tell_firewall: impl FnOnce(RoutersChange) -> Told,
) -> Result<()> {
    if forwards(ALL) {
        return tell_firewall(Box::new(|routers| *routers = None)).await;
    }
    // So it is after a boot, and after someone has turned forwarding off.
    let is_untouched = !forwards(DEFAULT);
    let note_routers = move |routers: &mut Option<BTreeSet<String>>| {
        if is_untouched {
            *routers = Some(links().into_iter().filter(|link| forwards(link)).collect());
        }
        routers.get_or_insert_default();
    };
    // The rules first, so that nothing else is forwarded for a moment.
    tell_firewall(Box::new(note_routers)).await?;
    if is_untouched {
        fs::write(setting(DEFAULT), "1").context("cannot turn on IP forwarding")?;
    }
    for link in links().iter().filter(|link| (is_untouched || !link.starts_with(PREFIX)) && !forwards(link)) {
        // It may just have gone.
        let _ = fs::write(setting(link), "1");
    }
    Ok(())
}

/// Leaves forwarding as Hearth found it.
pub(super) fn restore(routers: Option<&BTreeSet<String>>) {
    let Some(routers) = routers.filter(|_| !forwards(ALL)) else { return };
    let _ = fs::write(setting(DEFAULT), "0");
    for link in links() {
        let _ = fs::write(setting(&link), if routers.contains(&link) { "1" } else { "0" });
    }
}

/// Word from the kernel that a link has come, or that its settings have changed.
pub(super) struct Changes(AsyncFd<Socket>);

impl Changes {
    pub fn subscribe() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.add_membership(libc::RTNLGRP_IPV4_NETCONF)?;
        socket.set_non_blocking(true)?;
        // SAFETY: a `Socket` owns its descriptor, and keeps it open for as long as it lives.
        Ok(Self(unsafe { AsyncFd::register(socket) }?))
    }

    /// An error, such as an overflow of the socket, counts as a change too.
    pub async fn next(&mut self) {
        let _ = self.0.async_io(Interest::READABLE, take_one).await;
    }

    pub fn skip_pending(&mut self) {
        while take_one(self.0.get_ref()).is_ok() {}
    }
}

fn take_one(socket: &Socket) -> io::Result<usize> {
    socket.recv(&mut &mut [0; 16][..], 0)
}
