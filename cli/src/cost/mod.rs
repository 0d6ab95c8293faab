//! `hearth cost`: what is reserved now, and what that would come to if it stayed so.

mod rates;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_client::lifecycle::Namespaced;
use hearth_types::machine::Phase;
use hearth_types::placement::Load;
use hearth_types::{Machine, Placement, Quantity, Snapshot, Volume, app, labels};
use indicatif::HumanBytes;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use self::rates::{HOURS_IN_MONTH, RESOURCES, Rates};
use crate::objects::{Cluster, Connection};
use crate::output::{say, table};

const GIB: f64 = (1u64 << 30) as f64;

// Without --namespace, it shows all namespaces.
#[derive(clap::Args)]
pub struct Cost {
    /// The prices [default: rates.yaml in the data folder]
    #[arg(long, env = "HEARTH_RATES", value_name = "FILE")]
    rates: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

/// Machines, Volumes or Snapshots, and what they reserve in the order of [`RESOURCES`], in millicores and bytes.
#[derive(Clone, Copy, Default)]
struct Usage {
    count: u64,
    amounts: [u64; 4],
}

impl Usage {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.amounts = std::array::from_fn(|index| self.amounts[index].saturating_add(other.amounts[index]));
    }

    /// What has a rate costs by the hour, unless nothing has, and the names of what has none.
    fn price(&self, rates: &Rates) -> (Option<f64>, Vec<&'static str>) {
        let mut hourly = None;
        let mut unpriced = Vec::new();
        for (index, unit) in
            [1000.0, GIB, GIB, GIB].into_iter().enumerate().filter(|(index, _)| self.amounts[*index] > 0)
        {
            match rates.hourly[index] {
                Some(rate) => *hourly.get_or_insert(0.0) += rate * self.amounts[index] as f64 / unit,
                None => unpriced.push(RESOURCES[index]),
            }
        }
        (hourly.or(unpriced.is_empty().then_some(0.0)), unpriced)
    }

    /// By the hour, and by the month.
    fn shown_prices(&self, rates: &Rates) -> [String; 2] {
        let (hourly, unpriced) = self.price(rates);
        let more = if unpriced.is_empty() { "" } else { " + unpriced" };
        let show = |amount: f64, digits: usize| match format!("{amount:.digits$}") {
            rounded if amount > 0.0 && rounded.parse() == Ok(0.0) => format!("<0.{:0>digits$}{more}", 1),
            rounded => rounded + more,
        };
        hourly.map_or(["unpriced"; 2].map(String::from), |hourly| {
            [show(hourly, 4), show(hourly * HOURS_IN_MONTH, 2)]
        })
    }

    fn cells(&self, names: [&str; 3], rates: &Rates) -> Vec<String> {
        let [cpu, memory, disk, snapshots] = self.amounts;
        let sizes = [Quantity::from_millis(cpu), Quantity::from_bytes(memory), Quantity::from_bytes(disk)]
            .map(|amount| amount.to_string());
        let saved = if snapshots == 0 { "0".into() } else { HumanBytes(snapshots).to_string() };
        [&names.map(String::from)[..], &[self.count.to_string()], &sizes, &[saved], &self.shown_prices(rates)]
            .concat()
    }

    fn to_json(self, rates: &Rates) -> Value {
        let [cpu, memory, disk, snapshots] = self.amounts;
        let (hourly, unpriced) = self.price(rates);
        json!({
            "count": self.count, "cpu_millis": cpu, "memory_bytes": memory, "disk_bytes": disk, "snapshot_bytes": snapshots,
            "per_hour": hourly, "per_month": hourly.map(|hourly| hourly * HOURS_IN_MONTH), "unpriced": unpriced,
        })
    }
}

#[derive(Default)]
struct Ledger {
    /// By namespace, App and state.
    rows: BTreeMap<(String, Option<String>, &'static str), Usage>,
    /// What suspending would give back. A suspended container keeps its memory, and so its claim.
    savings: Usage,
}

impl Ledger {
    fn of(
        machines: &[Machine],
        placements: &[Placement],
        snapshots: &[Snapshot],
        volumes: &[Volume],
    ) -> Self {
        let mut ledger = Self::default();
        let phases: HashMap<_, _> = machines.iter().map(|machine| (machine.uid(), machine.phase())).collect();
        for placement in placements {
            let Load { cpu, memory, disk, .. } = Load::of(&placement.spec.claim);
            let state = match phases.get(&Some(placement.spec.machine_uid.clone())) {
                Some(Phase::Suspended) => "suspended",
                Some(phase) if phase.is_finished() => "finished",
                _ => "running",
            };
            let row = (
                placement.namespace().unwrap_or_default(),
                placement.labels().get(labels::APP).cloned(),
                state,
            );
            ledger.rows.entry(row).or_default().add(Usage { count: 1, amounts: [cpu, memory, disk, 0] });
            if state == "running" && placement.spec.machine.is_microvm() {
                ledger.savings.add(Usage { count: 1, amounts: [cpu, memory, 0, 0] });
            }
        }
        for volume in volumes.iter().filter(|volume| volume.host().is_some()) {
            let holder = placements
                .iter()
                .find(|placement| volume.uid().is_some_and(|uid| placement.spec.volumes.contains(&uid)));
            let row = (
                volume.namespace().unwrap_or_default(),
                holder.and_then(|holder| holder.labels().get(labels::APP).cloned()),
                "volumes",
            );
            ledger
                .rows
                .entry(row)
                .or_default()
                .add(Usage { count: 1, amounts: [0, 0, volume.spec.size.bytes(), 0] });
        }
        for snapshot in snapshots {
            let namespace = snapshot.namespace().unwrap_or_default();
            let bytes = snapshot.status.as_ref().and_then(|status| status.bytes);
            let mut apps = ledger
                .rows
                .keys()
                .filter(|(other, ..)| *other == namespace)
                .filter_map(|(_, app, _)| app.clone());
            let owner = apps.find(|name| app::template_of_replica(name, &snapshot.spec.machine).is_some());
            ledger
                .rows
                .entry((namespace, owner, "snapshots"))
                .or_default()
                .add(Usage { count: 1, amounts: [0, 0, 0, bytes.unwrap_or(0)] });
        }
        ledger
    }
}

impl Cost {
    pub async fn run(self) -> Result<Value> {
        let default = self.connection.data.path().join("rates.yaml");
        let rates = match self.rates.as_ref().or(default.exists().then_some(&default)) {
            Some(path) => std::fs::read(path)
                .map_err(Into::into)
                .and_then(|file| Rates::parse(&file))
                .with_context(|| format!("cannot use {}", path.display()))?,
            None => Rates::default(),
        };
        let cluster = self.connection.open().await?;
        let (machines, placements, snapshots, volumes) = tokio::try_join!(
            self.list(&cluster),
            self.list(&cluster),
            self.list(&cluster),
            self.list(&cluster)
        )?;
        let Ledger { rows, savings } = Ledger::of(&machines, &placements, &snapshots, &volumes);

        let mut namespaces = BTreeMap::<&str, Usage>::new();
        let mut total = Usage::default();
        for ((namespace, ..), usage) in &rows {
            namespaces.entry(namespace).or_default().add(*usage);
            total.add(*usage);
        }
        let unit = rates.currency.as_deref().unwrap_or("COST");
        let heading = [
            "NAMESPACE",
            "APP",
            "STATE",
            "COUNT",
            "CPU",
            "MEMORY",
            "DISK",
            "SNAPSHOTS",
            &format!("{unit}/HOUR"),
            &format!("{unit}/MONTH"),
        ];
        let mut lines = vec![Vec::from(heading.map(String::from))];
        lines.extend(rows.iter().map(|((namespace, app, state), usage)| {
            usage.cells([namespace, app.as_deref().unwrap_or("-"), state], &rates)
        }));
        lines.extend(
            namespaces
                .iter()
                .filter(|_| namespaces.len() > 1)
                .map(|(namespace, usage)| usage.cells([namespace, "(all)", ""], &rates)),
        );
        table(lines.into_iter().chain([total.cells(["(all)", "", ""], &rates)]))?;

        let [cpu, memory, ..] = savings.amounts;
        let [hourly, monthly] = savings.shown_prices(&rates);
        match savings.count {
            0 => say(
                "\nSuspending would save nothing: only a microVM gives its CPU and memory back, and none is running.",
            )?,
            _ => say(format_args!(
                "\nSuspending every running microVM would give back {} CPU and {} memory: {hourly} an hour, {monthly} a month.",
                Quantity::from_millis(cpu),
                Quantity::from_bytes(memory)
            ))?,
        }
        if let (_, unpriced) = total.price(&rates)
            && !unpriced.is_empty()
        {
            let file = self.rates.unwrap_or(default);
            say(format_args!(
                "There is no rate for {}. Give one in {}, such as `{}: 0.01`.",
                unpriced.join(", "),
                file.display(),
                unpriced[0]
            ))?;
        }
        let row = |((namespace, app, state), usage): (&(String, Option<String>, &str), &Usage)| {
            let mut row = usage.to_json(&rates);
            row["namespace"] = json!(namespace);
            row["app"] = json!(app);
            row["state"] = json!(state);
            row
        };
        Ok(json!({
            "currency": rates.currency,
            "rows": Vec::from_iter(rows.iter().map(row)),
            "namespaces": BTreeMap::from_iter(namespaces.iter().map(|(namespace, usage)| (namespace, usage.to_json(&rates)))),
            "total": total.to_json(&rates),
            "suspending_saves": savings.to_json(&rates),
        }))
    }

    async fn list<K: Namespaced>(&self, cluster: &Cluster) -> kube::Result<Vec<K>> {
        let api = self
            .connection
            .namespace
            .as_ref()
            .map_or_else(|| Api::all(cluster.client.clone()), |namespace| cluster.hearth.api(namespace));
        Ok(api.list(&ListParams::default()).await?.items)
    }
}
