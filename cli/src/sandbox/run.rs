//! `hearth run`: create a sandbox, run a command in it, report, and tear it down.

use anyhow::Result;
use hearth_client::guest::Start;
use hearth_types::machine::{Exposure, Isolation, Mount, Restart};
use hearth_types::{Duration, Machine, MachineSpec};
use kube::ResourceExt;
use serde_json::json;

use super::exec::Options;
use super::template::Template;
use super::{machine_name, one_off};
use crate::objects::{Cluster, Connection, standstill};
use crate::output::{self, Coded, Done, remark, usage};
use crate::signals::StopSignals;

/// If this process is killed, nothing keeps its sandbox awake. It is then suspended after this long, and
/// deleted after as long again.
const ABANDONED_SECONDS: u64 = 300;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    template: Template,
    /// Give it this App's image, variables, files and size, for a migration or a console
    #[arg(long, value_name = "NAME", value_parser = machine_name, conflicts_with_all = ["image", "isolation", "offline", "allow_host", "docker"])]
    app: Option<String>,
    /// The Machine's name [default: run-…]
    #[arg(long, value_parser = machine_name)]
    name: Option<String>,
    /// Leave the sandbox running. It then needs no command
    #[arg(long)]
    keep: bool,
    /// Give it a label
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Always, OnFailure or Never. With Always a sandbox that is kept comes back after its host's reboot
    #[arg(long, value_name = "POLICY", value_parser = restart)]
    restart: Option<Restart>,
    /// Mount a Volume. With `:ro` many containers can have it at once
    #[arg(short, long, value_name = "NAME:PATH[:ro]", value_parser = mount)]
    volume: Vec<Mount>,
    /// Serve these ports at URLs, which `hearth url` prints
    #[arg(long, value_name = "PORT,..", value_delimiter = ',')]
    expose: Vec<u16>,
    /// Serve every port at a URL, which `hearth url --port` prints
    #[arg(long)]
    expose_all: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    options: Options,
}

impl Run {
    pub async fn run(self) -> Result<Done> {
        if self.options.command.is_empty() && !self.keep {
            return Err(usage("name a command after --, or leave the sandbox running with --keep"));
        }
        // From before the Machine exists, so that no Ctrl-C can leave it behind.
        let mut stop = StopSignals::listen()?;
        let cluster = self.connection.open().await?;
        let interrupted = || anyhow::Error::from(Coded("interrupted", "it was interrupted".into()));
        let mut machine = self.machine(self.spec(&cluster).await?);
        if machine.spec.snapshot_ref.is_none() {
            let _waiting = output::notice("Waiting for its Image, or for a host to try out microVMs");
            machine.spec.isolation = Some(tokio::select! {
                chosen = cluster.hearth.isolation_for(&cluster.namespace, &machine.spec) => chosen?,
                () = stop.next() => return Err(interrupted()),
            });
        }
        let machine = cluster.hearth.create(&cluster.namespace, &machine).await?;
        let isolation = machine.spec.isolation.unwrap_or_default();
        let name = machine.name_any();
        let result = tokio::select! {
            result = self.execute(&cluster, &machine, isolation) => result,
            () = stop.next() => Err(interrupted()),
        };
        let mut is_left = self.keep;
        if !self.keep {
            let spinner = output::spinner(format_args!("Deleting {name}"));
            let deleted = tokio::select! {
                deleted = cluster.hearth.delete(&machine) => deleted.map_err(anyhow::Error::from),
                () = stop.next() => Err(interrupted()),
            };
            drop(spinner);
            if let Err(error) = deleted {
                remark(format_args!("hearth: {name} may be left: {error}"));
                is_left = true;
            }
        }
        let mut done = result?;
        done.data["machine"] = name.into();
        done.data["isolation"] = json!(isolation);
        done.data["kept"] = is_left.into();
        Ok(done)
    }

    async fn spec(&self, cluster: &Cluster) -> Result<MachineSpec> {
        let flags = self.template.spec();
        let Some(app) = &self.app else { return Ok(flags) };
        let spec = one_off::spec_of(cluster, app).await?;
        Ok(MachineSpec {
            resources: flags.resources.inheriting(&spec.resources),
            lifetime: flags.lifetime,
            ..spec
        })
    }

    fn machine(&self, mut spec: MachineSpec) -> Machine {
        spec.restart = self.restart;
        spec.volumes.extend(self.volume.clone());
        let exposure =
            Exposure { ports: self.expose.clone(), any_port: self.expose_all, ..Default::default() };
        spec.expose = (self.expose_all || !self.expose.is_empty()).then_some(exposure);
        if !self.keep {
            let abandoned = Duration::from_secs(ABANDONED_SECONDS);
            spec.lifetime.suspend_after_idle.get_or_insert(abandoned.clone());
            spec.lifetime.max_suspended = Some(abandoned);
        }
        let mut machine = Machine { spec, ..Default::default() };
        machine.labels_mut().extend(self.label.clone());
        machine.metadata.name = self.name.clone();
        machine.metadata.generate_name = self.name.is_none().then(|| "run-".into());
        machine
    }

    async fn execute(&self, cluster: &Cluster, machine: &Machine, isolation: Isolation) -> Result<Done> {
        let name = machine.name_any();
        let spinner = output::spinner(format_args!("Starting {name}"));
        cluster.hearth.until_ready(machine, output::explaining(&spinner)).await?;
        drop(spinner);
        output::event("created", json!({"machine": name, "isolation": isolation}))?;
        let kept =
            if self.keep { format!(", and is kept for {}", self.template.lifetime) } else { String::new() };
        remark(format_args!(
            "hearth: {name} is a {}{kept}",
            if isolation == Isolation::MicroVM { "microVM" } else { "container" }
        ));
        if self.options.command.is_empty() {
            output::say(&name)?;
            return Ok(json!({}).into());
        }
        // In the background, so that it is our reading of its output that keeps the sandbox awake.
        let request = Start { background: !self.keep, ..self.options.request() };
        let exec = cluster.hearth.guest(&cluster.namespace, &name).start(request).await?;
        let session = self.options.session(exec);
        tokio::select! {
            done = session.run() => done,
            never = standstill::explain(cluster, &name) => match never {},
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("must be KEY=VALUE")
}

fn restart(text: &str) -> Result<Restart, &'static str> {
    let is_it = |known: &Restart| format!("{known:?}").eq_ignore_ascii_case(&text.replace('-', ""));
    [Restart::Always, Restart::OnFailure, Restart::Never]
        .into_iter()
        .find(is_it)
        .ok_or("must be Always, OnFailure or Never")
}

fn mount(text: &str) -> Result<Mount, &'static str> {
    let read_only = text.strip_suffix(":ro");
    let (name, path) =
        read_only.unwrap_or(text).split_once(':').ok_or("must be NAME:PATH, or NAME:PATH:ro")?;
    Ok(Mount { name: name.into(), path: path.into(), read_only: read_only.is_some(), shared: false })
}
