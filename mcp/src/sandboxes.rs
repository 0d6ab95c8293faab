//! Makes, copies and deletes the sandboxes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hearth_client::Client;
use hearth_client::guest::Guest;
use hearth_client::lifecycle::Namespaced;
use hearth_types::machine::{Exposure, Lifetime, Resources, Restart};
use hearth_types::{Machine, MachineSpec, Outcome, Reason, Snapshot, name, preview};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

const LABEL: &str = "mcp.hearth.dev/sandbox";
const TROUBLE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Sandboxes {
    pub client: Client,
    pub namespace: String,
    /// What each sandbox starts from: its image, size, egress rules and lifetime. A model cannot change the last two.
    pub template: MachineSpec,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// An OCI image, such as python:3.13. Leave it out for the default.
    image: Option<String>,
    /// A snapshot to start from, in place of an image.
    snapshot: Option<String>,
    /// How much memory it gets, such as 2Gi.
    memory: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Named {
    /// The sandbox's name.
    pub sandbox: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    /// The sandbox's name.
    sandbox: String,
    /// The port on which its web server listens.
    port: u16,
}

impl Sandboxes {
    async fn find<K: Namespaced>(&self, what: &str, name: &str) -> Result<K> {
        let found = match name::dns_subdomain(name) {
            Ok(()) => self
                .client
                .api::<K>(&self.namespace)
                .get_opt(name)
                .await
                .map_err(hearth_client::Error::from)?,
            Err(_) => None,
        };
        found
            .filter(|found| found.labels().contains_key(LABEL))
            .with_context(|| format!("there is no {what} {name:?}"))
    }

    pub(crate) async fn guest(&self, name: &str) -> Result<Guest> {
        self.find::<Machine>("sandbox", name).await?;
        Ok(self.client.guest(&self.namespace, name).at_home_of(None))
    }

    async fn spec(&self, request: Create) -> Result<MachineSpec> {
        let mut spec = self.template.clone();
        match (request.image, request.snapshot) {
            (Some(_), Some(_)) => bail!("give an image or a snapshot, and not both"),
            (Some(image), None) => {
                spec = MachineSpec { image: Some(image), image_ref: None, snapshot_ref: None, ..spec }
            }
            (None, Some(snapshot)) => {
                self.find::<Snapshot>("snapshot", &snapshot).await?;
                let MachineSpec { network, lifetime, .. } = spec;
                spec = MachineSpec { snapshot_ref: Some(snapshot), network, lifetime, ..Default::default() };
            }
            (None, None) => {}
        }
        if let Some(memory) = request.memory {
            let memory = memory.parse().map_err(|why| anyhow::anyhow!("memory: {why}"))?;
            spec.resources = Resources { memory: Some(memory), ..spec.resources };
        }
        if spec.snapshot_ref.is_none() {
            spec.isolation = Some(self.client.isolation_for(&self.namespace, &spec).await?);
            // So it also comes back after a reboot of its host.
            spec.restart = Some(Restart::Always);
        }
        spec.expose = Some(Exposure { any_port: true, ..Default::default() });
        Ok(spec)
    }

    pub(crate) async fn create(&self, request: Create) -> Result<String> {
        let mut machine = Machine { spec: self.spec(request).await?, ..Default::default() };
        machine.metadata.generate_name = Some("mcp-".into());
        machine.labels_mut().insert(LABEL.into(), "true".into());
        let machine = self.client.create(&self.namespace, &machine).await?;
        match self.until_started(&machine).await {
            Ok(ready) => Ok(describe(&ready)),
            Err(error) => {
                let _ = self.client.delete(&machine).await;
                Err(error)
            }
        }
    }

    /// A model cannot mend a full cluster or a registry, and is told of them where a person would wait.
    async fn until_started(&self, machine: &Machine) -> Result<Machine> {
        let (trouble, mut troubles) = watch::channel(None);
        let on_wait = |outcome: &Outcome| {
            let is_trouble = [Reason::Unplaceable, Reason::WaitingForRoom, Reason::ImagePullFailed]
                .contains(&outcome.reason);
            trouble.send_replace(is_trouble.then(|| outcome.message.clone()));
        };
        let lasting_trouble = async {
            loop {
                let _ = troubles.wait_for(Option::is_some).await;
                sleep(TROUBLE_PATIENCE).await;
                if let Some(why) = troubles.borrow().clone() {
                    return why;
                }
            }
        };
        tokio::select! {
            ready = self.client.until_ready(machine, on_wait) => Ok(ready?),
            why = lasting_trouble => bail!("the sandbox cannot start: {why}"),
        }
    }

    pub(crate) async fn list(&self) -> Result<String> {
        let machines =
            self.client.api::<Machine>(&self.namespace).list(&ListParams::default().labels(LABEL)).await;
        let lines: Vec<String> = machines.map_err(hearth_client::Error::from)?.iter().map(describe).collect();
        Ok(if lines.is_empty() { "There are no sandboxes.".into() } else { lines.join("\n") })
    }

    pub(crate) async fn preview(&self, request: Preview) -> Result<String> {
        let guest = self.guest(&request.sandbox).await?;
        let (found, listening) = tokio::try_join!(guest.preview(), guest.listening_ports())?;
        let url = found.any_port_url.replacen("PORT", &request.port.to_string(), 1);
        let token = match &self.template.lifetime.max {
            Some(lifetime) => preview::expiring(&found.token, lifetime.get()),
            None => found.token,
        };
        let mut text = format!("{url}/?hearth_token={token}");
        if !listening.contains(&request.port) {
            text += &format!(
                "\nNothing listens on port {} yet. These ports are open: {listening:?}",
                request.port
            );
        }
        Ok(text)
    }

    pub(crate) async fn snapshot(&self, name: &str) -> Result<String> {
        let machine: Machine = self.find("sandbox", name).await?;
        let name = self.client.snapshot(&machine, None, self.template.lifetime.max.clone()).await?.name_any();
        let label = Patch::Merge(json!({"metadata": {"labels": {LABEL: "true"}}}));
        let labelled =
            self.client.api::<Snapshot>(&self.namespace).patch(&name, &PatchParams::default(), &label).await;
        labelled.map_err(hearth_client::Error::from)?;
        Ok(format!("snapshot: {name}"))
    }

    pub(crate) async fn fork(&self, name: &str) -> Result<String> {
        let parent: Machine = self.find("sandbox", name).await?;
        let children = self.client.fork(&parent, 1, |_| {}, |_| {}).await?;
        Ok(String::from_iter(children.iter().map(describe)))
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<String> {
        self.client.delete(&self.find::<Machine>("sandbox", name).await?).await?;
        Ok(format!("{name} is deleted."))
    }
}

fn describe(machine: &Machine) -> String {
    let MachineSpec { resources, lifetime: Lifetime { max, .. }, .. } = &machine.spec;
    let end = max.as_ref().map(|max| format!(", deleted {max} after its creation")).unwrap_or_default();
    let isolation = machine.spec.isolation.unwrap_or_default();
    format!(
        "sandbox: {} ({isolation:?}, {:?}, {} of memory{end})",
        machine.name_any(),
        machine.phase(),
        resources.memory()
    )
}
