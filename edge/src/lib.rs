//! The edge: the gateway, the machines' name server, their way out to host names, and the relay by which other hosts' gateways reach this one's machines.
//!
//! It is a process of its own, which outlives `hearth up` and `hearth node` as machines do. It serves from tables that it keeps
//! from watches, so it goes on while every API server is away. It saves those tables, and hands its sockets to its successor.

mod egress;
pub mod gateway;
mod names;
pub mod process;
mod refusals;
mod relay;
mod saved;
mod shares;

#[doc(hidden)]
pub use self::names::fuzz;
