//! The encodings that clients send and ask for.

pub mod body;
pub mod form;
mod messages;
pub mod patch;
mod protobuf;
#[cfg(test)]
pub mod random;
pub mod raw;
pub mod samples;
mod strategic;
pub mod table;
