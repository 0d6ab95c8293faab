//! Which revision `hearth rollout undo` goes back to, and when it must refuse since nothing would come of it.

use anyhow::{Result, bail};
use hearth_types::app::Revision;
use hearth_types::image::ImageRef;
use hearth_types::{App, GitSync, labels};
use kube::ResourceExt;

use crate::objects::Cluster;
use crate::output::Coded;

/// The revision `number`, or else the last one that completed with another template than the App has.
pub fn destination(app: &App, number: Option<u64>) -> Result<&Revision> {
    let name = app.name_any();
    let history = app.history();
    let is_current = |revision: &Revision| history.last().is_some_and(|last| last.number == revision.number);
    let candidates: Vec<&Revision> = history
        .iter()
        .filter(|revision| number.map_or(revision.completed, |number| revision.number == number))
        .collect();
    if let Some(found) = candidates.iter().rfind(|revision| !is_in_spec(app, revision)) {
        return Ok(found);
    }
    if let Some(found) = candidates.iter().rfind(|revision| !is_current(revision)) {
        bail!(Coded(
            "not_found",
            format!(
                "{name} has the template of revision {} already: only the data of a Secret or ConfigMap has changed \
                 since, which undo cannot bring back; change that back instead",
                found.number
            )
        ));
    }
    let which = match (number, candidates.last()) {
        (Some(_), Some(current)) => return Ok(current),
        (Some(number), None) => format!("revision {number}"),
        (None, _) => "earlier revision that completed".into(),
    };
    bail!(Coded("not_found", format!("{name} has no {which}; see `hearth rollout history {name}`")))
}

/// Even the last revision is not, while the spec has a template that cannot run yet.
fn is_in_spec(app: &App, revision: &Revision) -> bool {
    let mut template = app.spec.template.clone();
    // To follow an Image is to have the build that the last revision has.
    if let Some(followed) = ImageRef::followed(template.spec.image_ref.as_deref())
        && let Some(build) = app.history().last().and_then(|last| last.template.spec.image_ref.as_ref())
        && build.starts_with(&format!("{followed}@"))
    {
        template.spec.image_ref = Some(build.clone());
    }
    revision.is_declared_as(&template, &app.spec.suspend_after_idle)
}

/// A GitSync would put its own template back at once.
pub async fn ensure_not_synced(cluster: &Cluster, app: &App) -> Result<()> {
    let Some((namespace, name)) =
        app.annotations().get(labels::GIT_SYNC).and_then(|mark| mark.split_once('/'))
    else {
        return Ok(());
    };
    let is_kept = match cluster.hearth.api::<GitSync>(namespace).get_opt(name).await {
        Ok(sync) => sync.is_some_and(|sync| keeps(&sync, app)),
        // The App's annotation is all that this user can go by.
        Err(kube::Error::Api(status)) if status.code == 403 => true,
        Err(error) => return Err(error.into()),
    };
    if is_kept {
        bail!(Coded(
            "conflict",
            format!(
                "the GitSync {namespace}/{name} keeps {} as its repository has it, and would put that back; revert \
                 the commit, or first set `suspend: true` in the GitSync",
                app.name_any()
            )
        ));
    }
    Ok(())
}

fn keeps(sync: &GitSync, app: &App) -> bool {
    let mut inventory = sync.status.iter().flat_map(|status| &status.inventory);
    !sync.spec.suspend && inventory.any(|entry| entry.uid == app.metadata.uid)
}
