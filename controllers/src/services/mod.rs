//! The controllers that say where connections go, and which are allowed.

mod api_service;
mod balancer;
pub mod network_policy;
mod published;
pub mod slices;

use crate::framework::Manager;

pub fn add(manager: &mut Manager) {
    api_service::add(manager);
    balancer::add(manager);
    network_policy::add(manager);
    published::add(manager);
    slices::add(manager);
}
