//! Runs an App's release step, as a Task of its own for each revision.
//!
//! The Task's name follows from the revision and the command, so a controller that crashes or races makes no second one.

use std::time::Duration;

use futures::TryStreamExt;
use hearth_client::logs::Selection;
use hearth_types::app::{Check, Release, Revision, Verdict, one_off};
use hearth_types::machine::MachineTemplate;
use hearth_types::task::Phase;
use hearth_types::{App, Digest, Machine, Outcome, Reason, Task, TaskSpec, labels, name};
use kube::{Error, ResourceExt, Result};
use serde_json::json;

use super::replica::Replica;
use crate::framework::{Collection, Key};
use crate::template;

const SHOWN_LINES: u64 = 20;
/// So that they fit in a condition's message, beside the rest.
const SHOWN_CHARS: usize = 640;
const LOG_DEADLINE: Duration = Duration::from_secs(5);

pub struct Releases {
    pub client: hearth_client::Client,
    pub tasks: Collection<Task>,
    pub machines: Collection<Machine>,
}

fn task_name(app: &App, revision: &Revision, release: &Release) -> String {
    let digest = Digest::of(json!([revision.hash, release]).to_string().as_bytes());
    name::derive(&app.name_any(), &format!("release-{}-{}", revision.number, &digest.hex()[..6]))
}

fn has_ended(task: &Task) -> bool {
    task.runs().last().is_some_and(|run| run.is_over())
}

fn task(app: &App, name: &str, revision: &Revision, release: &Release) -> Task {
    let mut spec = one_off(&revision.template.spec, release.command.clone());
    if let (Some(image), Some(digest)) = (&mut spec.image, &revision.image_digest) {
        *image = format!("{image}@{digest}");
    }
    let template = MachineTemplate { spec, ..Default::default() };
    let spec =
        TaskSpec { template, retries: Some(0), deadline: Some(release.deadline()), ..Default::default() };
    let mut task = Task::new(name, spec);
    task.labels_mut().insert(labels::APP.into(), app.name_any());
    task.metadata.owner_references = template::owner_reference(app);
    task
}

impl Releases {
    /// Takes the step of `revision` on, and notes its end there. Gives why no replica may roll, if none may.
    pub async fn advance(&self, app: &App, revision: &mut Revision) -> Result<Option<Outcome>> {
        let Some(check) = revision.release.clone().filter(|check| check.verdict != Verdict::Passed) else {
            return Ok(None);
        };
        let Some(release) = &app.spec.release else {
            revision.release = None;
            return Ok(None);
        };
        let name = task_name(app, revision, release);
        // A command that has been mended gets a Task of its own.
        if check.verdict == Verdict::Failed && check.task.as_ref() == Some(&name) {
            return Ok(Some(failed(app, revision, &check)));
        }
        revision.release = Some(Check { task: Some(name.clone()), ..Default::default() });
        let waiting = |what: String| Ok(Some(Outcome::reconciling(Reason::Releasing, what)));

        let mut own = self.tasks.with_label(labels::APP, &Key::of(&app.metadata));
        own.retain(|task| template::is_owned_by(&task.metadata, &app.metadata));
        for earlier in own.iter().filter(|task| task.name_any() != name) {
            // A migration that is cut off, or that runs beside another, does harm.
            if !has_ended(earlier) && self.has_begun(earlier) {
                return waiting(format!("the release step waits for {} to end", earlier.name_any()));
            }
            self.tasks.delete(&earlier.metadata).await?;
        }
        let namespace = app.namespace().unwrap_or_default();
        let Some(found) = own.iter().find(|task| task.name_any() == name) else {
            return match self.tasks.create(&namespace, &task(app, &name, revision, release)).await {
                Ok(_) => waiting("the release step is starting".into()),
                Err(Error::Api(refusal)) if matches!(refusal.code, 403 | 422) => {
                    let message = format!("the release step cannot run: {}", refusal.message);
                    Ok(Some(Outcome::stalled(Reason::Refused, message)))
                }
                Err(error) => Err(error),
            };
        };
        let Some(run) = found.runs().last().filter(|run| run.is_over()) else {
            return match found.outcome() {
                Some(Outcome { standing, reason, message }) if reason != Reason::Running => {
                    let outcome = Outcome::new(standing, reason, format!("the release step: {message}"));
                    Ok(Some(outcome))
                }
                _ => waiting(format!("the release step runs; see `hearth logs task/{name}`")),
            };
        };

        let machine = run.machines.last().map(|machine| Key::new(&namespace, machine));
        if run.phase == Phase::Succeeded {
            // The replicas must run the image that the step has prepared for, wherever its tag points by now.
            if let Some(machine) = &machine
                && revision.template.spec.follows_tag()
                && revision.image_digest.is_none()
            {
                revision.image_digest =
                    self.machines.fetch(machine).await?.as_ref().and_then(Replica::image_digest);
            }
            revision.release =
                Some(Check { task: Some(name), ..Check::ended(Verdict::Passed, String::new()) });
            return Ok(None);
        }
        let mut message = run.message.clone();
        if let Some(machine) = &machine {
            let log = self.end_of_log(machine).await;
            if !log.is_empty() {
                message = format!("{message}; its log ends: {log}");
            }
        }
        let check = Check { task: Some(name), ..Check::ended(Verdict::Failed, message) };
        let outcome = failed(app, revision, &check);
        revision.release = Some(check);
        Ok(Some(outcome))
    }

    fn has_begun(&self, task: &Task) -> bool {
        let machines = self.machines.with_label(labels::TASK, &Key::of(&task.metadata));
        machines.iter().any(|machine| !machine.waits_for_host() && !machine.is_stalled())
    }

    /// Empty if it cannot be read. The failure must be reported all the same.
    async fn end_of_log(&self, machine: &Key) -> String {
        let selection = Selection { tail_lines: Some(SHOWN_LINES), ..Default::default() };
        let lines = self.client.log_lines(&machine.namespace, &machine.name, selection);
        let lines = lines.map_ok(|line| String::from_utf8_lossy(&line.text).trim().to_owned());
        let Ok(Ok(lines)) = tokio::time::timeout(LOG_DEADLINE, lines.try_collect::<Vec<_>>()).await else {
            return String::new();
        };
        let text = lines.join(" | ");
        text.chars().skip(text.chars().count().saturating_sub(SHOWN_CHARS)).collect()
    }
}

fn failed(app: &App, revision: &Revision, check: &Check) -> Outcome {
    let task = check.task.as_deref().unwrap_or_default();
    let advice = format!(
        "`hearth logs task/{task}` has all of it, and `hearth rollout restart {}` tries again",
        app.name_any()
    );
    Outcome::stalled(
        Reason::ReleaseFailed,
        format!(
            "the release step of revision {} has failed, so no replica has rolled: {}; {advice}",
            revision.number, check.message
        ),
    )
}
