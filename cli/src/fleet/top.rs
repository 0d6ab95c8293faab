//! `hearth top`.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, stream};
use hearth_types::Machine;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::objects::Connection;
use crate::output::{self, remark};

const SAMPLE: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 128;

#[derive(clap::Args)]
pub struct Top {
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only Machines with these labels
    #[arg(short = 'l', long, value_name = "LABELS", default_value = "")]
    selector: String,
    #[command(flatten)]
    connection: Connection,
}

impl Top {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let api: Api<Machine> = if self.all_namespaces {
            Api::all(cluster.client.clone())
        } else {
            cluster.hearth.api(&cluster.namespace)
        };
        let machines = api
            .list(&ListParams::default().labels(&self.selector).fields("status.phase=Running"))
            .await?
            .items;
        // In millicores and bytes. `None` if its host does not answer.
        let measure = async |machine: &Machine| {
            let sample = async || {
                (
                    cluster.hearth.usage(&machine.namespace().unwrap_or_default(), &machine.name_any()).await,
                    Instant::now(),
                )
            };
            let (first, start) = sample().await;
            tokio::time::sleep(SAMPLE).await;
            let (last, end) = sample().await;
            let (first, last) = first
                .and_then(|first| Ok((first, last?)))
                .inspect_err(|error| remark(format_args!("{}: {error}", machine.name_any())))
                .ok()?;
            Some((
                ((last.cpu_seconds - first.cpu_seconds) * 1000.0 / (end - start).as_secs_f64()) as u64,
                last.memory_bytes,
            ))
        };
        let measuring = output::notice(format_args!("Measuring {} Machines", machines.len()));
        let used: Vec<_> = stream::iter(&machines).map(&measure).buffered(AT_ONCE).collect().await;
        drop(measuring);
        let mut rows = Vec::from_iter(machines.iter().zip(used));
        rows.sort_by_key(|(_, used)| std::cmp::Reverse(*used));

        let host = |machine: &Machine| {
            machine.status.as_ref().and_then(|status| status.host.clone()).unwrap_or_default()
        };
        let cells = rows.iter().map(|(machine, used)| {
            let (cpu, memory) = used.map_or(("?".into(), "?".into()), |(cpu, memory)| {
                (format!("{cpu}m"), format!("{}Mi", memory.div_ceil(1 << 20)))
            });
            let reserved = &machine.spec.resources;
            vec![
                machine.namespace().unwrap_or_default(),
                machine.name_any(),
                host(machine),
                cpu,
                reserved.cpu().to_string(),
                memory,
                reserved.memory().to_string(),
            ]
        });
        output::table(
            std::iter::once(
                ["NAMESPACE", "NAME", "HOST", "CPU", "RESERVED", "MEMORY", "LIMIT"].map(String::from).into(),
            )
            .chain(cells),
        )?;
        let item = |(machine, used): &(&Machine, Option<(u64, u64)>)| json!({"namespace": machine.namespace(), "name": machine.name_any(), "host": host(machine), "cpu_millis": used.map(|used| used.0), "memory_bytes": used.map(|used| used.1)});
        Ok(json!({"items": Value::from_iter(rows.iter().map(item))}))
    }
}
