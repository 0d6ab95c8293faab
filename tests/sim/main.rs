//! The real server and the real controllers, on a store in memory and on paused time. Only the hosts are simulated.
//!
//! Each scenario runs once cleanly, and then once for each write that the controllers made, with a crash right after that write.
//! Every run must end as the clean one did, and a cluster that has settled must write nothing.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod crashes;
mod host;
mod scenarios;
mod sim;
mod volumes;
mod workloads;
