//! `hearth scale`.

use anyhow::{Context, Result};
use hearth_manifests::{Kinds, check_name};
use kube::api::Patch;
use serde_json::{Value, json};

use crate::objects::Connection;
use crate::output::say;

#[derive(clap::Args)]
pub struct Scale {
    /// An App, or KIND/NAME such as deployment/web
    name: String,
    /// How many replicas it is to have
    #[arg(long, value_name = "COUNT")]
    replicas: u16,
    #[command(flatten)]
    connection: Connection,
}

impl Scale {
    pub async fn run(self) -> Result<Value> {
        let (word, name) = self.name.split_once('/').unwrap_or(("apps.hearth.dev", &self.name));
        check_name(name)?;
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?.named(word)?;
        let kind =
            kinds.first().filter(|_| kinds.len() == 1).with_context(|| format!("{word} is not one kind"))?;
        let change = Patch::Merge(json!({"spec": {"replicas": self.replicas}}));
        let api = kind.api(&cluster.client, Some(&cluster.namespace));
        let scale = api.patch_scale(name, &Default::default(), &change).await?;
        say(format_args!("{} is scaled to {}", kind.label(name), self.replicas))?;
        Ok(json!(scale))
    }
}
