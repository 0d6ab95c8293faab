//! The controllers that say where connections go, and which are allowed.

mod balancer;
pub mod network_policy;
pub mod slices;

use crate::framework::Manager;

pub fn add(manager: &mut Manager) {
    balancer::add(manager);
    network_policy::add(manager);
    slices::add(manager);
}
