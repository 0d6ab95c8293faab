//! Many hosts, each in a network namespace of its own.

mod backup;
mod chaos;
pub mod computer;
mod failures;
pub mod load;
mod pods;
pub mod rig;
pub mod services;
mod tunnel;
mod working;

pub use self::computer::TESTER;
pub use self::rig::Fleet;
