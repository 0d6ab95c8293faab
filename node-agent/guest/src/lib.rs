//! The daemon that is PID 1 of every machine, and what the node agent shares with it.
//!
//! Machines outlive upgrades, so an agent must be able to drive every earlier daemon: [`protocol`], [`mux`] and
//! the format of [`log`] may grow, but never change.

pub mod daemon;
pub mod log;
pub mod mux;
pub mod protocol;
pub mod signal;
pub mod state;
pub mod upper;
