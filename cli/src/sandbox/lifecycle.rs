//! `hearth suspend`, `resume`, `health`, `url`, `snapshot` and `fork`.

use anyhow::Result;
use hearth_types::{Duration, Machine, Outcome, Quantity};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Named, machine_name};
use crate::objects::Cluster;
use crate::output::{self, say, table};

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
        let machine = self.machine.machine(&cluster).await?;
        let spinner = output::spinner(format_args!("Saving {}", self.machine.name));
        let snapshot = cluster.hearth.snapshot(&machine, self.snapshot, self.keep_for).await?;
        spinner.set_message("Storing it");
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
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=i64::from(hearth_types::limits::FORKS)))]
    count: u16,
}

impl Fork {
    pub async fn run(self) -> Result<Value> {
        let (cluster, _) = self.machine.open().await?;
        let parent = self.machine.machine(&cluster).await?;
        let spinner = output::spinner(format_args!("Saving {}", self.machine.name));
        // At once, so that the names are known even if one of them then cannot start.
        let on_creation = |child: &Machine| {
            let _ = spinner.suspend(|| say(child.name_any()));
            let _ = output::event("created", json!({"machine": child.name_any()}));
        };
        let on_wait = |outcome: &Outcome| spinner.set_message(outcome.message.clone());
        let children = cluster.hearth.fork(&parent, self.count, on_creation, on_wait).await?;
        Ok(json!({"machines": children.iter().map(ResourceExt::name_any).collect::<Vec<_>>()}))
    }
}
