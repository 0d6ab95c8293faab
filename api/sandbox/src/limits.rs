//! The limits that the guest daemon enforces.

use std::time::Duration;

/// How much of an exec's output is kept for replay, unless it asks for another amount.
pub const REPLAY_BYTES: u64 = 64 << 20;
/// The most that an exec may ask to have kept.
pub const MAX_REPLAY_BYTES: u64 = 4 << 30;
/// How much of each stream a poll returns.
pub const POLL_BYTES: u64 = 8 << 20;
/// One write to an exec's standard input.
pub const STDIN_WRITE_BYTES: usize = 1 << 20;
/// How long a write waits for the command to read.
pub const STDIN_WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a reader that takes nothing may hold up the command before it is disconnected.
pub const READER_STALL: Duration = Duration::from_secs(30);
/// From SIGTERM until SIGKILL, when an exec is killed or times out.
pub const KILL_GRACE: Duration = Duration::from_secs(10);
/// Execs that run at once in one machine.
pub const RUNNING_EXECS: usize = 1000;
/// Results that wait for their ack. Past this or [`UNACKED_BYTES`], the oldest is freed as if it had had its ack.
pub const UNACKED_EXECS: usize = 1000;
/// The output that those results hold together.
pub const UNACKED_BYTES: u64 = 4 << 30;
/// How long an exec's ID stays known after its ack.
pub const ACKED_KEPT: Duration = Duration::from_secs(15 * 60);
/// One file, or the files of one archive together.
pub const TRANSFER_BYTES: u64 = 64 << 30;
/// The members of one archive.
pub const ARCHIVE_MEMBERS: usize = 1_000_000;
/// The entries of one folder's listing.
pub const LISTING_ENTRIES: usize = 100_000;
/// The free space that an upload must leave.
pub const DISK_RESERVE_BYTES: u64 = 64 << 20;
/// Watches of folders in one machine. Past this, the one that was read longest ago is ended.
pub const WATCHES: usize = 32;
/// How long a read of a watch waits for a change, if it asks to.
pub const WATCH_WAIT: Duration = Duration::from_secs(20);
/// The note that is kept with an exec.
pub const NOTE_BYTES: usize = 256 << 10;
/// How often a machine that keeps its usage measures it, and how many samples it keeps.
pub const USAGE_INTERVAL: Duration = Duration::from_secs(5);
pub const USAGE_SAMPLES: usize = 720;
