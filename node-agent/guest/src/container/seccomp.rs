//! The system calls that a container may not make.
//!
//! These are the calls that Docker's default profile refuses to a container without extra capabilities.
//! Calls newer than those reviewed here do not exist as far as a container can tell.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// `removexattrat`, of Linux 6.13. New calls have the same number on every architecture.
const NEWEST_REVIEWED: u32 = 466;
/// `statmount`, `listmount` and the three `lsm_` calls, which the libc crate does not name.
const UNNAMED: std::ops::RangeInclusive<i64> = 457..=461;

const REFUSED: &[i64] = &[
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_clock_settime,
    libc::SYS_delete_module,
    libc::SYS_fanotify_init,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_init_module,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_kcmp,
    libc::SYS_kexec_file_load,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_lookup_dcookie,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_move_pages,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pidfd_getfd,
    libc::SYS_pivot_root,
    libc::SYS_process_madvise,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_set_mempolicy,
    libc::SYS_set_mempolicy_home_node,
    libc::SYS_setdomainname,
    libc::SYS_sethostname,
    libc::SYS_setns,
    libc::SYS_settimeofday,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
    libc::SYS_vhangup,
];

#[cfg(target_arch = "x86_64")]
const REFUSED_HERE: &[i64] =
    &[libc::SYS_ioperm, libc::SYS_iopl, libc::SYS_sysfs, libc::SYS_uselib, libc::SYS_ustat];
#[cfg(not(target_arch = "x86_64"))]
const REFUSED_HERE: &[i64] = &[];

const NAMESPACE_FLAGS: [i32; 7] = [
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWUTS,
];
/// vsock is not confined by network namespaces, and the kernel's crypto sockets are attack surface for no gain.
const SOCKET_FAMILIES: [i32; 2] = [libc::AF_VSOCK, libc::AF_ALG];

fn filter() -> Result<BpfProgram, BackendError> {
    let first_argument = |test: SeccompCmpOp, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value as u64)?])
    };
    let mut rules = BTreeMap::new();
    let namespaces =
        NAMESPACE_FLAGS.iter().map(|flag| first_argument(SeccompCmpOp::MaskedEq(*flag as u64), *flag));
    rules.insert(libc::SYS_clone, namespaces.collect::<Result<_, _>>()?);
    let families = SOCKET_FAMILIES.iter().map(|family| first_argument(SeccompCmpOp::Eq, *family));
    rules.insert(libc::SYS_socket, families.collect::<Result<_, _>>()?);
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let by_argument: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?
            .try_into()?;

    // seccompiler has one answer for a whole filter, and these need another. C libraries fall back to an
    // older call only on ENOSYS, and `clone3` hides its flags from a filter.
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let fail = |errno: i32| step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0);
    let is_equal = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    let mut program = vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGT | libc::BPF_K, NEWEST_REVIEWED, 1, 0),
        step(is_equal, libc::SYS_clone3 as u32, 0, 1),
        fail(libc::ENOSYS),
    ];
    // The kernel compiles the filter at each start. These take one step each, and with seccompiler five.
    let refused = Vec::from_iter(REFUSED.iter().chain(REFUSED_HERE).copied().chain(UNNAMED));
    for (index, call) in refused.iter().enumerate() {
        let later = (refused.len() - 1 - index) as u8;
        // A match jumps over the later ones to the refusal, and the last mismatch over that.
        program.push(step(is_equal, *call as u32, later, u8::from(later == 0)));
    }
    program.push(fail(libc::EPERM));
    program.extend(by_argument);
    Ok(program)
}

/// Unlike seccompiler's own function, this does not set `no_new_privs`, and so needs SYS_ADMIN.
pub fn install() -> io::Result<()> {
    let filter = filter().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: `program` points at `len` instructions in the kernel's layout, which the kernel only copies.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error of a call whose arguments are all -1, with which none of them does anything.
    fn error_of(call: i64) -> Option<i32> {
        // SAFETY: no argument is a pointer to memory of ours.
        let result = unsafe { libc::syscall(call, -1i64, -1i64, -1i64, -1i64, -1i64, -1i64) };
        io::Error::last_os_error().raw_os_error().filter(|_| result < 0)
    }

    #[test]
    fn each_listed_call_is_refused_and_others_reach_the_kernel() {
        let confined = std::thread::spawn(|| {
            rustix::thread::set_no_new_privs(true).unwrap();
            install().unwrap();
            // Those that take no argument would act, if they were let through.
            let listed = REFUSED.iter().chain(REFUSED_HERE).copied().chain(UNNAMED);
            for call in listed.filter(|call| *call != libc::SYS_vhangup).chain([libc::SYS_clone]) {
                assert_eq!(error_of(call), Some(libc::EPERM), "call {call}");
            }
            assert_eq!(error_of(libc::SYS_clone3), Some(libc::ENOSYS));
            assert_eq!(error_of(libc::SYS_close), Some(libc::EBADF));
            assert_eq!(error_of(libc::SYS_socket), Some(libc::EINVAL));
            assert_eq!(error_of(libc::SYS_getpid), None);
        });
        confined.join().unwrap();
    }
}
