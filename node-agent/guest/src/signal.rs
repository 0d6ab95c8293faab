//! The names of signals.

use rustix::process::Signal;

/// As the GNU C library counts, and so systemd and Docker.
const FIRST_REAL_TIME: i32 = 34;
const LAST: i32 = 64;
const NAMES: [(Signal, &str); 26] = [
    (Signal::HUP, "HUP"),
    (Signal::INT, "INT"),
    (Signal::QUIT, "QUIT"),
    (Signal::ILL, "ILL"),
    (Signal::TRAP, "TRAP"),
    (Signal::ABORT, "ABRT"),
    (Signal::BUS, "BUS"),
    (Signal::FPE, "FPE"),
    (Signal::KILL, "KILL"),
    (Signal::USR1, "USR1"),
    (Signal::SEGV, "SEGV"),
    (Signal::USR2, "USR2"),
    (Signal::PIPE, "PIPE"),
    (Signal::ALARM, "ALRM"),
    (Signal::TERM, "TERM"),
    (Signal::CONT, "CONT"),
    (Signal::STOP, "STOP"),
    (Signal::TSTP, "TSTP"),
    (Signal::XCPU, "XCPU"),
    (Signal::XFSZ, "XFSZ"),
    (Signal::VTALARM, "VTALRM"),
    (Signal::PROF, "PROF"),
    (Signal::WINCH, "WINCH"),
    (Signal::IO, "IO"),
    (Signal::POWER, "PWR"),
    (Signal::SYS, "SYS"),
];

pub fn name(number: i32) -> String {
    match NAMES.iter().find(|(signal, _)| signal.as_raw() == number) {
        Some((_, name)) => format!("SIG{name}"),
        None => format!("SIG{number}"),
    }
}

/// Reads `SIGTERM`, `TERM`, `15` or `SIGRTMIN+3`.
pub fn parse(text: &str) -> Option<Signal> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_prefix("SIG").unwrap_or(&text);
    if let Some((signal, _)) = NAMES.iter().find(|(_, name)| *name == text) {
        return Some(*signal);
    }
    let number = match text.split_at_checked("RTMIN".len()) {
        Some(("RTMIN", "")) => FIRST_REAL_TIME,
        Some(("RTMAX", "")) => LAST,
        Some(("RTMIN", offset)) => FIRST_REAL_TIME.checked_add(offset.parse().ok()?)?,
        Some(("RTMAX", offset)) => LAST.checked_add(offset.parse().ok()?)?,
        _ => text.parse().ok()?,
    };
    if (FIRST_REAL_TIME..=LAST).contains(&number) {
        // SAFETY: it is a signal that the kernel has, and not one that the C library keeps for itself.
        return Some(unsafe { Signal::from_raw_unchecked(number) });
    }
    Signal::from_named_raw(number)
}

/// Between a fork and an exec, which would pass on what our own starter had ignored or blocked.
pub fn reset_all() {
    // SAFETY: no handler is set, and `none` is valid throughout. The calls fail only for signals that cannot be changed.
    unsafe {
        for number in 1..=LAST {
            libc::signal(number, libc::SIG_DFL);
        }
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn signals_are_read_as_images_write_them() {
        let written = ["SIGTERM", "quit", "15", "SIGRTMIN+3", "RTMAX-1", "37", "32", "RTMIN+31", "0", "SIG"];
        let numbers = written.map(|text| super::parse(text).map_or(0, |signal| signal.as_raw()));
        assert_eq!(numbers, [15, 3, 15, 37, 63, 37, 0, 0, 0, 0]);
    }
}
