//! The daemon that is PID 1 of every machine, the launcher that puts it into a container, and what the node agent shares with them.
//!
//! Machines outlive upgrades, so an agent must be able to drive every earlier daemon: [`protocol`], [`mux`] and
//! the format of [`log`] may grow, but never change.

pub mod build;
pub mod container;
pub mod daemon;
mod devices;
mod failure;
mod folder;
pub mod log;
mod main_streams;
pub mod mounts;
pub mod mux;
pub mod own_view;
pub mod pages;
pub mod pod_folder;
pub mod pod_protocol;
pub mod process;
pub mod protocol;
pub mod signal;
pub mod state;
pub mod tools;
pub mod upper;
