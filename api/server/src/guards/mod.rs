//! The rules that span objects, as far as several kinds share them. Each makes sure that it still holds at the moment of the commit.

pub mod deleted_volumes;
pub mod disruptions;
pub mod escalation;
pub mod heirs;
pub mod host_names;
mod limit_range;
pub mod nodes;
pub mod policy;
pub mod quota;
pub mod reads;
mod runs;
pub mod service_addresses;
pub mod transfers;
pub mod volumes;
pub mod zones;

pub use self::runs::Runs;
