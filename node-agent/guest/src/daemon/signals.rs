//! Keeps a sandbox's own processes from ending it with a signal.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use libc::{c_int, c_void, siginfo_t};

const FAULTS: [c_int; 6] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];
const HANDLED_ELSEWHERE: [c_int; 3] = [libc::SIGCHLD, libc::SIGPIPE, libc::SIGTERM];

/// Set by the handler of SIGTERM itself, and so before the end of any child can be seen.
pub static IS_TERMINATED: AtomicBool = AtomicBool::new(false);
static IS_SANDBOX: AtomicBool = AtomicBool::new(false);

pub fn note_termination(signal: &siginfo_t) {
    // SAFETY: a signal that was sent by `kill` has a sender's ID. That is 0 for one outside our PID namespace.
    let is_from_host = signal.si_code == libc::SI_USER && unsafe { signal.si_pid() } == 0;
    if is_from_host || !IS_SANDBOX.load(SeqCst) {
        IS_TERMINATED.store(true, SeqCst);
    }
}

/// Linux spares process 1 a signal that has no handler, but not while its first thread blocks that, as it does in a fork. Unlike
/// an ignored signal, a handler does not pass to children.
pub fn become_deaf() {
    IS_SANDBOX.store(true, SeqCst);
    // SAFETY: all zeroes are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = end_only_on_a_fault as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    // SAFETY: the set is ours. With all in it, a burst of signals does not pile handlers up on the stack.
    unsafe { libc::sigfillset(&raw mut action.sa_mask) };
    for signal in (1..=libc::SIGRTMAX()).filter(|signal| !HANDLED_ELSEWHERE.contains(signal)) {
        // SAFETY: the handler calls only `_exit`. The call fails for the signals that cannot be caught, which is harmless.
        unsafe { libc::sigaction(signal, &raw const action, std::ptr::null_mut()) };
    }
}

extern "C" fn end_only_on_a_fault(signal: c_int, about: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid description. Only the kernel can give one a positive code.
    if FAULTS.contains(&signal) && unsafe { (*about).si_code } > 0 {
        // SAFETY: it may be called in a handler.
        unsafe { libc::_exit(128 + signal) }
    }
}
