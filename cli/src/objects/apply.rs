//! `hearth apply`.

use anyhow::Result;
use hearth_manifests::{Kinds, apply, rehearse};
use serde_json::{Value, json};

use super::connection::Connection;
use super::files::{self, Files};
use super::kustomize::Kustomization;
use crate::output::say;

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    kustomization: Kustomization,
    /// Have the server check everything, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Result<Value> {
        let documents = self.kustomization.build()?.map_or_else(|| self.files.read(), Ok)?;
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let mut objects = files::resolve(documents, &self.connection, &cluster, &kinds)?;
        let rehearsed = rehearse(&cluster.client, &mut objects).await?;
        let mut applied = Vec::new();
        for (declared, mut change) in objects.iter().zip(rehearsed) {
            if !self.dry_run {
                change = apply(&cluster.client, declared).await?;
            }
            let label = declared.label();
            let verdict = change.verdict();
            say(format_args!("{label} {verdict}{}", if self.dry_run { " (dry run)" } else { "" }))?;
            applied.push(json!({"kind": declared.kind_name(), "name": declared.name, "result": verdict}));
        }
        Ok(json!({"objects": applied, "dry_run": self.dry_run}))
    }
}
