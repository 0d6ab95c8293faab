//! The controllers of Kubernetes' kinds that run Pods.

mod autoscaler;
mod budget;
mod cron_job;
mod daemon_set;
mod deployment;
mod job;
pub mod members;
mod replica_set;
mod revisions;
mod stateful_set;

use crate::framework::Manager;

pub fn add(manager: &mut Manager) {
    autoscaler::add(manager);
    budget::add(manager);
    cron_job::add(manager);
    daemon_set::add(manager);
    deployment::add(manager);
    job::add(manager);
    replica_set::add(manager);
    stateful_set::add(manager);
}
