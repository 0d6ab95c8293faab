//! `hearth get`. The server chooses the columns, so they are the same as kubectl's.

use anyhow::Result;
use futures::{StreamExt, future};
use hearth_client::watch::{Change, gather};
use hearth_manifests::Kinds;
use hearth_types::manifest::to_yaml;
use kube::ResourceExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, watcher};
use serde_json::{Value, json};

use super::connection::{Cluster, Connection};
use super::selection::{Selection, Target, report_nothing};
use crate::output::{event, is_json, say, table, usage};

const AS_TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    selection: Selection,
    /// What to print in place of the usual table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Go on printing each object that comes, changes or goes
    #[arg(short, long)]
    watch: bool,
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
        if self.watch {
            let ([target], None | Some(Format::Wide | Format::Name)) = (&targets[..], self.output) else {
                return Err(usage("--watch follows one kind, as a table or with -o name"));
            };
            return self.follow(&cluster, target).await.map(|()| Value::Null);
        }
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

    /// The watch only says what to look at again, since the server makes the rows.
    async fn follow(&self, cluster: &Cluster, target: &Target) -> Result<()> {
        // A watch would go on trying where this fails.
        target.fetch(cluster).await?;
        let api = target.kind.api(&cluster.client, target.namespace.as_deref());
        let events = watcher(api, Config::default().labels(&target.selector)).default_backoff();
        let mut changes = gather(events.filter_map(|event| future::ready(event.ok())).boxed());
        let mut has_head = false;
        while let Some(change) = changes.next().await {
            let (mut objects, is_gone) = match change {
                Change::Reset(all) => (all, false),
                Change::Put(object) => (vec![object], false),
                Change::Gone(object) => (vec![object], true),
            };
            objects.retain(|object| target.names.is_empty() || target.names.contains(&object.name_any()));
            for object in &objects {
                let label = target.kind.label(&object.name_any());
                if is_json() {
                    event(if is_gone { "deleted" } else { "changed" }, json!({"object": object}))?;
                } else if is_gone {
                    say(format_args!("{label} is gone"))?;
                } else if self.output == Some(Format::Name) {
                    say(label)?;
                }
            }
            if is_json() || is_gone || self.output == Some(Format::Name) {
                continue;
            }
            let fetched = match &objects[..] {
                [] => continue,
                [one] => {
                    let names = vec![one.name_any()];
                    fetch_table(cluster, &Target { namespace: one.namespace(), names, ..target.clone() })
                        .await
                }
                _ => fetch_table(cluster, target).await,
            };
            // If it has gone meanwhile, the watch says so next.
            if let Ok((columns, rows)) = fetched {
                let lines = self.lines(target, false, &columns, &rows);
                table(lines.into_iter().skip(usize::from(has_head)))?;
                has_head = true;
            }
        }
        Ok(())
    }

    /// The head, and then each row. `has_several_kinds` puts the kind before each name.
    fn lines(
        &self,
        target: &Target,
        has_several_kinds: bool,
        columns: &[Value],
        rows: &[Value],
    ) -> Vec<Vec<String>> {
        let is_shown = |index: &usize| self.output == Some(Format::Wide) || columns[*index]["priority"] == 0;
        let shown: Vec<usize> = (0..columns.len()).filter(is_shown).collect();
        let with_namespace =
            |cell: &Value| (target.namespace.is_none() && target.kind.is_namespaced).then(|| text(cell));
        let head = shown.iter().map(|index| text(&columns[*index]["name"]).to_uppercase());
        let body = rows.iter().map(|row| {
            let cells = shown.iter().map(|index| match text(&row["cells"][*index]) {
                name if has_several_kinds && columns[*index]["format"] == "name" => target.kind.label(&name),
                cell => cell,
            });
            with_namespace(&row["object"]["metadata"]["namespace"]).into_iter().chain(cells).collect()
        });
        std::iter::once(with_namespace(&json!("NAMESPACE")).into_iter().chain(head).collect())
            .chain(body)
            .collect()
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
            table(self.lines(target, targets.len() > 1, &columns, &rows))?;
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
