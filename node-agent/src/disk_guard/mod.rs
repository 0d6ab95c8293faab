//! Watches what machines write, and stops one that would harm the host or go past its size.

pub mod pressure;
pub mod sizes;
mod stop;
pub use self::stop::why_stopped;
