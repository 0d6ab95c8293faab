//! `hearth get`. The server chooses the columns, so they are the same as kubectl's.

use anyhow::Result;
use hearth_manifests::Kinds;
use hearth_types::manifest::to_yaml;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::connection::{Cluster, Connection};
use super::selection::{Selection, Target, report_nothing};
use crate::output::{is_json, say, table};

const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    selection: Selection,
    /// What to print in place of the usual table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Wide,
    Yaml,
    Json,
    Name,
}

impl Get {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let targets = self.selection.targets(&cluster, &kinds)?;
        if is_json() {
            return document(&cluster, &targets).await;
        }
        self.print(&cluster, &targets).await.map(|()| Value::Null)
    }

    async fn print(&self, cluster: &Cluster, targets: &[Target]) -> Result<()> {
        match self.output {
            None | Some(Format::Wide) => self.print_tables(cluster, targets).await,
            Some(Format::Json) => Ok(say(format_args!("{:#}", document(cluster, targets).await?))?),
            Some(Format::Yaml) => {
                Ok(say(to_yaml(&document(cluster, targets).await?).trim_end_matches('\n'))?)
            }
            Some(Format::Name) => {
                for target in targets {
                    target
                        .fetch(cluster)
                        .await?
                        .iter()
                        .try_for_each(|object| say(target.kind.label(&object.name_any())))?;
                }
                Ok(())
            }
        }
    }

    async fn print_tables(&self, cluster: &Cluster, targets: &[Target]) -> Result<()> {
        let mut is_first = true;
        for target in targets {
            let (columns, rows) = fetch_table(cluster, target).await?;
            if rows.is_empty() {
                continue;
            }
            if !std::mem::take(&mut is_first) {
                say("")?;
            }
            let is_shown =
                |index: &usize| self.output == Some(Format::Wide) || columns[*index]["priority"] == 0;
            let shown: Vec<usize> = (0..columns.len()).filter(is_shown).collect();
            let with_namespace =
                |cell: &Value| (target.namespace.is_none() && target.kind.is_namespaced).then(|| text(cell));
            let head = shown.iter().map(|index| text(&columns[*index]["name"]).to_uppercase());
            let body = rows.iter().map(|row| {
                let cells = shown.iter().map(|index| match text(&row["cells"][*index]) {
                    name if targets.len() > 1 && columns[*index]["format"] == "name" => {
                        target.kind.label(&name)
                    }
                    cell => cell,
                });
                with_namespace(&row["object"]["metadata"]["namespace"]).into_iter().chain(cells).collect()
            });
            table(
                std::iter::once(with_namespace(&json!("NAMESPACE")).into_iter().chain(head).collect())
                    .chain(body),
            )?;
        }
        if is_first {
            report_nothing(targets);
        }
        Ok(())
    }
}

pub fn text(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Its columns and rows.
async fn fetch_table(cluster: &Cluster, target: &Target) -> Result<(Vec<Value>, Vec<Value>)> {
    let api = target.kind.api(&cluster.client, target.namespace.as_deref());
    let mut urls: Vec<String> =
        target.names.iter().map(|name| format!("{}/{name}", api.resource_url())).collect();
    if urls.is_empty() {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", &target.selector)
            .finish();
        urls.push(format!("{}?{query}", api.resource_url()));
    }
    let mut columns = Vec::new();
    let mut rows = Vec::new();
    for url in urls {
        let mut answer = cluster.get(&url, AS_TABLE).await?;
        columns = serde_json::from_value(answer["columnDefinitions"].take())?;
        rows.extend(serde_json::from_value::<Vec<Value>>(answer["rows"].take())?);
    }
    Ok((columns, rows))
}

/// The one object that was named, or else a `List`.
async fn document(cluster: &Cluster, targets: &[Target]) -> Result<Value> {
    let mut items = Vec::new();
    for target in targets {
        items.extend(target.fetch(cluster).await?);
    }
    Ok(match (targets, &items[..]) {
        ([target], [item]) if !target.names.is_empty() => json!(item),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": items}),
    })
}
