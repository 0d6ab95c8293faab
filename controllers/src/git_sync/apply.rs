//! Has the server try a revision, and then store it. Only what may differ from the stored object is sent.

use std::borrow::Cow;

use hearth_client::write::explain;
use hearth_manifests::{Declared, Upcoming};
use hearth_types::condition::Standing;
use hearth_types::{GitSync, Outcome, Reason};
use kube::Error;
use serde_json::Value;

use super::account::{Account, together};
use super::hooks::{self, Standings};
use super::live::Live;
use super::revision::{Cause, Id, Revision, Wanted, mark};
use super::trouble::{Trouble, failure};
use super::{Syncs, carry};

/// In the order in which they are to be applied. One that is being deleted is made again once it has gone.
pub fn differing(revision: &Revision, live: &Live) -> Vec<Id> {
    let differs = |(id, wanted): &(&Id, &Wanted)| {
        live.get(id).is_none_or(|seen| !seen.is_deleting && Some(seen.fingerprint) != wanted.agreed)
    };
    revision.objects.iter().filter(differs).map(|(id, _)| id.clone()).collect()
}

/// Takes out of `ids`, which differ, those that have to wait for a chart's hooks. Gives why they wait.
pub fn hold_back(revision: &Revision, ids: &mut Vec<Id>, live: &Live) -> Option<Outcome> {
    let standing = |(id, wanted): (&Id, &Wanted)| Standings {
        name: id.to_string(),
        turn: hooks::turn_of(&wanted.declared.object),
        outcome: live.get(id).filter(|_| ids.binary_search(id).is_err()).map(|seen| seen.outcome.as_ref()),
    };
    let objects = Vec::from_iter(revision.objects.iter().map(standing));
    let (last, outcome) = hooks::barrier(&objects, revision.commit.short_id())?;
    ids.retain(|id| hooks::turn_of(&revision.objects[id].declared.object) <= last);
    Some(outcome)
}

/// Refuses objects that another GitSync has, since the two would undo each other's work without end.
pub fn check_claims(
    revision: &Revision,
    ids: &[Id],
    live: &Live,
    sync: &GitSync,
    syncs: &Syncs,
) -> Result<(), Trouble> {
    let own = mark(sync);
    let claim = |id: &Id| {
        let other = live.get(id)?.mark.as_ref().filter(|other| **other != own)?;
        let (namespace, name) = other.split_once('/')?;
        let inventory = &syncs.get(&(namespace.into(), name.into()))?.status.as_ref()?.inventory;
        inventory.iter().find(|entry| entry.name == id.name && Id::of(entry) == *id)?;
        Some(failure(
            &revision.objects[id].declared.origin,
            format_args!("{id} belongs to the GitSync {other}"),
        ))
    };
    Trouble::check(Reason::Refused, ids.iter().filter_map(claim).collect())
}

/// A dry run of each of `ids`. If the commit `is_new`, it becomes the cause of the Apps that it would change.
pub async fn rehearse(
    revision: &mut Revision,
    ids: &[Id],
    live: &mut Live,
    account: &Account,
    is_new: bool,
) -> Result<(), Trouble> {
    for (id, wanted) in &mut revision.objects {
        if let Some(seen) = live.get(id).filter(|_| ids.binary_search(id).is_ok()) {
            wanted.cause = seen.cause.clone();
        }
    }
    let mut upcoming = Upcoming::default();
    let mut failures = Vec::new();
    for id in ids.iter().filter(|id| live.get(id).is_none() || id.kind == hearth_manifests::DEFINITION) {
        upcoming.add(&revision.objects[id].declared);
    }
    let send = |id: &Id| {
        let wanted = &revision.objects[id];
        rehearse_one(
            carry::outgoing(id, wanted, live),
            live.get(id).is_some_and(|seen| seen.is_kubectls),
            account,
        )
    };
    let answers = together(Vec::from_iter(ids.iter().map(send))).await;
    for (id, answer) in ids.iter().zip(answers) {
        let Some(Wanted { declared, agreed, cause }) = revision.objects.get_mut(id) else { continue };
        match answer {
            Ok(object) => {
                let stored = live.get(id).map(|seen| seen.fingerprint);
                *agreed = stored.filter(|stored| *stored == live.summarise(object).fingerprint);
            }
            Err(error) if upcoming.excuses(declared, &error) => {}
            Err(error) => failures.push(failure(&declared.origin, refusal(error)?)),
        }
        if id.kind == "App" && (live.get(id).is_none() || (is_new && agreed.is_none())) {
            *cause =
                Some(Cause { commit: revision.commit.id.clone(), subject: revision.commit.subject.clone() });
        }
    }
    Trouble::check(Reason::Refused, failures)
}

async fn rehearse_one(
    declared: Cow<'_, Declared>,
    is_kubectls: bool,
    account: &Account,
) -> kube::Result<Value> {
    if is_kubectls {
        // This too removes the fields that only kubectl had set, as taking it over will.
        return Ok(hearth_manifests::send(&account.0, &declared, true).await?.after);
    }
    account.apply(&declared, true).await
}

/// Applies each of `ids`, stage by stage. Those that this changes are added to `changed`, also if others fail.
pub async fn store(
    revision: &mut Revision,
    ids: &[Id],
    live: &mut Live,
    account: &Account,
    changed: &mut Vec<Id>,
) -> Result<(), Trouble> {
    let mut failures = Vec::new();
    for stage in ids.chunk_by(|a, b| a.stage == b.stage) {
        let send = |id: &Id| {
            let wanted = &revision.objects[id];
            store_one(
                carry::outgoing(id, wanted, live),
                live.get(id).is_some_and(|seen| seen.is_kubectls),
                account,
            )
        };
        let answers = together(Vec::from_iter(stage.iter().map(send))).await;
        for (id, answer) in stage.iter().zip(answers) {
            let Some(Wanted { declared, agreed, .. }) = revision.objects.get_mut(id) else { continue };
            match answer {
                Ok(object) => {
                    *agreed = Some(live.summarise(object.clone()).fingerprint);
                    changed
                        .extend((live.get(id).map(|seen| seen.fingerprint) != *agreed).then(|| id.clone()));
                    live.note(id, object);
                }
                Err(error) => failures.push(failure(&declared.origin, refusal(error)?)),
            }
        }
    }
    Trouble::check(Reason::Refused, failures)
}

async fn store_one(declared: Cow<'_, Declared>, is_kubectls: bool, account: &Account) -> kube::Result<Value> {
    if is_kubectls {
        account.adopt(&declared).await?;
    }
    account.apply(&declared, false).await
}

/// What the server has against an object. Any other error says nothing about it.
pub fn refusal(error: Error) -> Result<String, Trouble> {
    match &error {
        Error::Api(status) if status.code < 500 && status.code != 429 => Ok(explain(&error)),
        _ => Err(error.into()),
    }
}

/// How a revision stands that has been applied. What has finished, or was suspended, holds nothing up.
pub fn health(revision: &Revision, live: &Live, sync: &GitSync) -> Outcome {
    let commit = revision.commit.short_id();
    let mut waiting = None;
    for id in revision.objects.keys().filter(|id| !id.is(sync)) {
        match live.get(id).filter(|seen| !seen.is_deleting).map(|seen| seen.outcome.as_ref()) {
            // A build may be what mends it.
            Some(Some(Outcome { standing: Standing::Stalled, .. }))
                if waiting.is_some_and(|first: &Id| first.kind == "Image" && id.kind != "Image") => {}
            Some(Some(Outcome { standing: Standing::Stalled, message, .. })) => {
                return Outcome::stalled(
                    Reason::Unhealthy,
                    format!("{commit} is applied, but {id} is Stalled: {message}"),
                );
            }
            Some(Some(Outcome { standing: Standing::Reconciling, .. })) | None => {
                waiting = waiting.or(Some(id))
            }
            Some(Some(Outcome { standing: Standing::Ready | Standing::Resting, .. }) | None) => {}
        }
    }
    match waiting {
        Some(id) => {
            Outcome::reconciling(Reason::Progressing, format!("{commit} is applied; waiting for {id}"))
        }
        None => Outcome::ready(Reason::Ready, format!("{commit} is applied: {}", revision.commit.subject)),
    }
}
