//! Makes each machine on this host match its Placement.
//!
//! The [`supervisor`] gives each machine a worker. The worker observes, plans one step, records it, acts and reports ([`run`]).
//! It acts through a [`Runtime`](crate::runtime::Runtime), and does not know which.

mod bootstrap;
mod claim;
mod doubt;
mod follow;
mod layer;
mod plan;
mod recovery;
mod report;
mod reporter;
mod run;
mod shared;
mod shipper;
mod start;
mod state;
mod supervisor;
mod suspension;
mod teardown;
#[cfg(test)]
mod tests;
mod volumes;

pub use self::plan::Order;
pub use self::shared::Shared;
pub use self::supervisor::{RunPod, supervise};
pub use self::teardown::BRIEF_LINGER;
