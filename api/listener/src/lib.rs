//! Bounds what the clients of a listener can make it hold, so that one of them cannot use it up for the others.
//!
//! * Whoever asks gets a place only while more are free than they have ([`Shares`]).
//! * What a client does not read is counted in bytes, and the client is cut off in the end ([`Connection`]).

mod connection;
mod shares;

pub use self::connection::{Connection, Connections};
pub use self::shares::{Share, Shares};
