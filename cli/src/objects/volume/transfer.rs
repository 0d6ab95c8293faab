//! `hearth volume move`, `reset` and `cancel`, and the waiting that every transfer needs.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::labels::OF_CLAIM;
use hearth_types::transfer::{Request, Source};
use hearth_types::volume::AWAITS_DATA;
use hearth_types::{Placement, Quantity, Volume, VolumeSpec};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::name::Named;
use crate::flags::dns_name;
use crate::objects::Cluster;
use crate::output::{printable, say, spinner};

#[derive(clap::Args)]
pub struct Move {
    #[command(flatten)]
    volume: Named,
    /// The Host that is to have it [default: one that has room, and suits what uses it]
    #[arg(long, value_name = "HOST", value_parser = dns_name)]
    to: Option<String>,
}

#[derive(clap::Args)]
pub struct Reset {
    #[command(flatten)]
    volume: Named,
    /// Even if it has data. That is kept for 7 days, as a deleted Volume's is
    #[arg(long)]
    replace: bool,
}

impl Move {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.volume.connection.open().await?;
        let placements =
            cluster.hearth.api::<Placement>(&cluster.namespace).list(&Default::default()).await?;
        let request = Request { source: Source::Move, host: self.to, ..Default::default() };
        let mut started: Vec<Volume> = Vec::new();
        for name in together(&self.volume.name, &placements.items) {
            match cluster.hearth.volume(&cluster.namespace, &name).transfer(&request).await {
                Ok(volume) => started.push(volume),
                Err(error) => {
                    for volume in started {
                        let _ = cluster
                            .hearth
                            .volume(&cluster.namespace, &volume.name_any())
                            .cancel_transfer()
                            .await;
                    }
                    return Err(error.into());
                }
            }
        }
        let mut moved = Vec::new();
        for volume in started {
            let volume = finish(&cluster, &volume).await?;
            say(format_args!(
                "the Volume {} is on {}",
                volume.name_any(),
                volume.host().unwrap_or_default()
            ))?;
            moved.push(json!({"name": volume.name_any(), "host": volume.host()}));
        }
        Ok(json!({"moved": moved}))
    }
}

/// A Volume, and those that must be on its host because something has them at the same time.
fn together(name: &str, placements: &[Placement]) -> BTreeSet<String> {
    let mut group = BTreeSet::from([name.to_owned()]);
    loop {
        let before = group.len();
        for placement in placements.iter().filter(|placement| !placement.spec.volumes.is_empty()) {
            let mounts = &placement.spec.machine.volumes;
            if mounts.iter().any(|mount| group.contains(&mount.name)) {
                group.extend(mounts.iter().map(|mount| mount.name.clone()));
            }
        }
        if group.len() == before {
            return group;
        }
    }
}

impl Reset {
    pub async fn run(self) -> Result<Value> {
        let Named { name, connection } = self.volume;
        let cluster = connection.open().await?;
        run(&cluster, &name, &Request { source: Source::Empty, replace: self.replace, ..Default::default() })
            .await?;
        say(format_args!("the Volume {name} starts empty"))?;
        Ok(json!({"name": name}))
    }
}

pub async fn cancel(Named { name, connection }: Named) -> Result<Value> {
    let cluster = connection.open().await?;
    cluster.hearth.volume(&cluster.namespace, &name).cancel_transfer().await?;
    say(format_args!("the Volume {name} stays as it was"))?;
    Ok(json!({"name": name}))
}

/// Starts a transfer, and gives the Volume as it is afterwards.
pub async fn run(cluster: &Cluster, name: &str, request: &Request) -> Result<Volume> {
    let started = cluster.hearth.volume(&cluster.namespace, name).transfer(request).await?;
    finish(cluster, &started).await
}

/// Waits for the transfer that `started` shows. That goes on if we do not.
pub async fn finish(cluster: &Cluster, started: &Volume) -> Result<Volume> {
    let name = started.name_any();
    let id = started.transfer().map(|transfer| &transfer.id);
    let api = Api::namespaced(cluster.client.clone(), &started.namespace().unwrap_or_default());
    let mut changes = changes::<Volume>(api, Config::default().fields(&format!("metadata.name={name}")));
    let waiting = spinner(format!("Waiting for the Volume {name}"));
    while let Some(change) = changes.next().await {
        let live = match change {
            Change::Reset(mut all) => all.pop(),
            Change::Put(volume) => Some(volume),
            Change::Gone(_) => None,
        };
        let Some(volume) = live.filter(|live| live.creation_timestamp() == started.creation_timestamp())
        else {
            break;
        };
        // New data comes with a new UID.
        if volume.uid() != started.uid() {
            return Ok(volume);
        }
        let Some(transfer) = volume.transfer().filter(|transfer| Some(&transfer.id) == id) else {
            let why =
                volume.status.and_then(|status| status.transfer_error).unwrap_or("it was cancelled".into());
            bail!("the Volume {name} stays as it was: {}", printable(&why));
        };
        if !transfer.progress.is_empty() {
            waiting.set_message(format!("The Volume {name}: {}", transfer.progress));
        }
    }
    bail!("the Volume {name} was deleted meanwhile")
}

/// Makes a Volume that no Machine gets until `fill` has given it data. If that fails, it is deleted again.
pub async fn into_new(
    cluster: &Cluster,
    name: &str,
    size: Quantity,
    fill: impl Future<Output = Result<Volume>>,
) -> Result<Volume> {
    let mut volume = Volume::new(name, VolumeSpec { size, ..Default::default() });
    volume.annotations_mut().insert(AWAITS_DATA.into(), "true".into());
    if name.starts_with("pvc-") {
        volume.labels_mut().insert(OF_CLAIM.into(), "true".into());
    }
    let volumes = cluster.hearth.api::<Volume>(&cluster.namespace);
    let created = volumes.create(&Default::default(), &volume).await?;
    let filled = fill.await;
    if filled.is_err() {
        // It stays, and waits for its data, if something names it.
        let _ = write::delete(&volumes, &created.metadata).await;
    }
    filled
}
