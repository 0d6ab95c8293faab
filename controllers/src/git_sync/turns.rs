//! When the services of a compose project are applied: each after its build and those that it depends on, and never
//! beside its own earlier workload.

use std::collections::HashSet;

use hearth_compose::marks;
use hearth_types::condition::Standing;
use hearth_types::git_sync::Entry;
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::job::JOB_NAME;
use hearth_types::{GitSync, Outcome, Reason};
use kube::Api;
use kube::api::ListParams;

use super::account::Account;
use super::live::Live;
use super::revision::{Id, Revision, Wanted};
use super::trouble::{Trouble, tidy};
use super::{carry, prune};

const DEPLOYMENT: &str = "Deployment.apps";
const JOB: &str = "Job.batch";
const LOG_CHARS: usize = 700;

fn service_of(wanted: &Wanted) -> Option<&str> {
    wanted.declared.object["metadata"]["labels"][marks::SERVICE].as_str()
}

/// Each with whether it must succeed.
fn awaited(id: &Id, wanted: &Wanted) -> Vec<(Id, bool)> {
    let listed = wanted.declared.object["metadata"]["annotations"][marks::AFTER].as_str().unwrap_or_default();
    let workload = |(kind, name): (&str, &str)| {
        (
            Id::new(if kind == "Job" { JOB } else { DEPLOYMENT }, &id.namespace, name.trim_end_matches('?')),
            !name.ends_with('?'),
        )
    };
    let workloads = listed.split(' ').filter_map(|word| word.split_once('/')).map(workload);
    carry::unbuilt(id, wanted).map(|image| (image, true)).into_iter().chain(workloads).collect()
}

/// Takes out of `ids`, which differ, those whose turn has not come. Gives why, and what they wait for.
pub fn hold_back(
    revision: &Revision,
    ids: &mut Vec<Id>,
    differing: &[Id],
    live: &Live,
) -> Option<(Outcome, Id)> {
    let outcome = |id: &Id| {
        live.get(id)
            .filter(|seen| !seen.is_deleting && differing.binary_search(id).is_err())?
            .outcome
            .as_ref()
    };
    let holds_up = |(other, must_succeed): &(Id, bool)| match outcome(other).map(|outcome| outcome.standing) {
        Some(Standing::Ready | Standing::Resting) => false,
        Some(Standing::Stalled) => *must_succeed,
        Some(Standing::Reconciling) | None => true,
    };
    let mut blockers = Vec::new();
    ids.retain(|id| {
        let before = blockers.len();
        let known = awaited(id, &revision.objects[id])
            .into_iter()
            .filter(|(other, _)| revision.objects.contains_key(other));
        blockers.extend(known.filter(holds_up).map(|(other, _)| other));
        blockers.len() == before
    });
    let commit = revision.commit.short_id();
    for id in &blockers {
        if let Some(Outcome { standing: Standing::Stalled, message, .. }) = outcome(id) {
            let message = format!("the rest of {commit} is held back, since {id} is Stalled: {message}");
            return Some((Outcome::stalled(Reason::Unhealthy, message), id.clone()));
        }
    }
    let first = blockers.iter().find(|id| ids.contains(id) || !differing.contains(id)).or(blockers.first())?;
    Some((
        Outcome::reconciling(Reason::Applying, format!("applying {commit}; the rest waits for {first}")),
        first.clone(),
    ))
}

/// Adds the end of its log, if what has failed is a Job.
pub async fn explain(mut outcome: Outcome, blocker: &Id, account: &Account) -> Outcome {
    if outcome.standing != Standing::Stalled || blocker.kind != JOB {
        return outcome;
    }
    let pods = pods(account, blocker, &format!("{JOB_NAME}={}", blocker.name)).await.unwrap_or_default();
    let statuses = pods
        .iter()
        .flat_map(|pod| pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses));
    if let Some(ended) =
        statuses.filter_map(|status| status.state.terminated.as_ref()).rfind(|ended| ended.exit_code != 0)
    {
        let start = ended.message.char_indices().rev().nth(LOG_CHARS).map_or(0, |(at, _)| at);
        outcome.message += &format!("; it ended with {}: {}", ended.exit_code, tidy(&ended.message[start..]));
    }
    outcome
}

async fn pods(account: &Account, beside: &Id, selector: &str) -> kube::Result<Vec<Pod>> {
    let api = Api::<Pod>::namespaced(account.0.clone(), &beside.namespace);
    Ok(api.list(&ListParams::default().labels(selector)).await?.items)
}

/// What all versions of a compose project's object have in common. A service can go from a Job to a Deployment.
fn lineage(id: &Id) -> Option<(&str, &str, &str)> {
    let sort = match &*id.kind {
        DEPLOYMENT | JOB => JOB,
        "Secret" | "Image" => &id.kind,
        _ => return None,
    };
    Some((sort, &id.namespace, marks::stem(&id.name)))
}

/// Those of the inventory of which the revision has a later version.
pub fn superseded(revision: &Revision, inventory: &[Entry]) -> HashSet<Id> {
    let of_services = revision.objects.iter().filter(|(_, wanted)| service_of(wanted).is_some());
    let lineages = HashSet::<_>::from_iter(of_services.filter_map(|(id, _)| lineage(id)));
    let stale = inventory.iter().map(Id::of).filter(|id| !revision.objects.contains_key(id));
    stale.filter(|id| lineage(id).is_some_and(|lineage| lineages.contains(&lineage))).collect()
}

/// The workloads among `ids` that are to be created.
pub fn newcomers(ids: &[Id], live: &Live) -> Vec<Id> {
    ids.iter()
        .filter(|id| [DEPLOYMENT, JOB].contains(&&*id.kind) && live.get(id).is_none())
        .cloned()
        .collect()
}

/// Deletes the workloads that `newcomers` replace, and takes those out of `ids` until the old Pods are gone. Gives why.
pub async fn clear_way(
    revision: &Revision,
    ids: &mut Vec<Id>,
    newcomers: &[Id],
    inventory: &[Entry],
    sync: &GitSync,
    account: &Account,
) -> Result<Option<Outcome>, Trouble> {
    let superseded = superseded(revision, inventory);
    let mut waiting = None;
    for id in newcomers {
        let Some(service) = service_of(&revision.objects[id]) else { continue };
        let is_earlier = |entry: &&Entry| {
            let other = Id::of(entry);
            superseded.contains(&other) && lineage(&other) == lineage(id)
        };
        let earlier = Vec::from_iter(inventory.iter().filter(is_earlier).cloned());
        prune::remove(earlier, sync, account, &mut Vec::new()).await?;
        let selector = format!("{}={service},{}={}", marks::SERVICE, marks::ROLE, marks::REPLICA);
        if pods(account, id, &selector).await?.iter().any(|pod| !pod.is_finished()) {
            ids.retain(|other| other != id);
            let message = format!(
                "applying {}; {id} waits for the end of its service's earlier Pods",
                revision.commit.short_id()
            );
            waiting = Some(Outcome::reconciling(Reason::Applying, message));
        }
    }
    Ok(waiting)
}
