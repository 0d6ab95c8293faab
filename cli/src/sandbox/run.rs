//! `hearth run`: create a sandbox, run a command in it, report, and tear it down.

use anyhow::Context;
use anyhow::Result;
use hearth_client::guest::Start;
use hearth_types::machine::{Egress, Exposure, HOST_IMAGE, Isolation, Lifetime, Network, Resources, Verdict};
use hearth_types::{Duration, Host, Machine, MachineSpec, Quantity};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::exec::Options;
use super::{isolation, machine_name};
use crate::objects::{Cluster, Connection, standstill};
use crate::output::{self, Coded, Done, remark, usage};
use crate::signals::StopSignals;

/// If this process is killed, nothing keeps its sandbox awake. It is then suspended after this long, and
/// deleted after as long again.
const ABANDONED_SECONDS: u64 = 300;

#[derive(clap::Args)]
pub struct Run {
    /// An OCI image, `host` for this computer's own programs, or image/NAME for an Image
    #[arg(long, default_value = HOST_IMAGE)]
    image: String,
    /// Container or MicroVM [default: a MicroVM if a host offers one]
    #[arg(long, value_parser = isolation)]
    isolation: Option<Isolation>,
    /// The Machine's name [default: run-…]
    #[arg(long, value_parser = machine_name)]
    name: Option<String>,
    /// Leave the sandbox running. It then needs no command
    #[arg(long)]
    keep: bool,
    /// Delete the sandbox this long after it was created, whatever it is doing
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    lifetime: Duration,
    /// The share of CPU to reserve
    #[arg(long, value_name = "QUANTITY")]
    cpu: Option<Quantity>,
    /// The memory that it may use [default: 1Gi]
    #[arg(long, value_name = "QUANTITY")]
    memory: Option<Quantity>,
    /// Serve these ports at URLs, which `hearth url` prints
    #[arg(long, value_name = "PORT,..", value_delimiter = ',')]
    expose: Vec<u16>,
    /// Give it no network
    #[arg(long)]
    offline: bool,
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
        let isolation = tokio::select! {
            chosen = self.choose_isolation(&cluster) => {
                chosen.context("cannot learn whether a host offers microVMs; say --isolation")?
            }
            () = stop.next() => return Err(interrupted()),
        };
        let machine = cluster.hearth.create(&cluster.namespace, &self.machine(isolation)).await?;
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

    async fn choose_isolation(&self, cluster: &Cluster) -> kube::Result<Isolation> {
        if self.isolation.is_some() || self.image == HOST_IMAGE || self.is_built_on_host(cluster).await {
            return Ok(self.isolation.unwrap_or_default());
        }
        let api = Api::<Host>::all(cluster.client.clone());
        let has_vms = |host: &Host| host.is_ready() && host.offers(Isolation::MicroVM);
        let list = async || api.list(&ListParams::default()).await.map(|list| list.items);
        let mut hosts = list().await?;
        // A host that has just started must not be taken for one that has none.
        if !hosts.iter().any(has_vms)
            && let Some(checking) = hosts.iter().find(|host| host.is_checking_vmm())
        {
            let _spinner = output::spinner("A host is trying out microVMs");
            let is_done = |host: Option<&Host>| !host.is_some_and(Host::is_checking_vmm);
            let _ = kube::runtime::wait::await_condition(api.clone(), &checking.name_any(), is_done).await;
            hosts = list().await?;
        }
        Ok(if hosts.iter().any(has_vms) { Isolation::MicroVM } else { Isolation::Container })
    }

    async fn is_built_on_host(&self, cluster: &Cluster) -> bool {
        let Some(image) = self.image.strip_prefix("image/").and_then(|name| name.parse().ok()) else {
            return false;
        };
        crate::images::contents(cluster, image).await.is_ok_and(|contents| contents.is_on_host())
    }

    fn machine(&self, isolation: Isolation) -> Machine {
        let abandoned = (!self.keep).then(|| Duration::from_secs(ABANDONED_SECONDS));
        let image_ref = self.image.strip_prefix("image/").map(String::from);
        let spec = MachineSpec {
            image: image_ref.is_none().then(|| self.image.clone()),
            image_ref,
            isolation: Some(isolation),
            sandbox: true,
            resources: Resources { cpu: self.cpu.clone(), memory: self.memory.clone(), ..Default::default() },
            network: Network {
                egress: self.offline.then(|| Egress { default: Some(Verdict::Deny), ..Default::default() }),
                ..Default::default()
            },
            expose: (!self.expose.is_empty())
                .then(|| Exposure { ports: self.expose.clone(), ..Default::default() }),
            lifetime: Lifetime {
                suspend_after_idle: abandoned.clone(),
                max_suspended: abandoned,
                max: Some(self.lifetime.clone()),
                ..Default::default()
            },
            ..Default::default()
        };
        let mut machine = Machine { spec, ..Default::default() };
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
        let kept = if self.keep { format!(", and is kept for {}", self.lifetime) } else { String::new() };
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
