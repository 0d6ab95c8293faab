//! `hearth diff`.

use anyhow::Result;
use hearth_manifests::{Kinds, rehearse};
use serde_json::json;

use super::connection::Connection;
use super::files::{self, Files};
use crate::output::{Done, say};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    connection: Connection,
}

impl Diff {
    pub async fn run(self) -> Result<Done> {
        let documents = self.files.read()?;
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let mut objects = files::resolve(documents, &self.connection, &cluster, &kinds)?;
        let changes = rehearse(&cluster.client, &mut objects).await?;
        let mut differing = Vec::new();
        for (declared, change) in
            objects.iter().zip(changes).filter(|(_, change)| change.verdict() != "unchanged")
        {
            let verdict = change.verdict();
            let text = change.into_diff(declared);
            say(text.trim_end())?;
            differing.push(
                json!({"kind": declared.kind_name(), "name": declared.name, "result": verdict, "diff": text}),
            );
        }
        Ok(Done { exit_code: u8::from(!differing.is_empty()), data: json!({"objects": differing}) })
    }
}
