//! Sums an App's Machines up in its status.

use hearth_types::Site;
use hearth_types::condition::Standing;
use hearth_types::{App, AppStatus, Outcome, labels};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::history;
use super::plan::Replica;

/// The reasons of a Machine that is on its way, and has nothing to tell.
const UNEVENTFUL: [&str; 2] = ["Pending", "Starting"];

pub const SCALED_TO_ZERO: &str = "ScaledToZero";

pub fn selector(app: &App) -> String {
    format!("{}={}", labels::APP, app.name_any())
}

/// For an App that has not had a template yet which could run.
pub fn without_template(app: &App, why: Option<Outcome>, site: &Site) -> AppStatus {
    AppStatus { history: Vec::new(), ..of(app, &[], why, site) }
}

/// `obstacle` is what keeps it from getting the Machines that its spec asks for.
pub fn of(app: &App, replicas: &[Replica], obstacle: Option<Outcome>, site: &Site) -> AppStatus {
    let count =
        |counts: fn(&Replica) -> bool| replicas.iter().filter(|replica| counts(replica)).count() as i32;
    let (wanted, all, updated) = (app.spec.replicas(), count(|_| true), count(|replica| replica.is_current));
    let serving = count(|replica| replica.is_current && replica.is_ready);
    let progress = format!("{serving} of {wanted} Machines are ready");
    let (asleep, now) = (count(|replica| replica.is_asleep), Timestamp::now());
    let history = history::updated(app, wanted == serving && wanted == all, now);
    let mut outcome = match (obstacle, trouble(replicas)) {
        (Some(obstacle), _) => obstacle,
        _ if wanted == 0 && all == 0 => Outcome::ready(SCALED_TO_ZERO, "it has no Machines"),
        _ if wanted == serving && wanted == all && asleep == all => {
            Outcome::ready("Suspended", "it is idle, and the next request wakes it")
        }
        _ if wanted == serving && wanted == all => Outcome::ready("Running", progress),
        (None, Some(trouble)) => trouble,
        (None, None) if all > updated => {
            Outcome::reconciling("Updating", format!("{progress} with the new template"))
        }
        (None, None) if all > wanted => {
            Outcome::reconciling("ScalingDown", format!("it has {all} Machines, and needs {wanted}"))
        }
        (None, None) => Outcome::reconciling("Starting", progress),
    };
    if outcome.standing == Standing::Reconciling
        && history::deadline(app, &history).is_some_and(|deadline| deadline <= now)
    {
        let old = count(|replica| !replica.is_current && replica.is_ready);
        let meanwhile = if old > 0 {
            "; the old version keeps serving, and `hearth rollout undo` goes back to it"
        } else {
            ""
        };
        let message = format!(
            "the rollout has not finished in {}: {}{meanwhile}",
            app.spec.rollout.deadline(),
            outcome.message
        );
        outcome = Outcome::stalled("DeadlineExceeded", message);
    }
    let generation = app.metadata.generation.unwrap_or_default();
    let previous = app.status.as_ref().map_or(&[][..], |status| &status.conditions);
    AppStatus {
        observed_generation: generation,
        replicas: all,
        ready_replicas: count(|replica| replica.is_ready) - asleep,
        suspended_replicas: asleep,
        history,
        updated_replicas: updated,
        selector: Some(selector(app)),
        url: site.url(app),
        conditions: outcome.conditions(previous, generation, now),
    }
}

/// What is wrong with the current Machine that is worst off.
fn trouble(replicas: &[Replica]) -> Option<Outcome> {
    let (meta, outcome) = replicas
        .iter()
        .filter(|replica| replica.is_current && !replica.is_ready && !replica.is_finished)
        .filter_map(|replica| Some((&replica.meta, replica.outcome.as_ref()?)))
        .filter(|(_, outcome)| !UNEVENTFUL.contains(&outcome.reason.as_str()))
        .min_by_key(|(_, outcome)| outcome.standing != Standing::Stalled)?;
    let message = format!("Machine {}: {}", meta.name.as_deref().unwrap_or_default(), outcome.message);
    Some(Outcome::new(outcome.standing, &outcome.reason, message))
}
