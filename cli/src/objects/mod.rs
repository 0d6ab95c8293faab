//! The daily kubectl verbs, for users without kubectl.

mod apply;
mod connection;
mod delete;
mod describe;
mod diff;
mod files;
mod get;
mod kustomize;
mod logs;
mod obstacles;
mod relay;
mod selection;
pub mod standstill;
mod url;
pub mod volume;

pub use self::apply::Apply;
pub use self::connection::{Cluster, Connection, Leading};
pub use self::delete::Delete;
pub use self::describe::Describe;
pub use self::diff::{Diff, show_differences};
pub use self::get::Get;
pub use self::logs::Logs;
pub use self::relay::Relay;
pub use self::url::Url;
pub use self::volume::Volumes;
