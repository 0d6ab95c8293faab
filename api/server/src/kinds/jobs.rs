//! A Job, and a CronJob, which makes Jobs on a schedule.

use hearth_types::kubernetes::job::{CompletionMode, JOB_NAME, JOB_UID, JobSpec};
use hearth_types::kubernetes::{CronJob, Job};
use hearth_types::name::{self, Verdict};
use hearth_types::task::{Schedule, ScheduleError};
use hearth_types::validation::Problems;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::workloads::MakesPods;
use crate::admission::defaults;
use crate::admission::native::{self, Native};
use crate::admission::pod_template::{self, RUNS_TO_ITS_END};
use crate::auth::roles::{READ, WRITE};
use crate::registry::{Column, Resource, Rights};
use crate::verb::Subresource;

/// The name of each of its Jobs has the minute of that run after it.
const LONGEST_CRON_NAME: usize = 52;
const MOST_INDEXES: u32 = 100_000;

pub fn resources() -> [Resource; 2] {
    let jobs = Resource {
        categories: vec!["all".into()],
        columns: vec![
            Column::name(),
            Column::computed("Status", "string", summary),
            Column::computed("Completions", "string", |job| {
                let [succeeded, wanted] =
                    [&job["status"]["succeeded"], &job["spec"]["completions"]].map(Value::as_u64);
                format!("{}/{}", succeeded.unwrap_or(0), wanted.unwrap_or(1)).into()
            }),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        has_generation: true,
        rights: Rights {
            view: &[(READ, "jobs"), ("get", "jobs/status")],
            edit: &[(WRITE, "jobs")],
            admin: &[],
        },
        strategy: Box::new(MakesPods("/spec/template/spec")),
        ..Resource::native::<Job>("Runs Pods until enough of them have succeeded.")
    };
    let cron_jobs = Resource {
        short_names: vec!["cj".into()],
        categories: vec!["all".into()],
        columns: vec![
            Column::name(),
            Column::path("Schedule", "string", ".spec.schedule"),
            Column::path("Timezone", "string", ".spec.timeZone"),
            Column::path("Suspend", "boolean", ".spec.suspend"),
            Column::computed("Active", "integer", |cron| {
                cron["status"]["active"].as_array().map_or(0, Vec::len).into()
            }),
            Column::path("Last Schedule", "date", ".status.lastScheduleTime"),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        has_generation: true,
        rights: Rights {
            view: &[(READ, "cronjobs"), ("get", "cronjobs/status")],
            edit: &[(WRITE, "cronjobs")],
            admin: &[],
        },
        strategy: Box::new(MakesPods("/spec/jobTemplate/spec/template/spec")),
        ..Resource::native::<CronJob>("Makes a Job at each tick of a schedule.")
    };
    [cron_jobs, jobs]
}

fn summary(job: &Value) -> Value {
    let status = hearth_types::kubernetes::job::JobStatus::deserialize(&job["status"]).unwrap_or_default();
    match status.result() {
        Some(result) => result.name.clone().into(),
        None if job["spec"]["suspend"] == true => "Suspended".into(),
        None => "Running".into(),
    }
}

fn check_spec(spec: &JobSpec, is_template: bool, problems: &mut Problems) {
    pod_template::validate(
        (!is_template).then_some(&spec.selector),
        &spec.template,
        RUNS_TO_ITS_END,
        problems,
    );
    if spec.completion_mode == CompletionMode::Indexed
        && spec.completions.is_none_or(|count| count > MOST_INDEXES)
    {
        problems.required("completions", format_args!("an indexed Job has from 0 to {MOST_INDEXES}"));
    }
}

impl Native for Job {
    /// It is the value of a label.
    const NAME: fn(&str) -> Verdict = |text| name::dns_subdomain(text).and(name::label_value(text));

    fn complete(object: &mut Value, _: Option<&Value>) {
        let name = object["metadata"]["name"].clone();
        let uid = object["metadata"]["uid"].clone();
        let spec = &mut object["spec"];
        if spec["completions"].is_null() && spec["parallelism"].is_null() {
            spec["completions"] = 1.into();
        }
        defaults::set(&mut spec["parallelism"], 1);
        defaults::set(&mut spec["backoffLimit"], 6);
        defaults::set(&mut spec["completionMode"], "NonIndexed");
        defaults::set(&mut spec["podReplacementPolicy"], "TerminatingOrFailed");
        defaults::set(&mut spec["suspend"], false);
        defaults::set(&mut spec["manualSelector"], false);
        if spec["manualSelector"] == false {
            spec["selector"]["matchLabels"][JOB_UID] = uid.clone();
            let labels = json!({JOB_UID: uid, "controller-uid": uid, JOB_NAME: name, "job-name": name});
            json_patch::merge(&mut spec["template"]["metadata"]["labels"], &labels);
        }
        if object["metadata"]["labels"].is_null() {
            object["metadata"]["labels"] = object["spec"]["template"]["metadata"]["labels"].clone();
        }
    }

    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        const MUTABLE: [&str; 5] =
            ["activeDeadlineSeconds", "backoffLimit", "parallelism", "suspend", "ttlSecondsAfterFinished"];
        problems.within("spec", |problems| check_spec(&self.spec, false, problems));
        native::only_these_change(object, stored, &MUTABLE, problems);
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({}));
    }
}

impl Native for CronJob {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        if self.name_any().len() > LONGEST_CRON_NAME {
            problems.invalid(
                "metadata.name",
                self.name_any(),
                format_args!("must be at most {LONGEST_CRON_NAME} characters"),
            );
        }
        let spec = &self.spec;
        match Schedule::parse(&spec.schedule, spec.time_zone.as_deref()) {
            Err(error @ ScheduleError::Zone) => {
                problems.invalid("spec.timeZone", spec.time_zone.as_deref().unwrap_or_default(), error);
            }
            Err(error) => problems.invalid("spec.schedule", &spec.schedule, error),
            Ok(_) if spec.schedule.split_whitespace().count() > 5 => {
                problems.invalid(
                    "spec.schedule",
                    &spec.schedule,
                    "must have five fields, from the minute to the day of the week",
                );
            }
            Ok(_) => {}
        }
        problems.within("spec.jobTemplate.spec", |problems| {
            if let Some(job) = native::read::<JobSpec>(&spec.job_template["spec"], problems) {
                check_spec(&job, true, problems);
            }
        });
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({}));
    }
}
