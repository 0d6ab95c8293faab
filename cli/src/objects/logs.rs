//! `hearth logs`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use futures::{AsyncBufReadExt, AsyncReadExt, future};
use hearth_types::{App, Machine, labels};
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::connection::{Cluster, Connection};
use super::selection::check_name;
use crate::output::{self, Failure, remark};

/// Where logs are merged, a longer line is broken.
const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Logs {
    /// NAME, machine/NAME or app/NAME
    name: String,
    /// Go on printing as more is written
    #[arg(short, long)]
    follow: bool,
    /// Start this many lines before the end
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Start each line with the time at which it was written
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Logs {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let names = self.machines(&cluster).await?;
        if let [name] = &names[..] {
            return self.print(&cluster, name, None).await.map(|()| json!({"machines": names}));
        }
        // One replica that has no log must not hide the others'.
        let print = async |name: &String| {
            let printed = self.print(&cluster, name, Some(format!("[{name}] "))).await;
            printed.map_err(|error| remark(format_args!("[{name}] {}", Failure::of(error)))).is_ok()
        };
        ensure!(future::join_all(names.iter().map(print)).await.contains(&true), "no log could be read");
        Ok(json!({"machines": names}))
    }

    async fn machines(&self, cluster: &Cluster) -> Result<Vec<String>> {
        let (kind, name) = self.name.split_once('/').unwrap_or(("", &self.name));
        let (may_be_machine, may_be_app) = match kind.trim_end_matches(".hearth.dev") {
            "" => (true, true),
            "machine" | "machines" => (true, false),
            "app" | "apps" => (false, true),
            other => bail!("only Machines and Apps have logs, and not {other}"),
        };
        check_name(name)?;
        let (client, namespace) = (&cluster.client, &cluster.namespace);
        let machines = Api::<Machine>::namespaced(client.clone(), namespace);
        if may_be_machine && machines.get_metadata_opt(name).await?.is_some() {
            return Ok(vec![name.into()]);
        }
        if !may_be_app
            || Api::<App>::namespaced(client.clone(), namespace).get_metadata_opt(name).await?.is_none()
        {
            bail!(
                "there is no {} {name} in the namespace {namespace}",
                if kind.is_empty() { "Machine or App" } else { kind }
            );
        }
        let replicas =
            machines.list_metadata(&ListParams::default().labels(&format!("{}={name}", labels::APP))).await?;
        ensure!(!replicas.items.is_empty(), "the App {name} has no Machines");
        Ok(replicas.iter().map(ResourceExt::name_any).collect())
    }

    /// With a prefix, it prints whole lines only. Without, it prints the bytes as they come.
    async fn print(&self, cluster: &Cluster, name: &str, prefix: Option<String>) -> Result<()> {
        let params = LogParams {
            follow: self.follow,
            tail_lines: self.tail.map(i64::from),
            timestamps: self.timestamps,
            ..Default::default()
        };
        let mut log = std::pin::pin!(
            hearth_client::logs::stream(&cluster.client, &cluster.namespace, name, &params).await?
        );
        loop {
            let prefix = prefix.clone().filter(|_| !output::is_json());
            let mut text = prefix.clone().unwrap_or_default().into_bytes();
            let count = match prefix {
                Some(_) => (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut text).await,
                None => log
                    .fill_buf()
                    .await
                    .and_then(|chunk| text.write(chunk))
                    .inspect(|count| log.consume_unpin(*count)),
            };
            if count.context("the log broke off")? == 0 {
                return Ok(());
            }
            if prefix.is_some() && !text.ends_with(b"\n") {
                text.push(b'\n');
            }
            if output::is_json() {
                output::event("log", output::with_bytes(json!({"machine": name}), &text))?;
            } else {
                io::stdout().write_all(&text)?;
                io::stdout().flush()?;
            }
        }
    }
}
