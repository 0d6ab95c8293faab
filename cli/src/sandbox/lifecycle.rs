//! `hearth suspend`, `resume`, `stop`, `start`, `resize`, `health`, `snapshot` and `fork`.

use anyhow::Result;
use hearth_types::machine::{Resources, State};
use hearth_types::{App, Duration, Machine, Outcome, Quantity};
use indicatif::ProgressBar;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, json};

use super::template::Size;
use super::{Named, machine_name};
use crate::objects::Cluster;
use crate::output::{self, say, table, usage};

impl Named {
    pub async fn suspend(self) -> Result<Value> {
        self.for_each("Suspending", async |cluster, name, spinner| {
            let machine =
                cluster.hearth.suspend_with(&cluster.namespace, name, output::explaining(spinner)).await?;
            let how = machine.outcome().map(|outcome| outcome.message).unwrap_or_default();
            Ok((machine, format!("is suspended: {how}")))
        })
        .await
    }

    pub async fn stop(self) -> Result<Value> {
        self.for_each("Stopping", async |cluster, name, spinner| {
            let machine = cluster.hearth.stop(&cluster.namespace, name, output::explaining(spinner)).await?;
            Ok((machine, "is stopped, and keeps its files".into()))
        })
        .await
    }

    pub async fn resume(self) -> Result<Value> {
        self.for_each("Resuming", async |cluster, name, spinner| {
            let machine =
                cluster.hearth.resume(&cluster.namespace, name, output::explaining(spinner)).await?;
            let state =
                if machine.phase().is_finished() { "has gone on, and has finished" } else { "is running" };
            Ok((machine, state.into()))
        })
        .await
    }

    /// For the Machine, or for each of the App's. `change` gives it as it is afterwards, and what to say of that.
    async fn for_each(
        &self,
        doing: &str,
        change: impl AsyncFn(&Cluster, &str, &ProgressBar) -> Result<(Machine, String)>,
    ) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let mut machines = Vec::new();
        for name in self.name.machines(&cluster).await? {
            let spinner = output::spinner(format_args!("{doing} {name}"));
            let (machine, state) = change(&cluster, &name, &spinner).await?;
            drop(spinner);
            say(format_args!("{name} {state}"))?;
            machines.push(machine);
        }
        Ok(match &machines[..] {
            [machine] if machine.name_any() == self.name.name => json!(machine),
            _ => json!({"machines": machines}),
        })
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
        Ok(cluster.hearth.api(&cluster.namespace).get(&self.name.machine(cluster).await?).await?)
    }
}

#[derive(clap::Args)]
pub struct Resize {
    #[command(flatten)]
    machine: Named,
    #[command(flatten)]
    size: Size,
}

impl Resize {
    pub async fn run(self) -> Result<Value> {
        let resources = self.size.resources();
        if resources == Resources::default() {
            return Err(usage("say what to change: --cpu, --cpu-limit, --memory or --disk"));
        }
        let cluster = self.machine.connection.open().await?;
        let name = &self.machine.name.name;
        if let Some(app) = self.machine.name.app(&cluster).await? {
            return resize_app(&cluster, &app, &resources).await;
        }
        let was_stopped = self.machine.machine(&cluster).await?.spec.state == Some(State::Stopped);
        let spinner = output::spinner(format_args!("Stopping {name}"));
        let machine = cluster.hearth.resize(&cluster.namespace, name, &resources).await?;
        drop(spinner);
        if was_stopped {
            say(format_args!("{name} has its new size, and is still stopped"))?;
            return Ok(json!(machine));
        }
        self.machine.resume().await
    }
}

/// By a rollout, since a replica that is made later must have the new size too.
async fn resize_app(cluster: &Cluster, app: &App, resources: &Resources) -> Result<Value> {
    let name = app.name_any();
    let change = Patch::Merge(json!({"spec": {"template": {"resources": resources}}}));
    let app =
        cluster.hearth.api::<App>(&cluster.namespace).patch(&name, &Default::default(), &change).await?;
    let spinner = output::spinner(format_args!("Rolling out {name}"));
    let app = cluster.hearth.until_rolled_out(&app, output::explaining(&spinner)).await?;
    drop(spinner);
    say(format_args!("{name} is rolled out with its new size"))?;
    Ok(json!(app))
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
        let cluster = self.machine.connection.open().await?;
        let machine = self.machine.machine(&cluster).await?;
        let spinner = saving(&machine);
        let snapshot = cluster.hearth.snapshot(&machine, self.snapshot, self.keep_for).await?;
        spinner.set_message(format!("Sending the Snapshot {} to the blob store", snapshot.name_any()));
        let snapshot = cluster.hearth.until_stored(&snapshot).await?;
        drop(spinner);
        report_omitted_volumes(&machine, "the Snapshot has");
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
    /// The fork's name. Several get it with -1, -2 and so on [default: the Machine's, with a suffix]
    #[arg(long = "name", id = "fork", value_name = "NAME", value_parser = machine_name)]
    name: Option<String>,
}

impl Fork {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.machine.connection.open().await?;
        let parent = self.machine.machine(&cluster).await?;
        let omitted_volumes = report_omitted_volumes(&parent, "the forks get");
        let spinner = saving(&parent);
        // At once, so that the names are known even if one of them then cannot start.
        let on_creation = |child: &Machine| {
            let _ = spinner.suspend(|| say(child.name_any()));
            spinner.set_message("Starting the forks");
            let _ = output::event("created", json!({"machine": child.name_any()}));
        };
        let on_wait =
            |outcome: &Outcome| spinner.set_message(format!("Starting the forks: {}", outcome.message));
        let mut number = 0;
        let give_name = |child: &mut Machine| {
            number += 1;
            if let Some(name) = &self.name {
                child.metadata.generate_name = None;
                child.metadata.name =
                    Some(if self.count == 1 { name.clone() } else { format!("{name}-{number}") });
            }
        };
        let children = cluster.hearth.fork_with(&parent, self.count, give_name, on_creation, on_wait).await?;
        let names = Vec::from_iter(children.iter().map(ResourceExt::name_any));
        Ok(json!({"machines": names, "omitted_volumes": omitted_volumes}))
    }
}

fn saving(machine: &Machine) -> ProgressBar {
    let name = machine.name_any();
    match machine.status.as_ref().and_then(|status| status.host.as_ref()) {
        Some(host) => output::spinner(format_args!("Saving {name} on its host {host}")),
        None => output::spinner(format_args!("Saving {name} once it has started")),
    }
}

/// A Snapshot holds no Volume, and a database's user must not take it for a backup. Gives their names.
fn report_omitted_volumes(machine: &Machine, subject: &str) -> Vec<String> {
    let volumes = &machine.spec.volumes;
    for mount in volumes {
        output::remark(format_args!(
            "hearth: {subject} no data of the Volume {} at {}",
            mount.name, mount.path
        ));
    }
    volumes.iter().map(|mount| mount.name.clone()).collect()
}
