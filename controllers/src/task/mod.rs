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

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::clock;
use hearth_types::machine::{MachineTemplate, Restart};
use hearth_types::task::Phase;
use hearth_types::{Digest, Image, Machine, Task, TaskStatus, labels};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Resource, ResourceExt, Result};
use parking_lot::Mutex;
use serde_json::json;

use self::plan::Plan;
use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};
use crate::template::{self, Build};

/// The apply that changes a Task may be about to change its Image too, and that is to be one run.
const SETTLING: Duration = Duration::from_secs(1);

struct Tasks {
    client: Client,
    tasks: Collection<Task>,
    machines: Collection<Machine>,
    events: Recorder,
    /// Since when this controller has been running without a break.
    awake: Mutex<Timestamp>,
}

pub fn add(manager: &mut Manager) {
    let tasks = Tasks {
        client: manager.client("task").kube(),
        tasks: manager.collection("task"),
        machines: manager.collection("task"),
        events: manager.events(),
        awake: Mutex::new(clock::now()),
    };
    manager
        .add("task", tasks)
        .on_each::<Task>()
        .on::<Machine>(|_, machine| Key::in_label(&machine.metadata, labels::TASK).into_iter().collect())
        .on::<Image>(|this, image| {
            let image = Key::of(&image.metadata);
            this.tasks.keys_where(&image.namespace, |task| {
                template::follows_image(&task.spec.template, &image.name)
            })
        });
}

impl Controller for Tasks {
    type Key = Key;

    /// A pass may wait for [`SETTLING`].
    const CONCURRENCY: usize = 256;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let task = self.tasks.fetch(&key).await?.filter(|task| task.metadata.deletion_timestamp.is_none());
        let Some(task) = task else { return Ok(Next::OnChange) };
        let attempts = self.attempts(&key, &task).await?;
        let is_edited = task.status.as_ref().is_some_and(|status| {
            !status.runs.is_empty() && Some(status.observed_generation) != task.metadata.generation
        });
        if is_edited {
            tokio::time::sleep(SETTLING).await;
        }
        // A broken build must not stop the nightly backup.
        let builds = if task.spec.schedule.is_some() { Build::LastGood } else { Build::Latest };
        let pinned = template::pinned(&self.client, &key.namespace, &task.spec.template, builds).await?;

        let hash = pinned.as_ref().map(|template| hash_of(&task, template));
        let now = clock::now();
        let awake = self.awake_since(&task, now);
        let mut plan = plan::plan(&task, hash.as_deref().map_err(|outcome| *outcome), &attempts, awake, now);
        if let Some(latest) = plan.status.runs.last()
            && hash.as_ref() == Ok(&latest.template)
        {
            plan.status.template = pinned.clone().ok();
        }
        self.act(&key, &task, &plan, pinned.as_ref().ok()).await?;
        Ok(Next::at(plan.wake_at))
    }
}

impl Tasks {
    fn awake_since(&self, task: &Task, now: Timestamp) -> Timestamp {
        let mut awake = self.awake.lock();
        *awake = plan::awake_since(task, *awake, now);
        *awake
    }

    /// The latest attempt of each open run is read from the server, since its absence or its end decides whether work runs again.
    async fn attempts(&self, key: &Key, task: &Task) -> Result<Vec<Machine>> {
        let mut attempts: Vec<Machine> =
            self.machines.with_label(labels::TASK, key).into_iter().map(Arc::unwrap_or_clone).collect();
        for name in task.runs().iter().filter(|run| !run.is_over()).filter_map(|run| run.machines.last()) {
            attempts.retain(|machine| machine.metadata.name.as_ref() != Some(name));
            attempts.extend(self.machines.fetch(&Key::new(&key.namespace, name)).await?);
        }
        attempts.retain(|machine| template::is_owned_by(&machine.metadata, &task.metadata));
        // One that had finished when its run did is kept for its log, and must not be judged on an older copy.
        for machine in attempts.iter_mut().filter(|machine| !machine.phase().is_finished()) {
            let is_of_open_run = task
                .runs()
                .iter()
                .any(|run| !run.is_over() && run.machines.last() == machine.metadata.name.as_ref());
            if !is_of_open_run
                && let Some(live) = self
                    .machines
                    .fetch(&Key::of(&machine.metadata))
                    .await?
                    .filter(|live| live.uid() == machine.uid())
            {
                *machine = live;
            }
        }
        Ok(attempts)
    }

    async fn act(
        &self,
        key: &Key,
        task: &Task,
        plan: &Plan,
        template: Option<&MachineTemplate>,
    ) -> Result<()> {
        // Also when only Machines are to go: one that another controller has just made is in a newer status.
        if task.status.as_ref() != Some(&plan.status) || !plan.delete.is_empty() {
            self.tasks.set_status(&task.metadata, &plan.status).await?;
            announce(&self.events, task, &plan.status);
        }
        if let Some(template) = template {
            for name in &plan.create {
                let machine = template::machine(task, name, template, &[(labels::TASK, task.name_any())]);
                if let Err(error) = self.machines.create(&key.namespace, &machine).await
                    && !write::is_conflict(&error)
                {
                    return Err(error);
                }
            }
        }
        for meta in &plan.delete {
            self.machines.delete(meta).await?;
        }
        Ok(())
    }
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
        let about = task.object_ref(&());
        let before = task.runs().iter().find(|earlier| earlier.number == run.number);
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
