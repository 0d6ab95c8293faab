//! The way from a manifest's documents to stored objects, which the command line, the dashboard and GitSync share.
//! This crate is internal to Hearth, and may change between releases.

mod apply;
mod declared;
mod diff;
mod kinds;

pub use self::apply::{Change, LAST_APPLIED, MANAGER, apply, apply_over, declarable, rehearse, send};
pub use self::declared::{Declared, Origin, Upcoming, check_name, stage};
pub use self::kinds::{DEFINITION, Kind, Kinds, kind_id, qualified};
