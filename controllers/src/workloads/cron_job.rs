//! Makes a Job at each tick of a CronJob's schedule, and deletes the old ones.

use std::sync::Arc;

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::clock;
use hearth_types::kubernetes::job::{Concurrency, CronJobStatus};
use hearth_types::kubernetes::{CronJob, Job};
use hearth_types::task::Schedule;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};

use super::members;
use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

struct CronJobs {
    crons: Collection<CronJob>,
    jobs: Collection<Job>,
    events: Recorder,
}

pub fn add(manager: &mut Manager) {
    let crons = CronJobs {
        crons: manager.collection("jobs"),
        jobs: manager.collection("jobs"),
        events: manager.events(),
    };
    manager
        .add("cron-job", crons)
        .on_each::<CronJob>()
        .on::<Job>(|_, job| Vec::from_iter(members::owner_key::<CronJob>(&job.metadata)));
}

#[derive(Default)]
struct Plan {
    delete: Vec<Arc<Job>>,
    /// The tick to make a Job for.
    create: Option<Timestamp>,
}

impl Controller for CronJobs {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(cron) = self.crons.get_lasting(&key) else { return Ok(Next::OnChange) };
        let Ok(schedule) = Schedule::parse(&cron.spec.schedule, cron.spec.time_zone.as_deref()) else {
            return Ok(Next::OnChange);
        };
        let jobs = self.jobs.controlled_by(&cron.metadata);
        // First, so that the tick of a Job is on record before that Job can be deleted.
        let status = status(&cron, &jobs);
        if status != cron.status {
            write::unless_gone(self.crons.set_status(&cron.metadata, &status).await)?;
            return Ok(Next::OnChange);
        }
        let now = clock::now();
        let Plan { delete, create } = plan(&cron, &schedule, jobs, now);
        if !delete.is_empty() || create.is_some() {
            let live = self.crons.fetch(&key).await?;
            if live.is_none_or(|live| live.resource_version() != cron.resource_version()) {
                return Ok(Next::OnChange);
            }
        }
        for job in delete {
            self.jobs.delete(&job.metadata).await?;
            self.events.normal(
                cron.object_ref(&()),
                "SuccessfulDelete",
                format!("Deleted job {}", job.name_any()),
            );
        }
        if let Some(tick) = create {
            let mut job = members::from_template(&cron.spec.job_template, members::reference_to(&*cron));
            job["metadata"]["name"] = format!("{}-{}", key.name, tick.as_second() / 60).into();
            job["metadata"]["annotations"][SCHEDULED_FOR] = tick.to_string().into();
            let job = self.jobs.create_from(&key.namespace, &job).await?;
            self.events.normal(
                cron.object_ref(&()),
                "SuccessfulCreate",
                format!("Created job {}", job.name_any()),
            );
        }
        Ok(Next::at(schedule.next(now).filter(|_| !cron.spec.suspend)))
    }
}

fn is_running(job: &Job) -> bool {
    job.status.result().is_none() && job.metadata.deletion_timestamp.is_none()
}

fn status(cron: &CronJob, jobs: &[Arc<Job>]) -> CronJobStatus {
    let ticks = jobs.iter().filter_map(|job| job.annotations().get(SCHEDULED_FOR)?.parse().ok()).map(Time);
    let successes = jobs.iter().filter_map(|job| job.status.completion_time.clone());
    let reference = |job: &Arc<Job>| ObjectReference { resource_version: None, ..job.object_ref(&()) };
    CronJobStatus {
        active: jobs.iter().filter(|job| is_running(job)).map(reference).collect(),
        last_schedule_time: ticks.chain(cron.status.last_schedule_time.clone()).max(),
        last_successful_time: successes.chain(cron.status.last_successful_time.clone()).max(),
    }
}

/// Of several ticks that were missed, only the last is made up for.
fn plan(cron: &CronJob, schedule: &Schedule, mut jobs: Vec<Arc<Job>>, now: Timestamp) -> Plan {
    let spec = &cron.spec;
    let mut plan = Plan::default();
    jobs.retain(|job| job.metadata.deletion_timestamp.is_none());
    jobs.sort_by_key(|job| std::cmp::Reverse((job.creation_timestamp(), job.name_any())));
    for (result, limit) in
        [("Complete", spec.successful_jobs_history_limit), ("Failed", spec.failed_jobs_history_limit)]
    {
        let ended_so =
            jobs.iter().filter(|job| job.status.result().is_some_and(|ended| ended.name == result));
        plan.delete.extend(ended_so.skip(limit as usize).cloned());
    }

    let since =
        cron.status.last_schedule_time.clone().or(cron.creation_timestamp()).map_or(now, |time| time.0);
    let is_in_time = |tick: &Timestamp| {
        spec.starting_deadline_seconds
            .is_none_or(|seconds| now.as_second() - tick.as_second() <= seconds.into())
    };
    let Some(tick) = schedule.latest(since, now).filter(|tick| !spec.suspend && is_in_time(tick)) else {
        return plan;
    };
    jobs.retain(|job| is_running(job));
    match spec.concurrency_policy {
        Concurrency::Forbid if !jobs.is_empty() => return plan,
        Concurrency::Replace => plan.delete.extend(jobs),
        Concurrency::Allow | Concurrency::Forbid => {}
    }
    plan.create = Some(tick);
    plan
}
