//! `hearth volume deleted` and `erase`, and the undoing of a deletion.

use anyhow::{Result, bail};
use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_types::labels::RESTORES;
use hearth_types::{DeletedVolume, Volume, VolumeSpec};
use kube::api::{DeleteParams, ObjectMeta, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::objects::{Cluster, Connection};
use crate::output::{Coded, say, spinner, table};

#[derive(clap::Args)]
pub struct Choice {
    /// The name that it had, or its ID if several had that name
    #[arg(value_parser = super::name::parse)]
    name: String,
    #[command(flatten)]
    connection: Connection,
}

/// The latest is last.
async fn kept(api: &Api<DeletedVolume>) -> Result<Vec<DeletedVolume>> {
    let mut all = api.list(&Default::default()).await?.items;
    all.sort_by_key(ResourceExt::creation_timestamp);
    Ok(all)
}

pub async fn list(connection: Connection) -> Result<Value> {
    let cluster = connection.open().await?;
    let all = kept(&cluster.hearth.api(&cluster.namespace)).await?;
    let mut rows = vec![["VOLUME", "SIZE", "HOST", "DELETED", "KEPT UNTIL", "ID"].map(String::from).to_vec()];
    for deleted in &all {
        let spec = &deleted.spec;
        let times = [&deleted.metadata.creation_timestamp, &spec.expires_at];
        let [since, until] =
            times.map(|time| time.as_ref().map(|time| time.0.to_string()).unwrap_or_default());
        let until = if deleted.metadata.deletion_timestamp.is_some() { "being erased".into() } else { until };
        rows.push(vec![
            spec.volume.clone(),
            spec.size.to_string(),
            spec.host.clone(),
            since,
            until,
            deleted.name_any(),
        ]);
    }
    if all.is_empty() {
        say(format_args!("No deleted Volume of the namespace {} is kept.", cluster.namespace))?;
    } else {
        table(rows)?;
    }
    Ok(json!({"items": all}))
}

/// The one that `name` stands for. It never guesses between several.
pub async fn choose(api: &Api<DeletedVolume>, name: &str) -> Result<DeletedVolume> {
    let mut matching = kept(api).await?;
    matching.retain(|deleted| deleted.spec.volume == name || deleted.name_any() == name);
    if matching.len() > 1 {
        let ids = Vec::from_iter(matching.iter().map(ResourceExt::name_any)).join(", ");
        bail!(Coded(
            "conflict",
            format!(
                "several deleted Volumes were called {name}; give one of their IDs, of which the last is the latest: {ids}"
            )
        ));
    }
    let missing = || {
        Coded(
            "not_found",
            format!(
                "no deleted Volume {name} is kept in this namespace; see `hearth volume deleted`, or `hearth volume backups {name}` for a restore with --backup"
            ),
        )
    };
    Ok(matching.pop().ok_or_else(missing)?)
}

/// Makes a Volume that has the data again.
pub async fn bring_back(cluster: &Cluster, deleted: DeletedVolume, name: &str) -> Result<()> {
    let id = deleted.name_any();
    let mut annotations = deleted.spec.annotations;
    annotations.insert(RESTORES.into(), id);
    let metadata = ObjectMeta {
        name: Some(name.into()),
        labels: Some(deleted.spec.labels),
        annotations: Some(annotations),
        ..Default::default()
    };
    let spec = VolumeSpec { size: deleted.spec.size, backup: deleted.spec.backup };
    let volume = Volume { metadata, spec, status: None };
    cluster.hearth.api::<Volume>(&cluster.namespace).create(&Default::default(), &volume).await?;
    Ok(())
}

pub async fn erase(choice: Choice) -> Result<Value> {
    let cluster = choice.connection.open().await?;
    let api = cluster.hearth.api::<DeletedVolume>(&cluster.namespace);
    let deleted = choose(&api, &choice.name).await?;
    let id = deleted.name_any();
    let preconditions = Preconditions { uid: deleted.uid(), resource_version: None };
    api.delete(&id, &DeleteParams::default().preconditions(preconditions)).await?;

    let waiting = spinner(format!("Waiting for the host {} to erase it", deleted.spec.host));
    let named = Config::default().fields(&format!("metadata.name={id}"));
    let mut changes =
        changes::<DeletedVolume>(Api::namespaced(cluster.client.clone(), &cluster.namespace), named);
    while let Some(change) = changes.next().await {
        match change {
            Change::Gone(_) => break,
            Change::Reset(left) if left.is_empty() => break,
            Change::Reset(_) | Change::Put(_) => {}
        }
    }
    drop(waiting);
    say(format_args!("the data of the Volume {} is erased", deleted.spec.volume))?;
    Ok(json!({"name": deleted.spec.volume, "id": id}))
}
