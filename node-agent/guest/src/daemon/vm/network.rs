//! Gives the guest its address. These few ioctls spare every machine's daemon the size of a netlink library.

use std::ffi::CStr;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketType, socket};

const LINK: &CStr = c"eth0";

/// Replaces the address and the routes that it had.
pub fn configure(address: Ipv4Addr, gateway: Ipv4Addr) -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let set = |link: &CStr, request, value| {
        let mut name = [0; libc::IFNAMSIZ];
        for (to, from) in name.iter_mut().zip(link.to_bytes()) {
            *to = *from as libc::c_char;
        }
        ask(&socket, request, &libc::ifreq { ifr_name: name, ifr_ifru: value })
    };
    let up =
        libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_UP | libc::IFF_MULTICAST) as libc::c_short };
    set(c"lo", libc::SIOCSIFFLAGS, up)?;
    // Setting an address drops the routes of the one before. Going by zero does so even if it is the same.
    for (request, value) in [
        (libc::SIOCSIFADDR, Ipv4Addr::UNSPECIFIED),
        (libc::SIOCSIFADDR, address),
        (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST),
        (libc::SIOCSIFBRDADDR, Ipv4Addr::UNSPECIFIED),
    ] {
        set(LINK, request, libc::__c_anonymous_ifr_ifru { ifru_addr: socket_address(value) })?;
    }
    set(LINK, libc::SIOCSIFFLAGS, up)?;
    add_route(&socket, gateway, Ipv4Addr::UNSPECIFIED, libc::RTF_HOST)?;
    add_route(&socket, Ipv4Addr::UNSPECIFIED, gateway, libc::RTF_GATEWAY)
}

fn add_route(socket: &OwnedFd, to: Ipv4Addr, by: Ipv4Addr, kind: libc::c_ushort) -> io::Result<()> {
    // SAFETY: it is a C structure, for which all zeros are a valid value.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(to);
    route.rt_gateway = socket_address(by);
    route.rt_flags = libc::RTF_UP | kind;
    route.rt_dev = LINK.as_ptr().cast_mut();
    ask(socket, libc::SIOCADDRT, &route)
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut data = [0; 14];
    // After two bytes of port.
    data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data: data }
}

fn ask<T>(socket: &OwnedFd, request: libc::Ioctl, argument: &T) -> io::Result<()> {
    // SAFETY: each caller in this file passes the structure that its request takes, and none is written to.
    if unsafe { libc::ioctl(socket.as_raw_fd(), request, argument) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
