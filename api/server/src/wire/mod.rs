//! The encodings that clients send and ask for.

pub mod body;
pub mod form;
pub mod patch;
mod protobuf;
mod strategic;
pub mod table;
