//! How Hearth writes to a disk that may be full, stalled or about to lose power.
//!
//! * A file is replaced whole or not at all ([`replace`]), and one that is appended to holds only whole lines ([`lines`]).
//! * Room is kept back for the writes that starting, deleting and explaining need ([`reserve`]).
//! * No log is written from a thread that serves requests ([`lines::LineWriter`]).

pub mod lines;
mod replace;
pub mod reserve;
pub mod rotation;
mod space;

pub use self::replace::{Survives, replace};
pub use self::space::Space;
