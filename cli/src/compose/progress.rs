//! How far a service has come, from its workload and its Pods. Nothing here does I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hearth_compose::{Condition, Life, MAIN, Unit, marks};
use hearth_types::kubernetes::pod::SCHEDULED;
use hearth_types::kubernetes::pod_status::ContainerStatus;
use hearth_types::kubernetes::{Deployment, Job, Pod, condition};
use hearth_types::labels::RESTARTED_AT;
use kube::ResourceExt;
use serde_json::Value;

use super::stack::{is_replica, is_running, service_of};

/// A registry or a Secret may be missing for only a moment.
const OBSTACLE_PATIENCE: Duration = Duration::from_secs(5);
const CRASH_LOOP: &str = "CrashLoopBackOff";
/// While no other service is starting, for which it could be waiting.
const CRASHES_IN_CALM: u32 = 3;
/// By then the pauses between its starts are long.
const MOST_CRASHES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Starting,
    Started,
    Healthy,
    /// Rolled out, or complete.
    Done,
}

pub struct Progress {
    pub stage: Stage,
    /// What it waits for.
    pub why: String,
    pub is_crashing: bool,
}

pub struct Failure {
    pub why: String,
    /// The Pod and the container whose log says more.
    pub log: Option<(String, String)>,
}

pub struct Seen {
    pub deployments: Vec<Deployment>,
    pub jobs: Vec<Job>,
    pub pods: Vec<Pod>,
}

/// What it takes more than one look to know.
#[derive(Default)]
pub struct Judge {
    /// By a Pod's UID: since when it has been stuck, or unhealthy.
    since: HashMap<(String, &'static str), Instant>,
    /// By a Pod's UID: its restarts when the others last moved.
    restarts: HashMap<String, u32>,
}

impl Stage {
    pub fn meets(self, condition: Condition) -> bool {
        self >= match condition {
            Condition::Started => Self::Started,
            Condition::Healthy => Self::Healthy,
            Condition::Completed => Self::Done,
        }
    }
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses)
}

/// Why a container cannot start, if that is known.
pub fn obstacle(pod: &Pod) -> Option<&str> {
    let waits = statuses(pod).filter_map(|status| status.state.waiting.as_ref());
    waits
        .filter(|waiting| waiting.reason != CRASH_LOOP && !waiting.message.is_empty())
        .map(|waiting| &*waiting.message)
        .next()
}

/// What a Pod that is not running waits for.
pub fn hindrance(pod: &Pod) -> &str {
    let unscheduled =
        condition::find(&pod.status.conditions, SCHEDULED).filter(|found| found.status == "False");
    obstacle(pod).or(unscheduled.map(|found| &*found.message)).unwrap_or("it is starting")
}

/// How the container ended that last failed.
pub fn last_failure(pod: &Pod) -> Option<Failure> {
    statuses(pod).find_map(|status| {
        let ended = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref())?;
        let has_failed = ended.exit_code != 0 || status.name == MAIN;
        let why = match &*ended.reason {
            "OOMKilled" => "it ran out of memory".into(),
            "StartError" => format!("it could not be started: {}", ended.message),
            _ => format!("it ended with {}", ended.exit_code),
        };
        has_failed.then(|| Failure { why, log: Some((pod.name_any(), status.name.clone())) })
    })
}

impl Seen {
    /// Those of the version that has been applied.
    pub fn pods_of(&self, unit: &Unit) -> Vec<&Pod> {
        let name = &unit.workload["metadata"]["name"];
        let stored = self.deployments.iter().find(|found| *name == found.name_any());
        let template = stored.map_or(&unit.workload["spec"]["template"], |found| &found.spec.template);
        let is_current = |pod: &&Pod| {
            let has_same = |key: &str| {
                pod.annotations().get(key).map(String::as_str)
                    == template["metadata"]["annotations"].get(key).and_then(Value::as_str)
            };
            is_replica(pod)
                && service_of(&pod.metadata) == marks::label(&unit.service)
                && !pod.is_deleting()
                && has_same(marks::VERSION)
                && has_same(RESTARTED_AT)
        };
        self.pods.iter().filter(is_current).collect()
    }
}

impl Judge {
    /// Another service is still starting, so a crash may only mean that this is not there yet.
    pub fn forgive_crashes(&mut self) {
        self.restarts.clear();
    }

    pub fn judge(&mut self, unit: &Unit, seen: &Seen, now: Instant) -> Result<Progress, Failure> {
        let name = &unit.workload["metadata"]["name"];
        let pods = seen.pods_of(unit);
        let deployment = seen.deployments.iter().find(|found| *name == found.name_any());
        let job = seen.jobs.iter().find(|found| *name == found.name_any());
        let (wanted, is_done) = match (deployment, job) {
            (Some(Deployment { metadata, spec, status }), _) => {
                let is_observed = Some(status.observed_generation) >= metadata.generation;
                (
                    spec.replicas,
                    is_observed
                        && [status.replicas, status.updated_replicas, status.available_replicas]
                            == [spec.replicas; 3],
                )
            }
            (None, Some(job)) => {
                if let Some(failed) = job.status.result().filter(|result| result.name == "Failed") {
                    let last = pods.iter().max_by_key(|pod| pod.creation_timestamp());
                    return Err(last
                        .and_then(|pod| last_failure(pod))
                        .unwrap_or(Failure { why: failed.message.clone(), log: None }));
                }
                let runs_on = unit.life == Life::Unawaited && pods.iter().any(|pod| is_running(pod));
                (job.spec.parallelism, job.status.result().is_some() || runs_on)
            }
            (None, None) => return Err(Failure { why: "it has been deleted meanwhile".into(), log: None }),
        };
        if is_done {
            return Ok(Progress { stage: Stage::Done, why: String::new(), is_crashing: false });
        }
        let pods = Vec::from_iter(pods.into_iter().filter(|pod| !pod.is_finished()));
        for pod in &pods {
            self.judge_pod(unit, pod, now)?;
        }
        let all = |holds: fn(&Pod) -> bool| pods.iter().filter(|pod| holds(pod)).count() >= wanted as usize;
        let (stage, why) = match (unit.life, unit.patience) {
            (Life::Lasting, _) if all(Pod::is_ready) => (Stage::Healthy, "it is taking over"),
            (Life::Lasting, Some(_)) if all(is_running) => {
                (Stage::Started, "its healthcheck has not passed yet")
            }
            (Life::Lasting, None) if all(is_running) => (Stage::Starting, "it does not listen on a port yet"),
            (_, _) if all(is_running) => (Stage::Started, "it is running"),
            _ => (
                Stage::Starting,
                pods.iter()
                    .find(|pod| !is_running(pod))
                    .map_or("its Pod is to be made", |pod| hindrance(pod)),
            ),
        };
        let is_crashing = stage < Stage::Healthy
            && pods.iter().any(|pod| statuses(pod).any(|status| status.restart_count > 0));
        Ok(Progress { stage, why: why.into(), is_crashing })
    }

    fn judge_pod(&mut self, unit: &Unit, pod: &Pod, now: Instant) -> Result<(), Failure> {
        let uid = pod.uid().unwrap_or_default();
        let mut lasts = |state: &'static str, holds: bool, patience: Duration| {
            if !holds {
                self.since.remove(&(uid.clone(), state));
            }
            holds && now - *self.since.entry((uid.clone(), state)).or_insert(now) >= patience
        };
        if lasts("stuck", obstacle(pod).is_some(), OBSTACLE_PATIENCE) {
            return Err(Failure { why: hindrance(pod).into(), log: None });
        }
        if let Some(patience) = unit.patience.filter(|_| unit.life == Life::Lasting)
            && lasts("unhealthy", is_running(pod) && !pod.is_ready(), patience)
        {
            return Err(Failure {
                why: "its healthcheck does not pass".into(),
                log: Some((pod.name_any(), MAIN.into())),
            });
        }
        let restarts: u32 = statuses(pod).map(|status| status.restart_count).sum();
        let in_calm = restarts.saturating_sub(*self.restarts.entry(uid).or_insert(restarts));
        if !is_running(pod) && (in_calm >= CRASHES_IN_CALM || restarts >= MOST_CRASHES) {
            return last_failure(pod).map_or(Ok(()), |failure| {
                Err(Failure { why: format!("{}, again and again", failure.why), ..failure })
            });
        }
        Ok(())
    }
}
