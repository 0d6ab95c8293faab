//! Sets the clock and reseeds the kernel of a guest that was saved.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use jiff::Timestamp;
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::failure::doing;
use crate::protocol::Moment;

/// The request takes a moment to arrive, so a clock that is this close is better left alone.
const TOLERATED_MICROS: u64 = 1_000_000;
const ADD_ENTROPY: libc::Ioctl = 0x4008_5203;
const RESEED: libc::Ioctl = 0x5207;

#[repr(C)]
struct Seed {
    bits: libc::c_int,
    length: libc::c_int,
    bytes: [u8; 32],
}

pub fn catch_up(moment: &Moment, has_stood_still: bool) -> io::Result<()> {
    let micros = moment.unix_micros;
    let timed = if has_stood_still || Timestamp::now().as_microsecond().abs_diff(micros) > TOLERATED_MICROS {
        clock_settime(
            ClockId::Realtime,
            Timespec { tv_sec: micros / 1_000_000, tv_nsec: micros % 1_000_000 * 1000 },
        )
    } else {
        Ok(())
    };
    doing("reseed the kernel", reseed(moment.entropy)).and(doing("set the clock", timed))
}

/// Adding entropy alone would leave clones with the same stream of bytes for up to a minute.
fn reseed(bytes: [u8; 32]) -> io::Result<()> {
    let device = File::options().write(true).open("/dev/urandom")?;
    let seed = Seed { bits: 256, length: 32, bytes };
    // SAFETY: the first request reads a `rand_pool_info`, which `Seed` is, and the second takes no argument.
    let is_done = unsafe {
        libc::ioctl(device.as_raw_fd(), ADD_ENTROPY, &seed) == 0
            && libc::ioctl(device.as_raw_fd(), RESEED) == 0
    };
    if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
}
