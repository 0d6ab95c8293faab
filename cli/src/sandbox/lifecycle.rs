//! `hearth suspend`, `resume`, `health`, `url`, `snapshot` and `fork`.

use anyhow::Result;
use futures::future::try_join_all;

use hearth_types::{Duration, Machine, MachineSpec, Outcome, Quantity, Snapshot, SnapshotSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Named, machine_name};
use crate::objects::Cluster;
use crate::output::{self, say, table};

/// If `fork` is killed, its Snapshot goes by itself after this long.
const FORK_SNAPSHOT_SECONDS: u64 = 24 * 3600;

impl Named {
    pub async fn suspend(self) -> Result<Value> {
        let (cluster, _) = self.open().await?;
        let spinner = output::spinner(format_args!("Suspending {}", self.name));
        let machine = cluster.hearth.suspend(&cluster.namespace, &self.name).await?;
        drop(spinner);
        say(format_args!(
            "{} is suspended: {}",
            self.name,
            machine.outcome().map(|outcome| outcome.message).unwrap_or_default()
        ))?;
        Ok(json!(machine))
    }

    pub async fn resume(self) -> Result<Value> {
        let (cluster, _) = self.open().await?;
        let (spinner, mut has_told) = (output::spinner(format_args!("Resuming {}", self.name)), false);
        let on_wait = |outcome: &Outcome| {
            if outcome.reason == "WaitingForRoom" && !std::mem::replace(&mut has_told, true) {
                spinner.suspend(|| output::remark(format_args!("hearth: {}", outcome.message)));
            }
        };
        let machine = cluster.hearth.resume(&cluster.namespace, &self.name, on_wait).await?;
        drop(spinner);
        say(format_args!("{} is running", self.name))?;
        Ok(json!(machine))
    }

    pub async fn health(self) -> Result<Value> {
        let health = self.open().await?.1.health().await?;
        let disk = health.disk.map_or("unknown".into(), |disk| {
            format!(
                "{} free{}",
                Quantity::from_bytes(disk.available_bytes >> 20 << 20),
                if disk.under_pressure { ", which is too little" } else { "" }
            )
        });
        let busy = if health.busy { "yes".into() } else { format!("not for {}s", health.idle_ms / 1000) };
        let rows = [
            ("Daemon:", health.version.clone()),
            ("Busy:", busy),
            ("Execs:", health.execs.to_string()),
            ("Disk:", disk),
        ];
        let failures = health.failed_steps.iter().map(|step| ("Failed:", step.clone()));
        table(rows.into_iter().chain(failures).map(|(name, value)| vec![name.into(), value]))?;
        Ok(json!(health))
    }

    async fn machine(&self, cluster: &Cluster) -> Result<Machine> {
        Ok(cluster.hearth.api(&cluster.namespace).get(&self.name).await?)
    }

    async fn save(
        &self,
        cluster: &Cluster,
        name: Option<String>,
        keep_for: Option<Duration>,
    ) -> Result<Snapshot> {
        let mut snapshot =
            Snapshot { spec: SnapshotSpec { machine: self.name.clone(), keep_for }, ..Default::default() };
        (snapshot.metadata.generate_name, snapshot.metadata.name) =
            (name.is_none().then(|| format!("{}-", self.name)), name);
        let snapshot = cluster.hearth.create(&cluster.namespace, &snapshot).await?;
        let _spinner = output::spinner(format_args!("Saving {}", self.name));
        let taken = cluster.hearth.until_taken(&snapshot).await;
        if taken.is_err() {
            // Left there it could be taken much later, and show another moment than the user meant.
            let _ = cluster.hearth.delete(&snapshot).await;
        }
        Ok(taken?)
    }
}

#[derive(clap::Args)]
pub struct Save {
    #[command(flatten)]
    machine: Named,
    /// The Snapshot's name [default: the Machine's, with a suffix]
    #[arg(long = "name", id = "snapshot", value_name = "NAME", value_parser = machine_name)]
    snapshot: Option<String>,
    /// Delete the Snapshot after this long [default: never]
    #[arg(long, value_name = "DURATION")]
    keep_for: Option<Duration>,
}

impl Save {
    pub async fn run(self) -> Result<Value> {
        let (cluster, _) = self.machine.open().await?;
        self.machine.machine(&cluster).await?;
        let snapshot = self.machine.save(&cluster, self.snapshot, self.keep_for).await?;
        let spinner = output::spinner("Storing it");
        let snapshot = cluster.hearth.until_stored(&snapshot).await?;
        drop(spinner);
        say(snapshot.name_any())?;
        Ok(json!(snapshot))
    }
}

#[derive(clap::Args)]
pub struct Fork {
    #[command(flatten)]
    machine: Named,
    /// How many Machines to start
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
}

impl Fork {
    pub async fn run(self) -> Result<Value> {
        let (cluster, _) = self.machine.open().await?;
        let (hearth, parent) = (&cluster.hearth, self.machine.machine(&cluster).await?);
        let snapshot =
            self.machine.save(&cluster, None, Some(Duration::from_secs(FORK_SNAPSHOT_SECONDS))).await?;
        let MachineSpec { expose, lifetime, .. } = parent.spec;
        let mut child = Machine {
            spec: MachineSpec {
                snapshot_ref: snapshot.metadata.name.clone(),
                expose,
                lifetime,
                ..Default::default()
            },
            ..Default::default()
        };
        child.metadata.generate_name = Some(format!("{}-", self.machine.name));

        let mut children = Vec::new();
        for _ in 0..self.count {
            let created = hearth.create(&cluster.namespace, &child).await?;
            // At once, so that the names are known even if one of them then cannot start.
            say(created.name_any())?;
            output::event("created", json!({"machine": created.name_any()}))?;
            children.push(created);
        }
        let spinner = output::spinner("Starting");
        try_join_all(
            children.iter().map(|child| {
                hearth.until_ready(child, |outcome| spinner.set_message(outcome.message.clone()))
            }),
        )
        .await?;
        // Each has its own copy, or its own links, by now.
        hearth.delete(&snapshot).await?;
        Ok(json!({"machines": children.iter().map(ResourceExt::name_any).collect::<Vec<_>>()}))
    }
}
