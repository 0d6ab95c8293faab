//! Sums an App's Machines up in its status.

use hearth_types::clock;
use hearth_types::condition::Standing;
use hearth_types::{App, AppStatus, Outcome, Reason, Site, labels};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::history::History;
use super::replica::Replica;

/// The reasons of a Machine that is on its way, and has nothing to tell.
const UNEVENTFUL: [Reason; 2] = [Reason::Pending, Reason::Starting];

pub fn selector(app: &App) -> String {
    format!("{}={}", labels::APP, app.name_any())
}

fn count(replicas: &[Replica], counts: impl Fn(&Replica) -> bool) -> i32 {
    replicas.iter().filter(|replica| counts(replica)).count() as i32
}

/// It has no `history` if it has not had a template yet which could run.
pub fn of(
    app: &App,
    history: Option<History>,
    replicas: &[Replica],
    outcome: &Outcome,
    site: &Site,
) -> AppStatus {
    let generation = app.metadata.generation.unwrap_or_default();
    let previous = app.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let asleep = count(replicas, |replica| replica.is_asleep);
    let hash = history.as_ref().map(|history| &history.current.hash);
    AppStatus {
        observed_generation: generation,
        replicas: replicas.len() as i32,
        ready_replicas: count(replicas, |replica| replica.is_ready) - asleep,
        suspended_replicas: asleep,
        updated_replicas: count(replicas, |replica| replica.is_current && Some(&replica.revision) == hash),
        history: history.map(History::into_list).unwrap_or_default(),
        selector: Some(selector(app)),
        url: site.url(app),
        starts_on_request: false,
        conditions: outcome.conditions(previous, generation, clock::now()),
    }
}

/// `obstacle` is what keeps it from getting the Machines that its spec asks for.
pub fn outcome(app: &App, history: &History, replicas: &[Replica], obstacle: Option<Outcome>) -> Outcome {
    let outcome = obstacle.unwrap_or_else(|| progress(app, history, replicas));
    if outcome.standing != Standing::Reconciling || !is_late(app, history, replicas) {
        return outcome;
    }
    let meanwhile = if replicas.iter().any(|replica| !replica.is_current && replica.is_ready) {
        "; the old version keeps serving, and `hearth rollout undo` goes back to it"
    } else {
        ""
    };
    let length = app.spec.rollout.deadline();
    Outcome::stalled(
        Reason::DeadlineExceeded,
        format!("the rollout has not finished in {length}: {}{meanwhile}", outcome.message),
    )
}

pub fn is_late(app: &App, history: &History, replicas: &[Replica]) -> bool {
    deadline(app, history, replicas).is_some_and(|deadline| deadline <= clock::now())
}

/// When the current rollout is late. `None` once it has completed.
pub fn deadline(app: &App, history: &History, replicas: &[Replica]) -> Option<Timestamp> {
    if history.current.completed {
        return None;
    }
    let mut length = app.spec.rollout.deadline().get();
    // The time in which a sound version proves itself is not held against it.
    if replicas.iter().any(|replica| replica.is_current && replica.is_ready && replica.restarts == 0) {
        length = length.saturating_add(app.spec.rollout.min_ready().get());
    }
    if let Some(release) = app.spec.release.as_ref().filter(|_| history.current.release.is_some()) {
        length = length.saturating_add(release.deadline().get());
    }
    if let Some(canary) = app.spec.rollout.canary.as_ref().filter(|_| history.current.canary.is_some()) {
        length = length.saturating_add(canary.duration().get());
    }
    history.current.started_at.0.checked_add(length).ok()
}

/// For an App that runs its revision `good` in place of the current one.
pub fn rolled_back(app: &App, history: &History, good: u64, replicas: &[Replica]) -> Outcome {
    let name = app.name_any();
    let number = history.current.number;
    let failure = history.current.failure.as_deref().unwrap_or_default();
    let state = match trouble(replicas) {
        Some(trouble) => format!("revision {good} is not ready either ({})", trouble.message),
        None if replicas.iter().any(|replica| replica.is_current && replica.is_ready) => {
            format!("revision {good} runs in its place")
        }
        None => format!("revision {good} is being started in its place"),
    };
    let advice = format!("mend the template, or try again with `hearth rollout restart {name}`");
    Outcome::stalled(
        Reason::RolledBack,
        format!("revision {number} has failed: {failure}; {state}; {advice}"),
    )
}

pub fn canary_failed(app: &App, number: u64, counts: &str) -> Outcome {
    let advice = format!("mend it, or try again with `hearth rollout restart {}`", app.name_any());
    Outcome::stalled(
        Reason::CanaryFailed,
        format!("revision {number} was given up, and the old version serves: {counts}; {advice}"),
    )
}

fn progress(app: &App, history: &History, replicas: &[Replica]) -> Outcome {
    let wanted = app.spec.replicas();
    let all = replicas.len() as i32;
    let serving = count(replicas, |replica| replica.is_current && replica.is_ready);
    let progress = format!("{serving} of {wanted} Machines are ready");
    // Nothing waits for the trial of a first version, unless that has ended already.
    let on_trial = replicas.iter().find(|replica| {
        let is_awaited = !history.earlier.is_empty() || replica.restarts > 0;
        replica.is_current && replica.is_ready && !replica.is_proven && is_awaited
    });
    if wanted == 0 && all == 0 {
        return Outcome::ready(Reason::ScaledToZero, "it has no Machines");
    }
    if wanted == serving && wanted == all && on_trial.is_none() {
        if replicas.iter().all(|replica| replica.is_asleep) {
            return Outcome::ready(Reason::Suspended, "it is idle, and the next request wakes it");
        }
        return Outcome::ready(Reason::Running, progress);
    }
    if let Some(trouble) = trouble(replicas) {
        return trouble;
    }
    let is_canary_up =
        replicas.iter().any(|replica| replica.is_current && replica.is_canary && replica.is_ready);
    if let Some(canary) = app.spec.rollout.canary.as_ref().filter(|_| is_canary_up) {
        let message =
            format!("the new version gets {}% of the requests for {}", canary.percent(), canary.duration());
        return Outcome::reconciling(Reason::Canary, message);
    }
    if let Some(replica) = on_trial {
        return proving(app, replica);
    }
    if replicas.iter().any(|replica| !replica.is_current) {
        return Outcome::reconciling(Reason::Updating, format!("{progress} with the new template"));
    }
    if all > wanted {
        return Outcome::reconciling(
            Reason::ScalingDown,
            format!("it has {all} Machines, and needs {wanted}"),
        );
    }
    Outcome::reconciling(Reason::Starting, progress)
}

fn proving(app: &App, replica: &Replica) -> Outcome {
    let length = app.spec.rollout.min_ready();
    if replica.restarts == 0 {
        return Outcome::reconciling(
            Reason::Proving,
            format!("the new version is ready, and has to stay so for {length}"),
        );
    }
    let name = replica.meta.name.as_deref().unwrap_or_default();
    let message = format!(
        "Machine {name}: its command has ended (see `hearth logs`), and has yet to stay ready for {length}"
    );
    Outcome::reconciling(Reason::Restarting, message)
}

/// What is wrong with the current Machine that is worst off.
fn trouble(replicas: &[Replica]) -> Option<Outcome> {
    let (meta, outcome) = replicas
        .iter()
        .filter(|replica| replica.is_current && !replica.is_ready && !replica.is_finished)
        .filter_map(|replica| Some((&replica.meta, replica.outcome.as_ref()?)))
        .filter(|(_, outcome)| !UNEVENTFUL.contains(&outcome.reason))
        .min_by_key(|(_, outcome)| outcome.standing != Standing::Stalled)?;
    let message = format!("Machine {}: {}", meta.name.as_deref().unwrap_or_default(), outcome.message);
    Some(Outcome::new(outcome.standing, outcome.reason.clone(), message))
}
