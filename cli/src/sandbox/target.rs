//! A Machine or an App as an argument, and the Machine that it stands for.

use anyhow::{Result, bail};
use hearth_types::{App, Machine, labels, name};
use kube::ResourceExt;
use kube::api::ListParams;

use crate::objects::Cluster;
use crate::output::Coded;

#[derive(Clone)]
pub struct Target {
    kind: Option<Kind>,
    pub name: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Machine,
    App,
}

/// `NAME`, or either kind before it, also as `get -o name` prints that.
pub fn target(text: &str) -> Result<Target, &'static str> {
    let (kind, name) = match text.split_once('/') {
        None => (None, text),
        Some(("machine" | "machines" | "machine.hearth.dev", name)) => (Some(Kind::Machine), name),
        Some(("app" | "apps" | "app.hearth.dev", name)) => (Some(Kind::App), name),
        Some(_) => return Err("must be NAME, machine/NAME or app/NAME"),
    };
    name::dns_label(name).map(|()| Target { kind, name: name.into() })
}

impl Target {
    /// `None` for a Machine, which a bare name is unless there is only an App of that name.
    pub async fn app(&self, cluster: &Cluster) -> Result<Option<App>> {
        let apps = cluster.hearth.api::<App>(&cluster.namespace);
        match self.kind {
            Some(Kind::Machine) => Ok(None),
            Some(Kind::App) => Ok(Some(apps.get(&self.name).await?)),
            // Any error here is left to the command itself, which knows what to wait for and what rights it needs.
            None => {
                match cluster.hearth.api::<Machine>(&cluster.namespace).get_metadata_opt(&self.name).await {
                    Ok(None) => Ok(apps.get_opt(&self.name).await.unwrap_or_default()),
                    Ok(Some(_)) | Err(_) => Ok(None),
                }
            }
        }
    }

    /// The name of the Machine, or of one of the App's.
    pub async fn machine(&self, cluster: &Cluster) -> Result<String> {
        match self.app(cluster).await? {
            Some(app) => best_replica(cluster, &app).await,
            None => Ok(self.name.clone()),
        }
    }

    /// The same, with all of the App's.
    pub async fn machines(&self, cluster: &Cluster) -> Result<Vec<String>> {
        match self.app(cluster).await? {
            Some(app) => Ok(replicas(cluster, &app).await?.iter().map(ResourceExt::name_any).collect()),
            None => Ok(vec![self.name.clone()]),
        }
    }
}

/// The same one each time, for as long as the App is not changed.
pub async fn best_replica(cluster: &Cluster, app: &App) -> Result<String> {
    Ok(replicas(cluster, app).await?[0].name_any())
}

/// At least one. Those that serve come first, and of those the newest, which a rollout leaves longest.
async fn replicas(cluster: &Cluster, app: &App) -> Result<Vec<Machine>> {
    let name = app.name_any();
    let selected = ListParams::default().labels(&format!("{}={name}", labels::APP));
    let mut machines = cluster.hearth.api::<Machine>(&cluster.namespace).list(&selected).await?.items;
    machines.retain(|machine| {
        let is_own =
            machine.owner_references().iter().any(|owner| Some(&owner.uid) == app.metadata.uid.as_ref());
        is_own && machine.metadata.deletion_timestamp.is_none()
    });
    if machines.is_empty() {
        let why = app.outcome().map(|outcome| format!(": {}", outcome.message)).unwrap_or_default();
        bail!(Coded("not_found", format!("the App {name} has no Machine{why}")));
    }
    machines.sort_by_cached_key(|machine| {
        let newness = std::cmp::Reverse(machine.creation_timestamp());
        (!machine.is_ready(), !machine.is_asleep(), newness, machine.name_any())
    });
    Ok(machines)
}
