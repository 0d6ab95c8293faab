//! A microVM's end of its link.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// Makes a tap device in the calling thread's network namespace, which `owner` may open by its name.
/// It lasts until it is removed, or its namespace is.
pub fn create(name: &str, owner: u32) -> io::Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as libc::c_short;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags },
    };
    for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    let descriptor = device.as_raw_fd();
    // SAFETY: the first request takes an `ifreq`, and the others take a number.
    let is_made = unsafe {
        libc::ioctl(descriptor, libc::TUNSETIFF, &mut request) == 0
            && libc::ioctl(descriptor, libc::TUNSETOWNER, libc::c_ulong::from(owner)) == 0
            && libc::ioctl(descriptor, libc::TUNSETPERSIST, 1 as libc::c_ulong) == 0
    };
    if is_made { Ok(device.into()) } else { Err(io::Error::last_os_error()) }
}
