//! The Task kind: a Machine that is run to completion, once or on a schedule.

mod schedule;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::schedule::{Schedule, ScheduleError};
use crate::condition::Condition;
use crate::machine::{MachineTemplate, Restart};
use crate::validation::Problems;
use crate::{Duration, Outcome};

const MAX_RETRIES: u32 = 100;
const DEFAULT_KEEP_SECONDS: u64 = 3600;

/// What to run, and when.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Task",
    doc = "A Machine that is run to completion: once for each change of its template, or on a schedule.",
    namespaced,
    status = "TaskStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "all",
    category = "hearth",
    printcolumn = r#"{"name":"Schedule","type":"string","jsonPath":".spec.schedule"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Exit","type":"integer","jsonPath":".status.exitCode"}"#,
    printcolumn = r#"{"name":"Last run","type":"date","jsonPath":".status.lastRun"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct TaskSpec {
    /// What each attempt runs.
    pub template: MachineTemplate,
    /// How often a run that fails, or loses its host, is tried again, each time in a new Machine. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// A run is stopped, and has failed, after this long for all its attempts. There is no default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Duration>,
    /// How long a run's Machines are kept after it has ended. The default is 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_for: Option<Duration>,
    /// When to run, as in cron: `30 2 * * *` or `@hourly`. A sixth field, in front, is the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The schedule's time zone, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Let the schedule's ticks pass.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub suspend: bool,
    /// What a run does that is due while another is going on. With `Forbid`, the default, it waits; with `Allow` it
    /// starts; with `Replace` it stops the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Concurrency {
    #[default]
    Forbid,
    Allow,
    Replace,
}

/// How its runs have gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// That of its latest run.
    pub phase: Phase,
    /// That of its latest run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// When its latest run began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<Time>,
    /// The tick that it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run: Option<Time>,
    /// The schedule and the time zone that `nextRun` was worked out from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The last value of the annotation `hearth.dev/run-request` that got its run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request: Option<String>,
    /// The template of its latest run. A template that means the same is no reason for another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<MachineTemplate>,
    /// Those that are going on and the last 10 that have ended, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Run>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// One run, with all its attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    /// It counts up from 1.
    pub number: u64,
    /// How it stands.
    pub phase: Phase,
    /// A hash of the template of its latest attempt.
    pub template: String,
    /// The tick that it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_for: Option<Time>,
    /// The request that it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// When it began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// The Machine of each attempt. Their logs outlast them.
    pub machines: Vec<String>,
    /// How many of those were on a host that was lost, and were replaced.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub lost: u32,
    /// The last of those has not been seen to exist yet.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub awaits_machine: bool,
    /// When the next attempt is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
    /// That of its last attempt that came to an end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Why it failed, as one word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why it, or its last attempt, failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl Run {
    pub fn is_over(&self) -> bool {
        self.finished_at.is_some()
    }
}

impl TaskSpec {
    pub fn retries(&self) -> u32 {
        self.retries.unwrap_or(1)
    }

    pub fn keep_for(&self) -> Duration {
        self.keep_for.clone().unwrap_or(Duration::from_secs(DEFAULT_KEEP_SECONDS))
    }

    pub fn schedule(&self) -> Option<Result<Schedule, ScheduleError>> {
        Some(Schedule::parse(self.schedule.as_ref()?, self.time_zone.as_deref()))
    }

    pub fn validate(&self, problems: &mut Problems) {
        if self.retries() > MAX_RETRIES {
            problems.invalid("retries", self.retries(), format_args!("must be at most {MAX_RETRIES}"));
        }
        problems.at_least_a_second("deadline", self.deadline.as_ref());
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        match self.schedule() {
            Some(Err(error @ ScheduleError::Zone)) => {
                problems.invalid("timeZone", text(&self.time_zone), error)
            }
            Some(Err(error)) => problems.invalid("schedule", text(&self.schedule), error),
            None if self.time_zone.is_some() || self.suspend => {
                problems.required("schedule", "timeZone and suspend are about a schedule")
            }
            Some(Ok(_)) | None => {}
        }
        let spec = &self.template.spec;
        problems.within("template", |problems| {
            self.template.validate(problems);
            if self.concurrency == Some(Concurrency::Allow) && !spec.volumes.is_empty() {
                problems.forbidden(
                    "volumes",
                    "a Volume has one writer, so concurrency must be Forbid or Replace",
                );
            }
            let unfit = [
                (
                    "restart",
                    spec.restart.is_some_and(|restart| restart != Restart::Never),
                    "set the Task's own retries instead",
                ),
                ("sandbox", spec.sandbox, "a sandbox never comes to an end"),
                ("state", spec.state.is_some(), "a Task's Machines always run"),
                (
                    "lifetime",
                    spec.lifetime != Default::default(),
                    "set the Task's own deadline and keepFor instead",
                ),
            ];
            for (field, _, why) in unfit.into_iter().filter(|(_, is_set, _)| *is_set) {
                problems.forbidden(field, why);
            }
        });
    }
}

impl Task {
    /// `None` until its latest spec has been looked at.
    pub fn outcome(&self) -> Option<Outcome> {
        Outcome::of(
            &self
                .status
                .as_ref()
                .filter(|status| Some(status.observed_generation) >= self.metadata.generation)?
                .conditions,
        )
    }

    pub fn runs(&self) -> &[Run] {
        self.status.as_ref().map_or(&[], |status| &status.runs)
    }

    /// The request for a run that has not been taken up yet.
    pub fn open_request(&self) -> Option<&String> {
        let request = self.metadata.annotations.as_ref()?.get(crate::labels::RUN_REQUEST);
        request.filter(|request| {
            self.status.as_ref().is_none_or(|status| status.last_request.as_ref() != Some(request))
        })
    }
}
