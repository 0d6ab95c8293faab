//! `hearth drain`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::{Host, Machine, Placement, labels};
use kube::api::{ListParams, ObjectMeta, Patch};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::flags::{dns_name, length};
use crate::objects::{Cluster, Connection};
use crate::output::{self, Coded, say};

#[derive(clap::Args)]
pub struct Drain {
    #[arg(value_parser = dns_name)]
    host: String,
    /// Let Machines be placed on it again
    #[arg(long)]
    undo: bool,
    /// How long to wait for its Apps' Machines to move
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = length)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

fn full_name(placement: &Placement) -> String {
    format!("{}/{}", placement.namespace().unwrap_or_default(), placement.name_any())
}

/// `None` for a replica that its App can replace on another host.
fn why_it_stays(placement: &Placement) -> Option<String> {
    match (placement.spec.machine.volumes.first(), placement.labels().contains_key(labels::APP)) {
        (Some(mount), _) => Some(format!("its Volume {} is on this host", mount.name)),
        (None, true) => None,
        (None, false) => Some("it is no App's, so nothing replaces it; let it end, or snapshot it".into()),
    }
}

impl Drain {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let cordon = Patch::Merge(json!({"spec": {"unschedulable": !self.undo}}));
        Api::<Host>::all(cluster.client.clone()).patch(&self.host, &Default::default(), &cordon).await?;
        let on_host = format!("spec.host={}", self.host);
        if self.undo {
            for placement in Api::<Placement>::all(cluster.client.clone())
                .list(&ListParams::default().fields(&on_host))
                .await?
            {
                mark(&cluster, &placement, None).await?;
            }
            say(format_args!("Machines are placed on {} again.", self.host))?;
            return Ok(json!({"host": self.host}));
        }

        let (mut placed, mut moved) = (BTreeMap::new(), BTreeMap::new());
        let moving = async {
            let (mut changes, spinner) = (
                changes::<Placement>(Api::all(cluster.client.clone()), Config::default().fields(&on_host)),
                output::spinner("Draining"),
            );
            while let Some(change) = changes.next().await {
                match change {
                    Change::Reset(all) => {
                        placed = all.into_iter().map(|placement| (full_name(&placement), placement)).collect()
                    }
                    Change::Put(placement) => drop(placed.insert(full_name(&placement), placement)),
                    Change::Gone(placement) => drop(placed.remove(&full_name(&placement))),
                }
                let movable =
                    Vec::from_iter(placed.iter().filter(|(_, placement)| why_it_stays(placement).is_none()));
                if movable.is_empty() {
                    break;
                }
                spinner.set_message(format!("Draining: {} Machines are still to move", movable.len()));
                for (name, placement) in movable {
                    if moved.insert(placement.spec.machine_uid.clone(), name.clone()).is_none() {
                        mark(&cluster, placement, Some("true")).await?;
                    }
                }
            }
            anyhow::Ok(())
        };
        let is_late = tokio::time::timeout(self.timeout, moving).await.ok().transpose()?.is_none();
        let is_running = |placement: &Placement| {
            placement.spec.claim.memory.bytes() > 0 || placement.spec.machine.is_microvm()
        };
        let staying = BTreeMap::from_iter(
            placed
                .iter()
                .filter(|(_, placement)| is_running(placement))
                .filter_map(|(name, placement)| Some((name, why_it_stays(placement)?))),
        );
        for (name, why) in &staying {
            say(format_args!("{name} stays: {why}"))?;
        }
        if is_late {
            let left = Vec::from_iter(
                placed
                    .iter()
                    .filter(|(_, placement)| why_it_stays(placement).is_none())
                    .map(|(name, _)| name.as_str()),
            );
            bail!(Coded(
                "timeout",
                format!(
                    "{} have not moved yet, and go as soon as they are replaced; `hearth get apps -A -o wide` says what their Apps wait for",
                    left.join(", ")
                )
            ));
        }
        say(format_args!(
            "{0} is drained: {1} moved, and {2} stay. `hearth drain {0} --undo` takes that back.",
            self.host,
            moved.len(),
            staying.len()
        ))?;
        Ok(json!({"host": self.host, "moved": Vec::from_iter(moved.values()), "staying": staying}))
    }
}

async fn mark(cluster: &Cluster, placement: &Placement, eviction: Option<&str>) -> Result<()> {
    let machine = ObjectMeta {
        name: placement.metadata.name.clone(),
        uid: Some(placement.spec.machine_uid.clone()),
        ..Default::default()
    };
    let api = cluster.hearth.api::<Machine>(&placement.namespace().unwrap_or_default());
    Ok(write::unless_gone(
        write::merge(&api, &machine, json!({"metadata": {"annotations": {labels::EVICT: eviction}}})).await,
    )?)
}
