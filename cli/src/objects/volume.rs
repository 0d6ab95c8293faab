//! `hearth volume`.

use anyhow::{Result, bail};
use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_types::labels::RESTORES;
use hearth_types::{DeletedVolume, Volume, VolumeSpec};
use kube::api::{DeleteParams, ObjectMeta, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Connection;
use crate::output::{Coded, say, spinner, table};

#[derive(clap::Subcommand)]
pub enum Volumes {
    /// List the deleted Volumes whose data is still kept
    Deleted(Connection),
    /// Bring a deleted Volume back, with its data
    Restore(Restore),
    /// Erase the data of a deleted Volume now, for good
    Erase(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// The name that it had, or its ID if several had that name
    name: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    choice: Choice,
    /// The name that it is to have [default: the one that it had]
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<String>,
}

impl Volumes {
    pub async fn run(self) -> Result<Value> {
        match self {
            Self::Deleted(connection) => list(connection).await,
            Self::Restore(restore) => restore.run().await,
            Self::Erase(choice) => erase(choice).await,
        }
    }
}

/// The latest is last.
async fn kept(api: &Api<DeletedVolume>) -> Result<Vec<DeletedVolume>> {
    let mut all = api.list(&Default::default()).await?.items;
    all.sort_by_key(ResourceExt::creation_timestamp);
    Ok(all)
}

async fn list(connection: Connection) -> Result<Value> {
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
async fn choose(api: &Api<DeletedVolume>, name: &str) -> Result<DeletedVolume> {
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
            format!("no deleted Volume {name} is kept in this namespace; see `hearth volume deleted`"),
        )
    };
    Ok(matching.pop().ok_or_else(missing)?)
}

impl Restore {
    async fn run(self) -> Result<Value> {
        let cluster = self.choice.connection.open().await?;
        let deleted = choose(&cluster.hearth.api(&cluster.namespace), &self.choice.name).await?;
        let id = deleted.name_any();
        let name = self.new_name.unwrap_or(deleted.spec.volume);
        let volumes = cluster.hearth.api::<Volume>(&cluster.namespace);
        if volumes.get_opt(&name).await?.is_some() {
            bail!(Coded(
                "conflict",
                format!(
                    "there is another Volume {name}; delete that first, or give this one a name with --as"
                )
            ));
        }
        let mut annotations = deleted.spec.annotations;
        annotations.insert(RESTORES.into(), id.clone());
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some(deleted.spec.labels),
            annotations: Some(annotations),
            ..Default::default()
        };
        let volume = Volume { metadata, spec: VolumeSpec { size: deleted.spec.size }, status: None };
        volumes.create(&Default::default(), &volume).await?;
        say(format_args!("the Volume {name} is back on {}, with its data", deleted.spec.host))?;
        Ok(json!({"name": name, "id": id}))
    }
}

async fn erase(choice: Choice) -> Result<Value> {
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
