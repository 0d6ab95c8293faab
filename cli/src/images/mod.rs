//! The commands that make Images: what they read on this computer, how they upload it, and how they wait for the build.

mod archive;
mod build;
mod builder;
mod bundle;
mod command;
pub mod dockerfile;
pub mod folder;
mod import;
mod init;
mod layout;
mod promote;

use hearth_types::image::ImageRef;

pub use self::build::{build, contents, save};
pub use self::bundle::Bundle;
pub use self::command::Images;
pub use self::init::Init;

/// A reference to a build with as much of its digest as people need.
pub fn abbreviated(reference: &str) -> String {
    match reference.parse() {
        Ok(ImageRef { name, digest: Some(digest) }) => format!("{name}@{}", &digest.hex()[..12]),
        _ => reference.into(),
    }
}
