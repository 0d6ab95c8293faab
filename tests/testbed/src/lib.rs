//! Gives each test a small world of its own, and real servers to put in it.

mod cgroup;
mod etcd;
mod isolation;
mod leaks;
mod process;

pub use self::etcd::EtcdServer;
pub use self::isolation::{isolated, scratch};
pub use self::leaks::HostState;
pub use self::process::{Daemon, PATIENCE, eventually, free_port, output, run};
