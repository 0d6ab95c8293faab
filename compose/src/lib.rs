//! Compose projects. [`load`] reads one as `docker compose config` does, and [`convert`] turns it into Kubernetes' kinds.
//! Neither talks to a cluster, and both reach files only through [`Files`], so a folder and a commit give the same result.
//!
//! This crate is internal to Hearth, and may change between releases.

mod archive;
mod convert;
mod error;
pub mod files;
pub mod marks;
mod plan;
mod project;
mod read;
#[cfg(test)]
mod tests;
mod units;

pub use self::archive::Contents;
pub use self::convert::{FOLLOWER, MAIN, Wishes, convert, literal};
pub use self::error::{Error, Result};
pub use self::files::{Disk, Files};
pub use self::plan::{Build, Condition, Life, Need, Plan, Unit, Upload};
pub use self::project::Project;
pub use self::read::dotenv::parse_strictly as parse_env_file;
pub use self::read::{FILE_NAMES, Options, is_compose, load, project_name, split_command};
