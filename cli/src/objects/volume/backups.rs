//! `hearth volume backup`, `backups` and `forget`.

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::name::Named;
use crate::output::{say, spinner, table};

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    volume: Named,
    /// Those from the namespace with this UID, which may have been deleted. This takes the right in all namespaces
    #[arg(long, value_name = "UID")]
    namespace_uid: Option<String>,
}

#[derive(clap::Args)]
pub struct Forget {
    #[command(flatten)]
    of: List,
    /// The backup's ID
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    id: Option<String>,
    /// Every backup of it
    #[arg(long)]
    all: bool,
}

pub async fn take(Named { name, connection }: Named) -> Result<Value> {
    let cluster = connection.open().await?;
    let volume = cluster.hearth.volume(&cluster.namespace, &name);
    let waiting = spinner(format!("Backing up {name}"));
    let backup = cluster.hearth.persist(|| volume.back_up()).await?;
    drop(waiting);
    say(format_args!(
        "the backup {} of the Volume {name} has {}, and adds {} to the blob store",
        backup.id,
        HumanBytes(backup.bytes),
        HumanBytes(backup.added_bytes)
    ))?;
    Ok(json!(backup))
}

impl List {
    pub async fn run(self) -> Result<Value> {
        let Named { name, connection } = self.volume;
        let cluster = connection.open().await?;
        let all = cluster
            .hearth
            .volume(&cluster.namespace, &name)
            .of_namespace(self.namespace_uid)
            .backups()
            .await?;
        let mut rows = vec![["ID", "TAKEN", "SIZE", "ADDED", "KIND"].map(String::from).to_vec()];
        for backup in &all {
            rows.push(vec![
                backup.id.clone(),
                backup.time.0.to_string(),
                HumanBytes(backup.bytes).to_string(),
                HumanBytes(backup.added_bytes).to_string(),
                if backup.subject.is_import { "import" } else { "backup" }.into(),
            ]);
        }
        if all.is_empty() {
            say(format_args!("The Volume {name} has no backups."))?;
        } else {
            table(rows)?;
        }
        Ok(json!({"items": all}))
    }
}

impl Forget {
    pub async fn run(self) -> Result<Value> {
        let Named { name, connection } = self.of.volume;
        let cluster = connection.open().await?;
        let volume = cluster.hearth.volume(&cluster.namespace, &name).of_namespace(self.of.namespace_uid);
        if let Some(id) = &self.id {
            cluster.hearth.persist(|| volume.forget(id)).await?;
            say(format_args!("the backup {id} of the Volume {name} is deleted"))?;
        } else {
            cluster.hearth.persist(|| volume.forget_all()).await?;
            say(format_args!("all backups of the Volume {name} are deleted"))?;
        }
        Ok(json!({"name": name, "id": self.id}))
    }
}
