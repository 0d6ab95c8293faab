//! `hearth volume restore`.

use anyhow::{Result, bail};
use hearth_types::backup::LATEST;
use hearth_types::transfer::{Request, Source};
use hearth_types::{Quantity, Volume};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{deleted, name, transfer};
use crate::flags::dns_name;
use crate::objects::{Cluster, Connection};
use crate::output::{Coded, say};

#[derive(clap::Args)]
pub struct Restore {
    /// The name that it had, pvc/NAME for that of a claim, or the ID of a deleted Volume if several had that name
    #[arg(value_parser = name::parse)]
    name: String,
    /// From this backup, or from the `latest` [default: from what was kept when it was deleted or replaced]
    #[arg(long, value_name = "ID")]
    backup: Option<String>,
    /// The name that it is to have [default: the one that it had]
    #[arg(long = "as", value_name = "NAME", value_parser = name::parse)]
    new_name: Option<String>,
    /// The Host that is to have it [default: the one that has it now, or one that has room]
    #[arg(long, value_name = "HOST", requires = "backup", value_parser = dns_name)]
    to: Option<String>,
    /// The size of a Volume that is made for it [default: the one that it had]
    #[arg(long, requires = "backup")]
    size: Option<Quantity>,
    /// Even if the Volume has data. What uses it is restarted, and that data is kept for 7 days
    #[arg(long)]
    replace: bool,
    /// From the namespace with this UID, which may have been deleted. This takes the right in all namespaces
    #[arg(long, value_name = "UID", requires = "backup")]
    namespace_uid: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Restore {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        match &self.backup {
            Some(id) => self.backed_up(&cluster, id).await,
            None => self.deleted(&cluster).await,
        }
    }

    async fn backed_up(&self, cluster: &Cluster, id: &str) -> Result<Value> {
        let source =
            cluster.hearth.volume(&cluster.namespace, &self.name).of_namespace(self.namespace_uid.clone());
        let mut backups = source.backups().await?.into_iter();
        let Some(backup) =
            backups.rfind(|backup| backup.id == id || (id == LATEST && !backup.subject.is_import))
        else {
            let name = &self.name;
            bail!(Coded(
                "not_found",
                format!("the Volume {name} has no backup {id}; see `hearth volume backups {name}`")
            ));
        };
        let request = Request {
            source: Source::Backup,
            id: backup.id.clone(),
            volume: Some(self.name.clone()),
            namespace_uid: self.namespace_uid.clone(),
            host: self.to.clone(),
            replace: self.replace,
        };
        let name = self.new_name.as_ref().unwrap_or(&self.name);
        let filling = transfer::run(cluster, name, &request);
        let volume = if cluster.hearth.api::<Volume>(&cluster.namespace).get_opt(name).await?.is_none() {
            transfer::into_new(cluster, name, self.size.clone().unwrap_or(backup.subject.size), filling)
                .await?
        } else if self.size.is_some() {
            bail!(Coded(
                "conflict",
                format!("the Volume {name} exists, so change its spec.size in place of --size")
            ));
        } else {
            filling.await?
        };
        let host = volume.host().unwrap_or_default();
        say(format_args!("the Volume {name} is on {host}, with its data of {}", backup.time.0))?;
        Ok(json!({"name": name, "backup": backup.id, "host": host}))
    }

    async fn deleted(&self, cluster: &Cluster) -> Result<Value> {
        let kept = deleted::choose(&cluster.hearth.api(&cluster.namespace), &self.name).await?;
        let id = kept.name_any();
        let host = kept.spec.host.clone();
        let name = self.new_name.clone().unwrap_or(kept.spec.volume.clone());
        match cluster.hearth.api::<Volume>(&cluster.namespace).get_opt(&name).await? {
            None => deleted::bring_back(cluster, kept, &name).await?,
            Some(other) if self.replace || other.awaits_data() => {
                let request = Request {
                    source: Source::Deleted,
                    id: id.clone(),
                    replace: self.replace,
                    ..Default::default()
                };
                transfer::run(cluster, &name, &request).await?;
            }
            Some(_) => bail!(Coded(
                "conflict",
                format!(
                    "there is another Volume {name}; delete that first, give this one a name with --as, or say --replace"
                )
            )),
        }
        say(format_args!("the Volume {name} is back on {host}, with its data"))?;
        Ok(json!({"name": name, "id": id}))
    }
}
