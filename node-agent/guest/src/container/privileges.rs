//! What a container's root may not do.

use std::io;

use rustix::io::Errno;
use rustix::process::Gid;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set, set_capabilities,
    set_thread_gid, set_thread_groups,
};

use super::seccomp;

/// Docker's defaults, less MKNOD and NET_RAW.
const KEPT: [CapabilitySet; 12] = [
    CapabilitySet::AUDIT_WRITE,
    CapabilitySet::CHOWN,
    CapabilitySet::DAC_OVERRIDE,
    CapabilitySet::FOWNER,
    CapabilitySet::FSETID,
    CapabilitySet::KILL,
    CapabilitySet::NET_BIND_SERVICE,
    CapabilitySet::SETFCAP,
    CapabilitySet::SETGID,
    CapabilitySet::SETPCAP,
    CapabilitySet::SETUID,
    CapabilitySet::SYS_CHROOT,
];

/// For good, and for all that the calling process starts. It must have one thread.
pub fn confine() -> io::Result<()> {
    set_thread_gid(Gid::ROOT)?;
    match set_thread_groups(&[]) {
        // A user namespace that was made without `newgidmap` may not.
        Ok(()) | Err(Errno::PERM) => {}
        Err(error) => return Err(error.into()),
    }
    let kept = CapabilitySet::from_iter(KEPT) & capabilities(None)?.permitted;
    // By number, since the kernel may have some that have no name here yet.
    let all = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    // While we have SYS_ADMIN. Without it, a filter would cost set-user-ID programs such as sudo their effect.
    seccomp::install()?;
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}
