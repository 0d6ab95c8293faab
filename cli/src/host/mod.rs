//! The commands that run and stop Hearth itself.

pub mod agent;
pub mod data;
mod detach;
mod doctor;
mod down;
pub mod edge;
pub mod front_door;
mod inside;
mod kubeconfig;
mod otlp;
mod recover;
pub mod remembered;
mod restart;
pub mod roster;
pub mod server;
pub mod shutdown;
pub mod storage;
mod up;
mod vmm;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::data::DataFolder;
pub use self::doctor::Doctor;
pub use self::down::Down;
pub use self::kubeconfig::Kubeconfig;
pub use self::restart::Restart;
pub use self::server::Server;
pub use self::up::Up;

/// Each machine and each connection takes a descriptor, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Some programs that start others leave SIGCHLD ignored, and then no child can be waited for.
pub fn heed_children() {
    // SAFETY: this installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}
