//! `hearth diff`.

use anyhow::Result;
use hearth_manifests::{Change, Declared, Kinds, rehearse};
use serde_json::{Value, json};

use super::connection::Connection;
use super::files::{self, Files};
use super::kustomize::Kustomization;
use crate::output::{Done, say};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    kustomization: Kustomization,
    #[command(flatten)]
    pub connection: Connection,
}

impl Diff {
    pub async fn run(self) -> Result<Done> {
        let documents = self.kustomization.build()?.map_or_else(|| self.files.read(), Ok)?;
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let mut objects = files::resolve(documents, &self.connection, &cluster, &kinds)?;
        let changes = rehearse(&cluster.client, &mut objects).await?;
        let differing = show_differences(objects.into_iter().zip(changes))?;
        Ok(Done { exit_code: u8::from(!differing.is_empty()), data: json!({"objects": differing}) })
    }
}

/// Prints those that differ, and gives them for `--json`.
pub fn show_differences(changes: impl IntoIterator<Item = (Declared, Change)>) -> Result<Vec<Value>> {
    let mut differing = Vec::new();
    for (declared, change) in changes.into_iter().filter(|(_, change)| change.verdict() != "unchanged") {
        let verdict = change.verdict();
        let text = change.into_diff(&declared);
        say(text.trim_end())?;
        differing.push(
            json!({"kind": declared.kind_name(), "name": declared.name, "result": verdict, "diff": text}),
        );
    }
    Ok(differing)
}
