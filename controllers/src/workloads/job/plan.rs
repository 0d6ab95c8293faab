//! Counts a Job's results, judges whether it is over, and decides which Pods to create and delete.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use hearth_types::kubernetes::condition::{self, stored_time};
use hearth_types::kubernetes::job::{COMPLETION_INDEX, CompletionMode, JobStatus, TRACKING_FINALIZER};
use hearth_types::kubernetes::pod_status::Phase;
use hearth_types::kubernetes::{Condition, Job, Pod};
use hearth_types::labels::MACHINE_FINALIZER;
use hearth_types::name;
use hearth_types::restored::restored_at;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::indexes;
use crate::workloads::members::{self, MOST_AT_ONCE};

const FAILING: &str = "FailureTarget";
const SUCCEEDING: &str = "SuccessCriteriaMet";
const FIRST_BACKOFF_SECONDS: i64 = 10;
const LONGEST_BACKOFF_SECONDS: i64 = 600;

#[derive(Default)]
pub struct Plan {
    pub status: JobStatus,
    /// Those that lose their finalizer, once the status has been written.
    pub release: Vec<Arc<Pod>>,
    pub delete: Vec<Arc<Pod>>,
    pub create: Vec<Value>,
    /// The Job itself is to be deleted.
    pub is_expired: bool,
    pub again: Option<Timestamp>,
}

pub fn is_tracked(pod: &Pod) -> bool {
    pod.finalizers().iter().any(|held| held == TRACKING_FINALIZER)
}

/// One that is deleted may still run, until its host has let go of it.
fn has_ended(pod: &Pod) -> bool {
    pod.is_finished() || (pod.is_deleting() && pod.finalizers().iter().all(|held| held != MACHINE_FINALIZER))
}

fn index_of(pod: &Pod) -> Option<u32> {
    pod.annotations().get(COMPLETION_INDEX)?.parse().ok()
}

fn after(time: Timestamp, seconds: impl Into<i64>) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds.into())).unwrap_or(time)
}

pub fn plan(job: &Job, pods: &[Arc<Pod>], now: Timestamp) -> Plan {
    let mut plan = Plan { status: job.status.clone(), ..Default::default() };
    if let Some(result) = job.status.result() {
        plan.release = pods.iter().filter(|pod| is_tracked(pod)).cloned().collect();
        let ended = result.last_transition_time.as_ref().map_or(now, |time| time.0);
        let expiry = job.spec.ttl_seconds_after_finished.map(|seconds| after(ended, seconds));
        plan.is_expired = expiry.is_some_and(|expiry| expiry <= now);
        plan.again = expiry.filter(|_| !plan.is_expired);
        return plan;
    }
    count_results(job, pods, &mut plan);
    let mut active = Vec::from_iter(pods.iter().filter(|pod| pod.is_active()).cloned());
    members::sort_for_deletion(&mut active);
    let status = &mut plan.status;
    status.active = active.len() as u32;
    status.ready = active.iter().filter(|pod| pod.is_ready()).count() as u32;
    status.terminating = pods.iter().filter(|pod| pod.is_deleting() && !has_ended(pod)).count() as u32;
    note_suspension(job, status, now);

    let deadline = status
        .start_time
        .as_ref()
        .zip(job.spec.active_deadline_seconds)
        .map(|(start, seconds)| after(start.0, seconds));
    if let Some(verdict) = verdict(job, status, &active, deadline.is_some_and(|deadline| deadline <= now)) {
        condition::set(&mut status.conditions, verdict.clone(), now);
        if pods.iter().all(|pod| has_ended(pod)) && status.uncounted_terminated_pods == Default::default() {
            let has_succeeded = verdict.name == SUCCEEDING;
            status.completion_time = has_succeeded.then(|| stored_time(now));
            let name = if has_succeeded { "Complete" } else { "Failed" };
            condition::set(&mut status.conditions, Condition { name: name.into(), ..verdict }, now);
        }
        plan.delete = active;
        return plan;
    }
    plan.again = deadline;

    let succeeded = status.succeeded + status.uncounted_terminated_pods.succeeded.len() as u32;
    let wanted = match job.spec.completions {
        _ if job.spec.suspend => 0,
        Some(completions) => completions.saturating_sub(succeeded).min(job.spec.parallelism),
        None if succeeded > 0 => status.active,
        None => job.spec.parallelism,
    };
    // Those that the Job itself stops have not failed.
    active.truncate(status.active.saturating_sub(wanted) as usize);
    let missing = wanted.saturating_sub(status.active + status.terminating) as usize;
    plan.release.extend(active.iter().filter(|pod| is_tracked(pod)).cloned());
    plan.delete = active;
    match end_of_backoff(pods).filter(|end| missing > 0 && *end > now) {
        Some(end) => plan.again = Some(deadline.map_or(end, |deadline| deadline.min(end))),
        None => plan.create = new_pods(job, &plan.status, pods, missing.min(MOST_AT_ONCE)),
    }
    plan
}

fn count_results(job: &Job, pods: &[Arc<Pod>], plan: &mut Plan) {
    let status = &mut plan.status;
    let tracked: HashSet<String> =
        pods.iter().filter(|pod| is_tracked(pod)).filter_map(|pod| pod.uid()).collect();
    let uncounted = &mut status.uncounted_terminated_pods;
    for (list, count) in
        [(&mut uncounted.succeeded, &mut status.succeeded), (&mut uncounted.failed, &mut status.failed)]
    {
        *count += list.iter().filter(|uid| !tracked.contains(*uid)).count() as u32;
        list.retain(|uid| tracked.contains(uid));
    }
    let is_indexed = job.spec.completion_mode == CompletionMode::Indexed;
    let mut completed = indexes::parse(&status.completed_indexes, job.spec.completions.unwrap_or(0));
    for pod in pods.iter().filter(|pod| is_tracked(pod) && has_ended(pod)) {
        plan.release.push(pod.clone());
        let list = match pod.status.phase {
            Phase::Succeeded if is_indexed => {
                completed.extend(index_of(pod));
                continue;
            }
            Phase::Succeeded => &mut uncounted.succeeded,
            _ => &mut uncounted.failed,
        };
        list.extend(pod.uid().filter(|uid| !list.contains(uid)));
    }
    if is_indexed {
        status.completed_indexes = indexes::write(&completed);
        status.succeeded = completed.len() as u32;
    }
}

fn note_suspension(job: &Job, status: &mut JobStatus, now: Timestamp) {
    if job.spec.suspend {
        let why = match restored_at(&job.metadata) {
            Some(_) => {
                "it came back from a backup, and may have run since; set spec.suspend to false to go on"
            }
            None => "Job suspended",
        };
        condition::set(
            &mut status.conditions,
            Condition::new("Suspended", true).because("JobSuspended", why),
            now,
        );
        status.start_time = None;
        return;
    }
    if condition::holds(&status.conditions, "Suspended") {
        condition::set(
            &mut status.conditions,
            Condition::new("Suspended", false).because("JobResumed", "Job resumed"),
            now,
        );
    }
    status.start_time.get_or_insert(stored_time(now));
}

/// How it is going to end, once that is known.
fn verdict(job: &Job, status: &JobStatus, active: &[Arc<Pod>], is_late: bool) -> Option<Condition> {
    if let Some(known) =
        [FAILING, SUCCEEDING].into_iter().find_map(|name| condition::find(&status.conditions, name))
    {
        return Some(known.clone());
    }
    let succeeded = status.succeeded + status.uncounted_terminated_pods.succeeded.len() as u32;
    let failed = status.failed + status.uncounted_terminated_pods.failed.len() as u32;
    let restarts: u32 = active.iter().map(|pod| pod.restarts()).sum();
    let is_done = job.spec.completions.map_or(succeeded > 0, |completions| succeeded >= completions)
        && active.is_empty();
    if failed > job.spec.backoff_limit || restarts >= job.spec.backoff_limit.max(1) {
        Some(
            Condition::new(FAILING, true)
                .because("BackoffLimitExceeded", "Job has reached the specified backoff limit"),
        )
    } else if is_done {
        Some(
            Condition::new(SUCCEEDING, true)
                .because("CompletionsReached", "Reached expected number of succeeded pods"),
        )
    } else if is_late {
        Some(
            Condition::new(FAILING, true)
                .because("DeadlineExceeded", "Job was active longer than specified deadline"),
        )
    } else {
        None
    }
}

/// It doubles with each failure since the last success.
fn end_of_backoff(pods: &[Arc<Pod>]) -> Option<Timestamp> {
    let ended_at = |pod: &Pod| {
        let statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        statuses.filter_map(|status| Some(status.state.terminated.as_ref()?.finished_at.as_ref()?.0)).max()
    };
    let ends_of = |phase: Phase| {
        pods.iter().filter(move |pod| pod.status.phase == phase).filter_map(|pod| ended_at(pod))
    };
    let last_success = ends_of(Phase::Succeeded).max();
    let failures = Vec::from_iter(ends_of(Phase::Failed).filter(|end| Some(*end) > last_success));
    let doublings = failures.len().checked_sub(1)?.min(10);
    Some(after(
        failures.into_iter().max()?,
        (FIRST_BACKOFF_SECONDS << doublings).min(LONGEST_BACKOFF_SECONDS),
    ))
}

/// Their names follow from how many there have been, so two controllers at once cannot make one twice.
fn new_pods(job: &Job, status: &JobStatus, pods: &[Arc<Pod>], count: usize) -> Vec<Value> {
    let is_indexed = job.spec.completion_mode == CompletionMode::Indexed;
    let completions = job.spec.completions.unwrap_or(0);
    let mut taken: BTreeSet<u32> = indexes::parse(&status.completed_indexes, completions);
    taken.extend(pods.iter().filter(|pod| !has_ended(pod)).filter_map(|pod| index_of(pod)));
    let mut free = (0..completions).filter(|index| !taken.contains(index));

    let uncounted = &status.uncounted_terminated_pods;
    let ended =
        (status.succeeded + status.failed) as usize + uncounted.succeeded.len() + uncounted.failed.len();
    let suffixes = (ended..)
        .map(|number| members::short_hash(&format!("{}/{number}", job.uid().unwrap_or_default()), 5));
    let mut new = Vec::new();
    for suffix in
        suffixes.filter(|suffix| pods.iter().all(|pod| !pod.name_any().ends_with(suffix))).take(count)
    {
        let mut pod = members::from_template(&job.spec.template, members::reference_to(job));
        let mut finalizers = pod["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.push(TRACKING_FINALIZER.into());
        pod["metadata"]["finalizers"] = finalizers.into();
        pod["metadata"]["name"] = name::derive(&job.name_any(), &suffix).into();
        pod["metadata"]["generateName"] = format!("{}-", job.name_any()).into();
        if is_indexed {
            let Some(index) = free.next() else { break };
            pod["metadata"]["generateName"] = format!("{}-{index}-", job.name_any()).into();
            pod["metadata"]["name"] = name::derive(&job.name_any(), &format!("{index}-{suffix}")).into();
            give_index(&mut pod, &job.name_any(), index);
        }
        new.push(pod);
    }
    new
}

fn give_index(pod: &mut Value, job: &str, index: u32) {
    pod["metadata"]["labels"][COMPLETION_INDEX] = index.to_string().into();
    pod["metadata"]["annotations"][COMPLETION_INDEX] = index.to_string().into();
    pod["spec"]["hostname"] = name::derive(&job.replace('.', "-"), &index.to_string()).into();
    for list in ["initContainers", "containers"] {
        for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let label = json!({"fieldPath": format!("metadata.labels['{COMPLETION_INDEX}']")});
            let mut env = vec![json!({"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": label}})];
            env.extend(container["env"].as_array().into_iter().flatten().cloned());
            container["env"] = env.into();
        }
    }
}
