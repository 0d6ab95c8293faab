//! The kinds that run Pods to their end.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Harmless, Selector, condition, kind};
use crate::is_default;

/// Keeps a Pod until its Job has counted its result.
pub const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
pub const JOB_NAME: &str = "batch.kubernetes.io/job-name";
pub const JOB_UID: &str = "batch.kubernetes.io/controller-uid";
/// A label and an annotation of the Pods of an indexed Job.
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: ObjectMeta,
    pub spec: JobSpec,
    pub status: JobStatus,
}
kind!(Job, "batch", "Job", "jobs", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub template: Value,
    pub selector: Selector,
    pub manual_selector: bool,
    pub parallelism: u32,
    /// With none, the first success ends it, once its other Pods have ended too.
    pub completions: Option<u32>,
    pub completion_mode: CompletionMode,
    pub backoff_limit: u32,
    pub active_deadline_seconds: Option<u32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub suspend: bool,
    /// A Pod is replaced only once it has ended, which both policies allow.
    pub pod_replacement_policy: Harmless,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum CompletionMode {
    #[default]
    NonIndexed,
    Indexed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "is_default")]
    pub start_time: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub completion_time: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub active: u32,
    pub ready: u32,
    pub terminating: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: u32,
    /// Such as `0-2,5`.
    #[serde(skip_serializing_if = "is_default")]
    pub completed_indexes: String,
    pub uncounted_terminated_pods: Uncounted,
}

/// The UIDs of the Pods that have ended, and are counted once they have lost their finalizer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Uncounted {
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Vec<String>,
}

impl JobStatus {
    /// The condition `Complete` or `Failed`, once one holds.
    pub fn result(&self) -> Option<&Condition> {
        let found =
            ["Complete", "Failed"].into_iter().filter_map(|name| condition::find(&self.conditions, name));
        found.into_iter().find(|condition| condition.holds())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CronJob {
    pub metadata: ObjectMeta,
    pub spec: CronJobSpec,
    pub status: CronJobStatus,
}
kind!(CronJob, "batch", "CronJob", "cronjobs", NamespaceResourceScope);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CronJobSpec {
    pub schedule: String,
    pub time_zone: Option<String>,
    pub job_template: Value,
    pub starting_deadline_seconds: Option<u32>,
    pub concurrency_policy: Concurrency,
    pub suspend: bool,
    pub successful_jobs_history_limit: u32,
    pub failed_jobs_history_limit: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Concurrency {
    #[default]
    Allow,
    Forbid,
    Replace,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CronJobStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub active: Vec<ObjectReference>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_schedule_time: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_successful_time: Option<Time>,
}
