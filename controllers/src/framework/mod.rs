//! What all controllers run on.
//!
//! Each kind is watched once, into an [`Index`] that all controllers read. A controller says which changes concern which of its
//! keys, and how to reconcile one key. The runner owns the queue, the timers and the retries.
//!
//! A write through a [`Collection`] returns once the index shows it. So a controller never plans on a copy that lacks its own writes.

mod collection;
mod discovery;
mod feed;
mod index;
mod key;
mod list_watch;
mod manager;
mod queue;
mod runner;

pub use self::collection::{Collection, Member};
pub use self::discovery::{Any, is_never_owned, list_metadata, metadata_api};
pub use self::index::{Index, Indexed};
pub use self::key::Key;
pub use self::manager::{Known, Manager};
pub use self::queue::register_metrics;
pub use self::runner::{Controller, Inbox, Next, Pass};
