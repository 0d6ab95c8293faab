//! Hearth alone, with much of everything.

pub mod churn;
pub mod density;
pub mod growth;
pub mod replicas;

/// So that reservations are not what limits the number of Machines.
const ROOMY_HOST: &str = "--cpu 64 --memory 64Gi --disk 1Ti";
