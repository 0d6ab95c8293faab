//! Decides what becomes of a Task's runs, and whether another begins.

use hearth_types::machine::{self, after};
use hearth_types::restored::restored_at;
use hearth_types::task::{Concurrency, Phase, Run};
use hearth_types::{Digest, Machine, Outcome, Reason, Task, TaskStatus, labels, name};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::status::{self};

const KEPT_RUNS: usize = 10;
/// Beyond this, even a Task that allows runs side by side waits.
const MOST_AT_ONCE: usize = 100;
const FIRST_BACKOFF_SECONDS: i64 = 2;
const LONGEST_BACKOFF_SECONDS: i64 = 300;
const OVERSLEPT: SignedDuration = SignedDuration::from_secs(3);

pub struct Plan {
    pub status: TaskStatus,
    pub create: Vec<String>,
    pub delete: Vec<ObjectMeta>,
    /// When something falls due that no change will tell of.
    pub wake_at: Option<Timestamp>,
}

/// A deadline that we only get to well after it has passed shows that we have stood still, as if we had been stopped.
pub fn awake_since(task: &Task, awake: Timestamp, now: Timestamp) -> Timestamp {
    let open_runs = task.runs().iter().filter(|run| !run.is_over());
    let mut deadlines =
        open_runs.filter_map(|run| after(run.started_at.as_ref(), task.spec.deadline.as_ref()));
    if deadlines.any(|deadline| deadline >= awake && now.duration_since(deadline) > OVERSLEPT) {
        now
    } else {
        awake
    }
}

/// `template` is the hash of the template, or why no Machine can be made from it now. `machines` are all of the Task's own.
/// This controller has been running since `awake`.
pub fn plan(
    task: &Task,
    template: Result<&str, &Outcome>,
    machines: &[Machine],
    awake: Timestamp,
    now: Timestamp,
) -> Plan {
    // Stored times have whole seconds.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let planner = Planner { task, template: template.ok(), machines, awake, now };
    let mut status = task.status.clone().unwrap_or_default();
    for run in status.runs.iter_mut().filter(|run| !run.is_over()) {
        planner.advance(run);
    }
    planner.follow_schedule(&mut status);
    let is_held_up = planner.begin_if_due(&mut status);

    let mut surplus = status.runs.iter().filter(|run| run.is_over()).count().saturating_sub(KEPT_RUNS);
    status.runs.retain(|run| {
        let is_dropped = run.is_over() && surplus > 0;
        surplus -= usize::from(is_dropped);
        !is_dropped
    });
    let expiry = |run: &Run| run.finished_at.as_ref()?.0.checked_add(task.spec.keep_for().get()).ok();
    let is_wanted = |machine: &&Machine| match status
        .runs
        .iter()
        .find(|run| run.machines.contains(&machine.name_any()))
    {
        Some(run) if run.is_over() => {
            machine.phase().is_finished() && expiry(run).is_none_or(|expiry| expiry > now)
        }
        // An attempt that another has replaced must stop if its host returns.
        Some(run) => run.machines.last() == machine.metadata.name.as_ref() || machine.phase().is_finished(),
        None => false,
    };
    let unwanted = machines
        .iter()
        .filter(|machine| machine.metadata.deletion_timestamp.is_none() && !is_wanted(machine));
    let timers = status.runs.iter().flat_map(|run| {
        if run.is_over() {
            [expiry(run), None]
        } else {
            [planner.deadline(run), run.retry_at.as_ref().map(|time| time.0)]
        }
    });
    let awaiting = status.runs.iter().filter(|run| run.awaits_machine && template.is_ok());
    Plan {
        create: awaiting.filter_map(|run| run.machines.last().cloned()).collect(),
        delete: unwanted.map(|machine| machine.metadata.clone()).collect(),
        wake_at: timers
            .flatten()
            .chain(status.next_run.as_ref().map(|time| time.0))
            .filter(|time| *time > now)
            .min(),
        status: status::summed_up(task, status, template.err(), is_held_up, machines, now),
    }
}

/// Its host is lost, and no Volume ties its successor to that.
fn is_replaceable(machine: &Machine) -> bool {
    machine.phase() == machine::Phase::Lost && machine.spec.volumes.is_empty()
}

struct Planner<'a> {
    task: &'a Task,
    template: Option<&'a str>,
    machines: &'a [Machine],
    awake: Timestamp,
    now: Timestamp,
}

impl Planner<'_> {
    fn deadline(&self, run: &Run) -> Option<Timestamp> {
        let deadline = after(run.started_at.as_ref(), self.task.spec.deadline.as_ref())?;
        // It may have ended in time while Hearth was stopped, which its host is about to report.
        let was_unwatched = deadline < self.awake;
        Some(if was_unwatched { self.awake + hearth_types::host::LEASE_DURATION } else { deadline })
    }

    fn latest_attempt(&self, run: &Run) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.metadata.name.as_ref() == run.machines.last())
    }

    /// Whether a time is before the Task came back from a backup, so that what was due then may have been done.
    fn is_before_restore(&self, time: Option<&Time>) -> bool {
        time.zip(restored_at(&self.task.metadata)).is_some_and(|(time, restored)| time.0 <= restored)
    }

    /// Whether the backup that the Task came back from was taken before this run, which was due then, had begun.
    fn was_owed_at_backup(&self, run: &Run) -> bool {
        let owing = format!("{}/{}", self.task.metadata.generation.unwrap_or_default(), run.number);
        run.request.is_none()
            && restored_at(&self.task.metadata).is_some()
            && self.task.annotations().get(labels::RESTORED_OWING) == Some(&owing)
    }

    fn advance(&self, run: &mut Run) {
        let machine = self.latest_attempt(run);
        run.awaits_machine &= machine.is_none();
        if run.retry_at.is_none() && !run.awaits_machine {
            self.take_result(run, machine);
        }
        // A command that has begun is never stopped for a new template: it may be half way through a migration.
        let is_idle =
            run.retry_at.is_some() || run.awaits_machine || machine.is_some_and(status::cannot_start);
        let is_outdated = self.template.is_some_and(|template| template != run.template);
        let is_unstarted = run.retry_at.is_some()
            || run.awaits_machine
            || machine.is_some_and(|machine| machine.has_reason(Reason::MayHaveRun));
        match self.template {
            _ if run.is_over() => {}
            _ if is_unstarted && self.is_before_restore(run.started_at.as_ref()) => {
                let message = "it was under way when the backup was taken, and may have been done since; `hearth task run` runs it again";
                self.fail(run, Reason::MayHaveRun, message.into())
            }
            _ if self.deadline(run).is_some_and(|deadline| deadline <= self.now) => {
                let cause =
                    machine.filter(|machine| status::cannot_start(machine)).and_then(Machine::outcome);
                let cause = cause.map(|outcome| format!(": {}", outcome.message)).unwrap_or_default();
                let length = self.task.spec.deadline.as_ref().map(ToString::to_string).unwrap_or_default();
                self.fail(run, Reason::DeadlineExceeded, format!("it has not finished in {length}{cause}"));
            }
            _ if is_idle && is_outdated && self.task.spec.schedule.is_none() => {
                self.fail(run, Reason::Superseded, "its template has changed".into())
            }
            // The tick is still to be served, with the template as it is now.
            Some(template) if is_outdated && is_idle && run.retry_at.is_none() => match machine {
                Some(_) => self.fail(
                    run,
                    Reason::Superseded,
                    "it could not start, and its template has changed".into(),
                ),
                None => run.template = template.into(),
            },
            Some(template)
                if run.retry_at.as_ref().is_some_and(|time| time.0 <= self.now)
                    && machine.is_none_or(|last| last.phase().is_finished() || last.is_lost()) =>
            {
                self.attempt(run, template);
            }
            _ => {}
        }
    }

    /// Notes how the latest attempt has ended, if it has.
    fn take_result(&self, run: &mut Run, machine: Option<&Machine>) {
        let attempts = (run.machines.len() as u32).max(1);
        let may_retry = attempts <= self.task.spec.retries();
        let exit_code = machine.and_then(|machine| machine.status.as_ref()?.exit_code);
        let message = match machine.map(|machine| (machine.phase(), machine.outcome())) {
            Some((machine::Phase::Succeeded, _)) => None,
            // It was deleted before we saw that it had finished.
            Some((machine::Phase::Terminating, _)) if exit_code == Some(0) => None,
            // The last attempt is waited for, since it may still be running there.
            Some((machine::Phase::Lost, _)) if may_retry && machine.is_some_and(is_replaceable) => {
                run.retry_at = Some(Time(self.now));
                run.message = "its host was lost".into();
                run.lost += 1;
                return;
            }
            Some((machine::Phase::Failed, outcome)) => {
                Some(outcome.map(|outcome| outcome.message).unwrap_or_default())
            }
            Some((machine::Phase::Terminating, _)) | None => Some("its Machine was deleted".into()),
            Some(_) => return,
        };
        run.exit_code = exit_code;
        match message {
            None => {
                run.phase = Phase::Succeeded;
                run.finished_at = Some(Time(self.now));
                run.message = String::new();
            }
            Some(message) if !may_retry => self.fail(run, Reason::Failed, message),
            Some(message) => {
                let pause = (FIRST_BACKOFF_SECONDS << (attempts - 1).min(16)).min(LONGEST_BACKOFF_SECONDS);
                run.retry_at = Some(Time(self.now + SignedDuration::from_secs(pause)));
                run.message = message;
            }
        }
    }

    fn fail(&self, run: &mut Run, reason: Reason, message: String) {
        run.phase = Phase::Failed;
        run.finished_at = Some(Time(self.now));
        run.retry_at = None;
        run.awaits_machine = false;
        run.reason = reason.to_string();
        run.message = message;
    }

    fn attempt(&self, run: &mut Run, template: &str) {
        // A Task that is made again never meets its forerunner's names.
        let task = Digest::of(self.task.uid().unwrap_or_default().as_bytes());
        let suffix = format!("{}-{}-{}", &task.hex()[..6], run.number, run.machines.len() + 1);
        run.machines.push(name::derive(&self.task.name_any(), &suffix));
        run.template = template.into();
        run.awaits_machine = true;
        run.retry_at = None;
    }

    fn next_tick(&self) -> Option<Time> {
        self.task.spec.schedule()?.ok()?.next(self.now).map(Time)
    }

    /// A schedule that is new owes no run for the past, and one that was restored owes none from before that.
    fn follow_schedule(&self, status: &mut TaskStatus) {
        let spec = &self.task.spec;
        let schedule = spec
            .schedule
            .as_ref()
            .filter(|_| !spec.suspend)
            .map(|pattern| format!("{pattern} {}", spec.time_zone.as_deref().unwrap_or("UTC")));
        if status.schedule != schedule {
            status.next_run = schedule.as_ref().and_then(|_| self.next_tick());
            status.schedule = schedule;
        }
        if self.is_before_restore(status.next_run.as_ref())
            && let Some(Ok(schedule)) = spec.schedule()
        {
            status.next_run =
                restored_at(&self.task.metadata).and_then(|restored| schedule.next(restored)).map(Time);
        }
    }

    /// Returns whether a run is due that has to wait for another.
    fn begin_if_due(&self, status: &mut TaskStatus) -> bool {
        let Some(template) = self.template else { return false };
        let tick = status.next_run.clone().filter(|tick| tick.0 <= self.now);
        let request = self.task.open_request().cloned();
        let is_new = status.runs.last().is_none_or(|last| last.template != template);
        let owed = status
            .runs
            .last()
            .filter(|last| last.reason == Reason::Superseded.as_str())
            .map(|last| last.scheduled_for.clone());
        if tick.is_none()
            && request.is_none()
            && owed.is_none()
            && !(is_new && self.task.spec.schedule.is_none())
        {
            return false;
        }
        // A host that never returns must not end the schedule.
        for run in status.runs.iter_mut().filter(|run| !run.is_over() && run.retry_at.is_none()) {
            if self.latest_attempt(run).is_some_and(is_replaceable) {
                self.fail(run, Reason::HostLost, "its host was lost, and the next run is due".into());
            }
        }
        let concurrency = self.task.spec.concurrency.unwrap_or_default();
        for run in status.runs.iter_mut().filter(|run| !run.is_over() && concurrency == Concurrency::Replace)
        {
            self.fail(run, Reason::Superseded, "a later run has replaced it".into());
        }
        // A Machine that is being stopped still counts.
        let going_on = status.runs.iter().filter(|run| !run.is_over()).count();
        let busy = going_on.max(
            self.machines
                .iter()
                .filter(|machine| !machine.phase().is_finished() && !machine.is_lost())
                .count(),
        );
        if busy >= if concurrency == Concurrency::Allow { MOST_AT_ONCE } else { 1 } {
            return true;
        }
        // However many ticks have been missed, this is the one run for them.
        status.next_run = if tick.is_some() { self.next_tick() } else { status.next_run.take() };
        status.last_request = request.clone().or(status.last_request.take());
        let number = status.runs.last().map_or(1, |last| last.number + 1);
        let mut run = Run {
            number,
            phase: Phase::Running,
            scheduled_for: tick.or(owed.flatten()),
            request,
            started_at: Some(Time(self.now)),
            ..Default::default()
        };
        if self.was_owed_at_backup(&run) {
            let message = "it was due when the backup was taken, and may have been done since; `hearth task run` runs it";
            run.template = template.into();
            self.fail(&mut run, Reason::MayHaveRun, message.into());
        } else {
            self.attempt(&mut run, template);
        }
        status.runs.push(run);
        false
    }
}
