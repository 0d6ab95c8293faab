//! Runs each Task when it is due, and tries again what fails.
//!
//! A run, and the name of each of its Machines, is in the Task's status before that Machine is created, and that
//! write names the version that it was decided on. So neither a crash nor a second controller makes a run twice.
//! A run has at most one attempt more than `retries`, whatever becomes of them.

mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future};
use hearth_client::events::Recorder;
use hearth_client::{watch, write};
use hearth_types::machine::{MachineTemplate, Restart};
use hearth_types::task::Phase;
use hearth_types::{Digest, Image, Machine, Task, TaskStatus, labels};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta, PostParams};
use kube::runtime::controller::Action;
use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Client, Error, Resource, ResourceExt, Result};
use serde_json::json;
use tokio::sync::Mutex;

use crate::template::{self, Build};

const RETRY: Duration = Duration::from_millis(500);
/// The apply that changes a Task may be about to change its Image too, and that is to be one run.
const SETTLING: Duration = Duration::from_secs(1);
/// A timer stands still while a laptop sleeps, and ticks are on the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub async fn run(client: Client, events: Recorder) {
    let (tasks, writer) = reflector::store::<Task>();
    let changed = watch::events(Api::all(client.clone()), Config::default()).map(Ok);
    let attempts = watch::events::<PartialObjectMeta<Machine>>(
        Api::all(client.clone()),
        Config::default().labels(labels::TASK),
    )
    .map(Ok);
    let followers = template::dependents::<Image, Task>(&client, &tasks, |task, name| {
        template::follows_image(&task.spec.template, name)
    });
    let retry = |task: Arc<Task>, error: &Error, _| {
        if !write::is_conflict(error) {
            tracing::warn!("Task {}: {}; trying again", task.name_any(), write::explain(error));
        }
        Action::requeue(RETRY)
    };
    Controller::for_stream(reflector(writer, changed).applied_objects(), tasks)
        .owns_stream(attempts.touched_objects())
        .reconcile_on(followers)
        .run(reconcile, retry, Arc::new(Context { client, events, awake: Timestamp::now().into() }))
        .for_each(|_| future::ready(()))
        .await;
}

struct Context {
    client: Client,
    events: Recorder,
    /// Since when this controller has been running without a break.
    awake: Mutex<Timestamp>,
}

async fn reconcile(seen: Arc<Task>, context: Arc<Context>) -> Result<Action> {
    let Context { client, events, awake } = &*context;
    let namespace = seen.namespace().unwrap_or_default();
    let (tasks, machines) = (
        Api::<Task>::namespaced(client.clone(), &namespace),
        Api::<Machine>::namespaced(client.clone(), &namespace),
    );
    // In this order: a Machine that the status has seen is in the list, unless it has been deleted.
    let task = tasks.get_opt(&seen.name_any()).await?;
    let Some(task) = task.filter(|task| task.metadata.deletion_timestamp.is_none()) else {
        return Ok(Action::await_change());
    };
    let mut attempts = machines
        .list(&ListParams::default().labels(&format!("{}={}", labels::TASK, task.name_any())))
        .await?
        .items;
    attempts.retain(|machine| template::is_owned_by(&machine.metadata, &task.metadata));
    let is_edited = task.status.as_ref().is_some_and(|status| {
        !status.runs.is_empty() && Some(status.observed_generation) != task.metadata.generation
    });
    if is_edited {
        tokio::time::sleep(SETTLING).await;
    }
    // A broken build must not stop the nightly backup.
    let builds = if task.spec.schedule.is_some() { Build::LastGood } else { Build::Latest };
    let pinned = template::pinned(client, &namespace, &task.spec.template, builds).await?;

    let hash = pinned.as_ref().map(|template| hash_of(&task, template));
    let now = Timestamp::now();
    let mut since = awake.lock().await;
    *since = plan::awake_since(&task, *since, now);
    let mut plan = plan::plan(&task, hash.as_deref().map_err(|outcome| *outcome), &attempts, *since, now);
    drop(since);
    if let Some(latest) = plan.status.runs.last()
        && hash.as_ref() == Ok(&latest.template)
    {
        plan.status.template = pinned.clone().ok();
    }
    // Also when only Machines are to go: one that another controller has just made is in a newer status.
    if task.status.as_ref() != Some(&plan.status) || !plan.delete.is_empty() {
        write::status(&tasks, &task.metadata, &plan.status).await?;
        announce(events, &task, &plan.status);
    }
    for (name, template) in plan.create.iter().zip(pinned.iter().cycle()) {
        match machines
            .create(
                &PostParams::default(),
                &template::machine(&task, name, template, &[(labels::TASK, task.name_any())]),
            )
            .await
        {
            Err(error) if !write::is_conflict(&error) => return Err(error),
            _ => {}
        }
    }
    for meta in &plan.delete {
        write::delete(&machines, meta).await?;
    }
    let wait = plan
        .wake_at
        .map(|time| Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default());
    Ok(wait.map_or(Action::await_change(), |wait| Action::requeue(wait.min(LONGEST_SLEEP))))
}

/// A template that means the same as that of the latest run has that run's hash.
fn hash_of(task: &Task, template: &MachineTemplate) -> String {
    let last_template = task.status.as_ref().and_then(|status| status.template.as_ref());
    if let Some(latest) = task.runs().last()
        && last_template.is_some_and(|last| last.means_the_same_as(template, Restart::Never))
    {
        return latest.template.clone();
    }
    // The first release stored no more than this hash, so to change it would run its migrations again.
    Digest::of(json!(template).to_string().as_bytes()).hex()[..16].to_owned()
}

fn announce(events: &Recorder, task: &Task, status: &TaskStatus) {
    for run in &status.runs {
        let (about, before) =
            (task.object_ref(&()), task.runs().iter().find(|earlier| earlier.number == run.number));
        match run.phase {
            Phase::Running
                if run.retry_at.is_some() && before.is_some_and(|before| before.retry_at.is_none()) =>
            {
                events.warning(about, "Retrying", format!("run {}: {}", run.number, run.message));
            }
            _ if before.is_some_and(|before| before.phase == run.phase) => {}
            Phase::Pending | Phase::Running => events.normal(about, "Started", format!("run {}", run.number)),
            Phase::Succeeded => events.normal(about, "Succeeded", format!("run {}", run.number)),
            Phase::Failed => {
                events.warning(about, &run.reason, format!("run {}: {}", run.number, run.message))
            }
        }
    }
}
