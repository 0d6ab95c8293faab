//! Sums a Task's runs up in its status.

use hearth_types::machine;
use hearth_types::task::{Phase, Run};
use hearth_types::{Machine, Outcome, Reason, Task, TaskStatus};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

/// Something keeps its command from beginning. A status that merely lags behind a start does not count.
pub fn cannot_start(machine: &Machine) -> bool {
    matches!(machine.phase(), machine::Phase::Pending | machine::Phase::Starting)
        && machine.outcome().is_some_and(|outcome| {
            ![Reason::Pending, Reason::Starting, Reason::NotReady].contains(&outcome.reason)
        })
}

/// `obstacle` is why its template cannot run. `is_held_up` says that a run is due, and waits for another.
pub fn summed_up(
    task: &Task,
    mut status: TaskStatus,
    obstacle: Option<&Outcome>,
    is_held_up: bool,
    machines: &[Machine],
    now: Timestamp,
) -> TaskStatus {
    let last = status.runs.last().cloned().unwrap_or_default();
    let outcome = obstacle.cloned().unwrap_or_else(|| outcome(task, &status, is_held_up, machines));
    status.phase = last.phase;
    status.exit_code = last.exit_code;
    status.last_run = last.started_at;
    status.observed_generation = task.metadata.generation.unwrap_or_default();
    status.conditions = outcome.conditions(&status.conditions, status.observed_generation, now);
    status
}

fn outcome(task: &Task, status: &TaskStatus, is_held_up: bool, machines: &[Machine]) -> Outcome {
    let name = task.name_any();
    let is_scheduled = task.spec.schedule.is_some();
    if let Some(stuck) = machines.iter().find(|machine| cannot_start(machine))
        && let Some(outcome) = stuck.outcome()
    {
        return Outcome::new(
            outcome.standing,
            outcome.reason,
            format!("Machine {}: {}", stuck.name_any(), outcome.message),
        );
    }
    let is_awaited = |machine: &&Machine| {
        let is_latest = |run: &Run| !run.is_over() && run.machines.last() == machine.metadata.name.as_ref();
        machine.phase() == machine::Phase::Lost && status.runs.iter().any(is_latest)
    };
    if let Some(lost) = machines.iter().find(is_awaited) {
        let why = lost.outcome().map(|outcome| outcome.message).unwrap_or_default();
        let message = format!("Machine {} may still be running, and is not replaced: {why}", lost.name_any());
        return Outcome::stalled(Reason::HostLost, message);
    }
    let waiting = if is_held_up { "; the next waits for it, unless concurrency is Replace" } else { "" };
    // A schedule that is being kept is what a scheduled Task is for.
    let under_way = |reason: Reason, message: String| {
        if is_scheduled { Outcome::ready(reason, message) } else { Outcome::reconciling(reason, message) }
    };
    let next = status.next_run.as_ref().map(|tick| format!("the next run is at {}", tick.0));
    match status.runs.iter().rfind(|run| !run.is_over()).or(status.runs.last()) {
        Some(Run { retry_at: Some(time), number, message, .. }) => {
            under_way(Reason::Retrying, format!("run {number} is tried again at {}: {message}", time.0))
        }
        Some(run) if !run.is_over() => {
            under_way(Reason::Running, format!("run {} is going on{waiting}", run.number))
        }
        _ if is_held_up => under_way(Reason::Waiting, "the next run waits for a Machine to stop".into()),
        Some(run) if run.phase == Phase::Failed && run.reason != Reason::Superseded.as_str() => {
            let advice = format!("see `hearth logs task/{name}`, and `hearth task run {name}` runs it again");
            Outcome::stalled(
                Reason::from(run.reason.as_str()),
                format!(
                    "run {} has failed: {}; {advice}",
                    run.number,
                    run.message.replace(" (see `hearth logs`)", "")
                ),
            )
        }
        Some(run) if !is_scheduled => {
            Outcome::ready(Reason::Succeeded, format!("run {} has succeeded", run.number))
        }
        _ => next.map_or_else(
            || Outcome::ready(Reason::Suspended, "it lets its ticks pass"),
            |next| Outcome::ready(Reason::Scheduled, next),
        ),
    }
}
