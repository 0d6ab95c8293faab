//! Deletes what a GitSync has applied and is to have no longer.

use hearth_client::write;
use hearth_manifests::{DEFINITION, Kinds, Origin};
use hearth_types::git_sync::Entry;
use hearth_types::kubernetes::pod::DEFAULT_ACCOUNT;
use hearth_types::{GitSync, Reason, labels};
use kube::api::{ListParams, ObjectMeta};
use kube::{Error, Result};

use super::account::{Account, together};
use super::apply::refusal;
use super::revision::{Id, mark};
use super::trouble::{Trouble, failure};

/// These keep no Namespace from being pruned.
const INCIDENTAL: [&str; 3] = ["Event", "Placement", "ServiceName"];

#[derive(Debug, PartialEq)]
pub enum Fate {
    Deleted,
    /// It is gone already, or another has its name.
    NotOurs,
    Kept(&'static str),
}

/// What is to become of the object that has the name of `entry` now.
fn plan(entry: &Entry, found: &ObjectMeta, own_mark: &str) -> Fate {
    let annotation = |name: &str| found.annotations.as_ref()?.get(name).map(String::as_str);
    let is_ours = match (&entry.uid, annotation(labels::GIT_SYNC)) {
        (_, Some(other)) if other != own_mark => false,
        (Some(_), _) => entry.uid == found.uid,
        // We were cut off between creating it and noting its UID.
        (None, mark) => mark.is_some(),
    };
    match &*Id::of(entry).kind {
        _ if !is_ours => Fate::NotOurs,
        "Volume" => Fate::Kept("a Volume is never pruned"),
        "PersistentVolumeClaim" => Fate::Kept("a claim is never pruned"),
        _ if annotation(labels::PRUNE) == Some("false") => Fate::Kept("its annotation says so"),
        _ => Fate::Deleted,
    }
}

/// Deletes in the reverse of the order of applying, and adds each entry that it has dealt with to `done`.
pub async fn remove(
    mut entries: Vec<Entry>,
    sync: &GitSync,
    account: &Account,
    done: &mut Vec<(Id, Fate)>,
) -> Result<(), Trouble> {
    if entries.is_empty() {
        return Ok(());
    }
    let kinds = &Kinds::discover(&account.0).await?;
    entries.sort_by_cached_key(|entry| std::cmp::Reverse(Id::of(entry)));
    for stage in entries.chunk_by(|a, b| Id::of(a).stage == Id::of(b).stage) {
        let fates =
            together(Vec::from_iter(stage.iter().map(|entry| remove_one(entry, sync, kinds, account)))).await;
        let mut failures = Vec::new();
        for (entry, fate) in stage.iter().zip(fates) {
            match fate {
                Ok(fate) => done.push((Id::of(entry), fate)),
                Err(error) => {
                    failures.push(failure(&Origin { file: entry.file.clone(), line: 1 }, refusal(error)?))
                }
            }
        }
        // What could not go may need the later ones.
        Trouble::check(Reason::PruneFailed, failures)?;
    }
    Ok(())
}

async fn remove_one(entry: &Entry, sync: &GitSync, kinds: &Kinds, account: &Account) -> Result<Fate> {
    let Some(kind) = kinds.in_any_version(&entry.api_version, &entry.kind) else { return Ok(Fate::NotOurs) };
    let api = account.api(kind, &entry.namespace);
    let Some(found) = api.get_opt(&entry.name).await? else { return Ok(Fate::NotOurs) };
    match plan(entry, &found.metadata, &mark(sync)) {
        Fate::Deleted if Id::of(entry).is(sync) => Ok(Fate::Kept("a GitSync does not delete itself")),
        Fate::Deleted if Id::of(entry) == own_account(sync) => Ok(Fate::Kept("it is the GitSync's own")),
        Fate::Deleted
            if Id::of(entry).kind == "Namespace" && may_hold_more(&entry.name, kinds, account).await? =>
        {
            Ok(Fate::Kept("it may hold other objects, which would go with it"))
        }
        Fate::Deleted
            if Id::of(entry).kind == DEFINITION && may_have_objects(&entry.name, kinds, account).await? =>
        {
            Ok(Fate::Kept("there may be objects of its kind, which would go with it"))
        }
        Fate::Deleted => write::delete(&api, &found.metadata).await.map(|()| Fate::Deleted),
        other => Ok(other),
    }
}

fn own_account(sync: &GitSync) -> Id {
    Id::new(
        "ServiceAccount",
        sync.metadata.namespace.as_deref().unwrap_or_default(),
        &sync.spec.service_account_name,
    )
}

async fn may_have_objects(definition: &str, kinds: &Kinds, account: &Account) -> Result<bool> {
    let Some(kind) = kinds.iter().find(|kind| kind.id() == definition) else { return Ok(true) };
    match kind.api(&account.0, None).list_metadata(&ListParams::default()).await {
        Ok(list) => Ok(list.iter().any(|object| object.metadata.deletion_timestamp.is_none())),
        Err(Error::Api(status)) if status.code == 403 => Ok(true),
        Err(error) => Err(error),
    }
}

async fn may_hold_more(namespace: &str, kinds: &Kinds, account: &Account) -> Result<bool> {
    for kind in kinds.iter().filter(|kind| kind.is_namespaced && !INCIDENTAL.contains(&&*kind.name())) {
        // What is being deleted, or goes with its owner, does not count.
        let counts = |meta: &ObjectMeta| {
            let is_given = kind.name() == "ServiceAccount" && meta.name.as_deref() == Some(DEFAULT_ACCOUNT);
            let stands_alone = meta.owner_references.is_none() || kind.holds_data();
            meta.deletion_timestamp.is_none() && stands_alone && !is_given
        };
        match account.api(kind, namespace).list_metadata(&ListParams::default()).await {
            Ok(list) if list.iter().any(|object| counts(&object.metadata)) => return Ok(true),
            Ok(_) => {}
            Err(Error::Api(status)) if status.code == 403 => return Ok(true),
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_very_object_that_was_applied_is_deleted() {
        let fate = |kind: &str, listed: Option<&str>, annotations| {
            let entry = Entry { kind: kind.into(), uid: listed.map(String::from), ..Default::default() };
            plan(
                &entry,
                &serde_json::from_value(json!({"uid": "1", "annotations": annotations})).unwrap(),
                "default/ours",
            )
        };
        let ours = json!({labels::GIT_SYNC: "default/ours"});
        let theirs = json!({labels::GIT_SYNC: "default/theirs"});
        assert_eq!(fate("App", Some("1"), ours.clone()), Fate::Deleted);
        assert_eq!(fate("App", Some("2"), ours.clone()), Fate::NotOurs);
        assert_eq!(fate("App", Some("1"), theirs), Fate::NotOurs);
        assert_eq!(
            [fate("App", None, ours.clone()), fate("App", None, json!({}))],
            [Fate::Deleted, Fate::NotOurs]
        );
        for kind in ["Volume", "PersistentVolumeClaim"] {
            assert!(matches!(fate(kind, Some("1"), ours.clone()), Fate::Kept(_)));
        }
        assert!(matches!(fate("App", Some("1"), json!({labels::PRUNE: "false"})), Fate::Kept(_)));
    }
}
