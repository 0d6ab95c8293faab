//! The edge as a process: how `hearth up` or `hearth node` starts it, adopts it and replaces it, and how it ends.
//!
//! That parent serves it the API on sockets in its folder, so it holds no credentials. A parent that finds an edge of its own build
//! and settings adopts it. Otherwise it starts a successor on the same listening sockets, and the old one finishes its connections.

mod api;
mod child;
mod control;
mod parent;
mod sockets;

pub use self::child::run;
pub use self::parent::{Clients, EDGE_COMMAND, Edge, stop};
