//! The built binary against real clients, stores, registries and containers. Run them with `hack/test`.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod access;
mod api;
mod apps;
mod certificates;
mod cli;
mod containers;
mod cost;
mod dashboard;
mod deletion;
mod deploy;
mod duplicate_keys;
mod durability;
mod edge;
mod fleet;
mod gateway;
mod git_sync;
mod harness;
mod history;
mod images;
mod kubernetes;
mod lasting_address;
mod log_gaps;
mod logs;
mod machines;
mod manual;
mod meaning;
mod microvm;
mod names;
mod network;
mod overload;
mod pulls;
mod restarts;
mod results;
mod rollouts;
mod safety;
mod sandbox;
mod scheduling;
mod stack;
mod stored;
mod tasks;
mod upgrade;
mod versions;
mod volumes;
mod workloads;
