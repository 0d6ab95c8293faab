//! The request rates of Apps, which pass from the gateways through the servers' memory to those who follow them.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How often rates are reported, and sent on.
pub const INTERVAL: std::time::Duration = std::time::Duration::from_secs(1);
/// A gateway that has served more Apps reports the busiest.
pub const APPS_IN_A_REPORT: usize = 5000;

/// What one App has been asked lately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rate {
    pub namespace: String,
    pub name: String,
    pub requests_per_second: f64,
    /// Answers with a status of 500 or more.
    pub failures_per_second: f64,
}

/// One line of `GET /traffic`. An App without requests is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Timestamp,
    pub apps: Vec<Rate>,
}

/// `POST /traffic`.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub apps: Vec<Rate>,
}
