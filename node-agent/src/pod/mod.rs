//! Runs Pods.
//!
//! Each container is a machine of its own to the rest of the agent, with a record, a cgroup, a disk and a guest daemon. So exec, logs
//! and the guards of the disk work as they do for any. The [`runtime`] makes the sandbox that they share, on the host or as a microVM. [`worker`] looks after the Pod as a
//! whole, [`sequence`] starts and stops its containers in their order, and [`container`] looks after one of them.

mod checks;
mod container;
mod context;
mod downward;
mod environment;
mod launch;
mod names;
mod probes;
mod projection;
mod runtime;
mod sequence;
mod shared;
mod sources;
mod status;
mod volumes;
mod worker;

pub use self::worker::{remove_sandbox, run};
