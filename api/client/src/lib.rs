//! What programs that talk to Hearth need beyond [`kube`].

pub mod events;
pub mod logs;
pub mod retry;
pub mod watch;
pub mod write;
