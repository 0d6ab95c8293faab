//! What a container's root may not do.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, LinkNameSpaceType, capabilities, move_into_link_name_space,
    remove_capability_from_bounding_set, set_capabilities, set_thread_gid, set_thread_groups, set_thread_uid,
};

use super::seccomp;

/// Docker's defaults, less MKNOD. In a user namespace of its own NET_RAW opens no raw socket, but without it a program
/// that has it as a file capability, such as `ping`, could not even start.
const KEPT: [CapabilitySet; 13] = [
    CapabilitySet::AUDIT_WRITE,
    CapabilitySet::CHOWN,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::FSETID,
    CapabilitySet::KILL,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::NET_RAW,
    CapabilitySet::SETFCAP,
    CapabilitySet::SETGID,
    CapabilitySet::SETPCAP,
    CapabilitySet::SETUID,
    CapabilitySet::SYS_CHROOT,
];

/// For good, and for all that the calling process starts. It must have one thread. [`give_up_admin`] must follow.
pub fn confine(users: Option<BorrowedFd<'_>>) -> io::Result<()> {
    match users {
        // It keeps the one group that lets the daemon into its folder.
        Some(users) => move_into_link_name_space(users, Some(LinkNameSpaceType::User))?,
        None => match set_thread_groups(&[]) {
            // A user namespace that was made without `newgidmap` may not.
            Ok(()) | Err(Errno::PERM) => {}
            Err(error) => return Err(error.into()),
        },
    }
    set_thread_gid(Gid::ROOT)?;
    set_thread_uid(Uid::ROOT)?;
    let kept = (CapabilitySet::from_iter(KEPT) | CapabilitySet::SYS_ADMIN) & capabilities(None)?.permitted;
    // By number, since the kernel may have some that have no name here yet.
    let all = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    keep_only(kept)
}

/// For the calling thread, and for all that it starts.
pub fn give_up_admin() -> io::Result<()> {
    // While we have SYS_ADMIN. Without it, a filter would cost set-user-ID programs such as sudo their effect.
    seccomp::install()?;
    remove_capability_from_bounding_set(CapabilitySet::SYS_ADMIN)?;
    keep_only(capabilities(None)?.permitted - CapabilitySet::SYS_ADMIN)
}

fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}
