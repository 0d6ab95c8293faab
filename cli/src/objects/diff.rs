//! `hearth diff`.

use anyhow::Result;
use hearth_types::manifest::to_yaml;
use serde_json::{Value, json};
use similar::TextDiff;

use super::apply::{Change, rehearse};
use super::connection::Connection;
use super::files::{self, Files};
use super::kinds::Kinds;
use crate::output::{Done, say};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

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
        let (changes, mut differing) = (rehearse(&cluster, &mut objects).await?, Vec::new());
        for (declared, change) in
            objects.iter().zip(changes).filter(|(_, change)| change.verdict() != "unchanged")
        {
            let (label, verdict) = (declared.kind.label(&declared.name), change.verdict());
            let Change { before, after } =
                if declared.kind.resource.kind == "Secret" { masked(change) } else { change };
            let [before, after] = [before, Some(after)].map(|side| side.map(shown).unwrap_or_default());
            let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
            let text = lines
                .unified_diff()
                .header(&format!("{label} (live)"), &format!("{label} ({})", declared.origin))
                .to_string();
            say(text.trim_end())?;
            differing.push(json!({"kind": declared.kind.resource.kind, "name": declared.name, "result": verdict, "diff": text}));
        }
        Ok(Done { exit_code: u8::from(!differing.is_empty()), data: json!({"objects": differing}) })
    }
}

fn shown(mut object: Value) -> String {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| *value != json!({}));
    }
    to_yaml(&object)
}

/// Shows which values of a Secret differ, and none of them.
fn masked(Change { mut before, mut after }: Change) -> Change {
    let originals = [before.clone().unwrap_or_default(), after.clone()];
    for (side, other, mark) in
        [(before.as_mut(), &originals[1], "*** (before)"), (Some(&mut after), &originals[0], "*** (after)")]
    {
        let fields = side
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
            .filter(|(field, _)| ["data", "stringData"].contains(&field.as_str()));
        for (field, values) in fields {
            for (key, value) in values.as_object_mut().into_iter().flatten() {
                *value = if other[field].get(key).is_none_or(|other| other == value) { "***" } else { mark }
                    .into();
            }
        }
    }
    Change { before, after }
}
