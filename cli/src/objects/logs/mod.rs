//! `hearth logs`.

mod printer;

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{StreamExt, TryStreamExt};
use hearth_client::lifecycle::Namespaced;
use hearth_client::logs::{Part, Selection, line_by_line};
use hearth_client::watch::{Change, changes};
use hearth_manifests::check_name;
use hearth_types::condition::Standing;
use hearth_types::{App, Duration, Image, Machine, Task, labels};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use self::printer::Printer;
use super::connection::{Cluster, Connection};
use super::standstill;
use crate::output::{self, Coded, remark};

#[derive(clap::Args)]
pub struct Logs {
    /// NAME, machine/NAME, app/NAME, task/NAME or image/NAME. A Machine or an App may be gone
    name: String,
    /// Go on printing as more is written. For an App that includes its later Machines
    #[arg(short, long)]
    follow: bool,
    /// Start this many lines before the end of each log
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Only what is newer than this, such as 10m. For an App that includes Machines that are gone
    #[arg(long, value_name = "DURATION")]
    since: Option<Duration>,
    /// The run before the last restart or, where there was none, the Machines that were there before
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Start each line with the time at which it was written
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    connection: Connection,
}

/// Lines, each with the name of its Machine.
type Source = BoxStream<'static, (String, hearth_client::Result<Part>)>;

impl Logs {
    pub async fn run(self) -> Result<Value> {
        let (kind, name) = self.name.split_once('/').unwrap_or(("", &self.name));
        check_name(name)?;
        let cluster = self.connection.open().await?;
        let since = self.since.as_ref().and_then(|length| Timestamp::now().checked_sub(length.get()).ok());
        let selection = Selection {
            follow: self.follow,
            tail_lines: self.tail.map(u64::from),
            since,
            previous: self.previous,
            uid: None,
        };
        let mut reading = Reading {
            cluster: &cluster,
            selection,
            printer: Printer::new(self.timestamps),
            unread: Vec::new(),
        };
        let names = reading.print(kind.trim_end_matches(".hearth.dev").trim_end_matches('s'), name).await?;
        reading.printer.finish()?;
        ensure!(
            reading.unread.is_empty(),
            Coded("output_lost", format!("the log of {} could not be read", reading.unread.join(", ")))
        );
        Ok(json!({"machines": names, "gaps": reading.printer.gaps}))
    }
}

/// The Machines of a build or of a run, which come one after the other.
struct Series {
    machines: Vec<String>,
    is_over: bool,
}

struct Reading<'a> {
    cluster: &'a Cluster,
    selection: Selection,
    printer: Printer,
    /// The replicas whose logs failed, while those of others were printed.
    unread: Vec<String>,
}

impl Reading<'_> {
    /// Gives the names of the Machines.
    async fn print(&mut self, kind: &str, name: &str) -> Result<Vec<String>> {
        let printed = match kind {
            "machine" => None,
            "" if self.exists::<Machine>(name).await? => None,
            "" => match self.of_app(name).await? {
                None if self.exists::<Task>(name).await? => Some(self.of_task(name).await?),
                printed => printed,
            },
            "app" => self.of_app(name).await?,
            "task" => Some(self.of_task(name).await?),
            "image" => Some(self.of_build(name).await?),
            other => bail!("only Machines, Apps, Tasks and Images have logs, and not {other}"),
        };
        if let Some(names) = printed {
            return Ok(names);
        }
        if kind != "app" && self.of_machine(name, self.selection.clone()).await? {
            return Ok(vec![name.into()]);
        }
        let kind = if kind.is_empty() { "Machine or App" } else { kind };
        let namespace = &self.cluster.namespace;
        bail!(Coded(
            "not_found",
            format!("there is no {kind} {name} in the namespace {namespace}, and no log of one")
        ))
    }

    async fn exists<K: Namespaced>(&self, name: &str) -> Result<bool> {
        Ok(self.cluster.hearth.api::<K>(&self.cluster.namespace).get_metadata_opt(name).await?.is_some())
    }

    /// It prints the bytes as they come, and not whole lines. False if there is no such log.
    async fn of_machine(&mut self, name: &str, selection: Selection) -> Result<bool> {
        let cluster = self.cluster;
        let follows = selection.follow;
        let mut parts = cluster.hearth.log_parts(&cluster.namespace, name, selection);
        let printing = async {
            loop {
                match parts.try_next().await {
                    Ok(Some(part)) => self.printer.print(name, &part, false)?,
                    Ok(None) => return Ok(true),
                    Err(error) if error.code() == "not_found" => return Ok(false),
                    Err(error) => return Err(error.into()),
                }
            }
        };
        tokio::select! {
            printed = printing => printed,
            never = standstill::explain(cluster, name), if follows => match never {},
        }
    }

    async fn of_build(&mut self, name: &str) -> Result<Vec<String>> {
        let image = self.cluster.hearth.api::<Image>(&self.cluster.namespace).get(name).await?;
        let series = |image: &Image| Series {
            machines: image.status.clone().unwrap_or_default().machines,
            is_over: image.outcome().is_some_and(|outcome| outcome.standing != Standing::Reconciling),
        };
        let machines = self.in_turn(&image, series).await?;
        ensure!(!machines.is_empty(), "the latest build of {name} has run nothing, and has no log");
        Ok(machines)
    }

    async fn of_task(&mut self, name: &str) -> Result<Vec<String>> {
        let task = self.cluster.hearth.api::<Task>(&self.cluster.namespace).get(name).await?;
        let previous = self.selection.previous;
        let number = task.runs().iter().nth_back(previous.into()).map(|run| run.number);
        if !self.selection.follow {
            number.with_context(|| {
                format!("{name} has had no {}run yet", if previous { "earlier " } else { "" })
            })?;
        }
        // With no run yet, its first is followed.
        let series = |task: &Task| match task
            .runs()
            .iter()
            .find(|run| number.is_none_or(|number| run.number == number))
        {
            Some(run) => {
                let created = run.machines.len().saturating_sub(run.awaits_machine.into());
                Series { machines: run.machines[..created].to_vec(), is_over: run.is_over() }
            }
            None => Series { machines: Vec::new(), is_over: number.is_some() },
        };
        self.in_turn(&task, series).await
    }

    /// When following, that includes the Machines that come later.
    async fn in_turn<K: Namespaced>(
        &mut self,
        owner: &K,
        series: impl Fn(&K) -> Series,
    ) -> Result<Vec<String>> {
        let mut printed: Vec<String> = Vec::new();
        let mut current = series(owner);
        loop {
            for machine in current.machines {
                if printed.contains(&machine) {
                    continue;
                }
                if let Some(last) = printed.last() {
                    self.printer.end_line(last)?;
                }
                let selection = Selection { previous: false, ..self.selection.clone() };
                if !self.of_machine(&machine, selection).await? {
                    remark(format_args!("hearth: no log of {machine} is kept"));
                }
                printed.push(machine);
            }
            if current.is_over || !self.selection.follow {
                return Ok(printed);
            }
            let _waiting = output::notice(format_args!("{} has no Machine that runs", owner.name_any()));
            let has_news =
                |next: &Series| next.is_over || next.machines.iter().any(|name| !printed.contains(name));
            let next = self.cluster.hearth.until(owner, |found| match found {
                Some(found) => Some(series(&found)).filter(has_news).map(Ok),
                None => Some(Ok(Series { machines: Vec::new(), is_over: true })),
            });
            current = next.await?;
        }
    }

    /// `None` if there is neither such an App, nor a log of one.
    async fn of_app(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let cluster = self.cluster;
        let client = &cluster.hearth;
        let namespace = &cluster.namespace;
        let mut selection = self.selection.clone();
        let previous = selection.previous;
        let app = client.api::<App>(namespace).get_opt(name).await?;
        let selector = format!("{}={name}", labels::APP);
        let live =
            client.api::<Machine>(namespace).list(&ListParams::default().labels(&selector)).await?.items;
        let is_wanted = |machine: &&Machine| {
            !previous || machine.status.as_ref().is_some_and(|status| status.restarts > 0)
        };
        let mut logs =
            Vec::from_iter(live.iter().filter(is_wanted).map(|machine| (machine.name_any(), machine.uid())));
        if logs.is_empty() || (selection.since.is_some() && !previous) {
            let mut gone = client.kept_logs(namespace, name).await?;
            gone.retain(|kept| live.iter().all(|machine| machine.uid().as_ref() != Some(&kept.uid)));
            let last = gone.iter().max_by_key(|kept| kept.last_written.0).map(|kept| kept.template.clone());
            gone.retain(|kept| match selection.since.filter(|_| !previous) {
                Some(since) => kept.last_written.0.as_second() >= since.as_second(),
                None => Some(&kept.template) == last.as_ref(),
            });
            logs.extend(gone.into_iter().map(|kept| (kept.machine, Some(kept.uid))));
            selection.previous = false;
        }
        let (names, uids): (Vec<_>, HashSet<_>) = logs.iter().cloned().unzip();
        let sources = Vec::from_iter(
            logs.into_iter()
                .map(|(name, uid)| source(cluster, &name, Selection { uid, ..selection.clone() })),
        );
        match &app {
            None if names.is_empty() => return Ok(None),
            Some(app) if selection.follow => {
                return self.follow_app(app, names, uids, sources).await.map(Some);
            }
            _ if previous => ensure!(
                !names.is_empty(),
                "no Machine of {name} has restarted, and no log of an earlier one is kept"
            ),
            _ => ensure!(!names.is_empty(), "the App {name} has no Machines"),
        }
        self.merge(sources).await?;
        Ok(Some(names))
    }

    /// In the order of time. One replica that has no log must not hide the others'.
    async fn merge(&mut self, sources: Vec<Source>) -> Result<()> {
        let count = sources.len();
        let mut failures = 0;
        let mut heads = futures::future::join_all(sources.into_iter().map(StreamExt::into_future)).await;
        let time = |head: &Option<(String, hearth_client::Result<Part>)>| {
            head.as_ref().map(|(_, line)| line.as_ref().ok().map(|line| line.time))
        };
        while let Some((head, rest)) =
            heads.iter_mut().filter(|(head, _)| head.is_some()).min_by_key(|(head, _)| time(head))
        {
            match std::mem::replace(head, rest.next().await) {
                Some((name, Ok(line))) => self.printer.print(&name, &line, count > 1)?,
                Some((_, Err(error))) if failures + 1 == count => return Err(error.into()),
                Some((name, Err(error))) => {
                    remark(format_args!("[{name}] {error}"));
                    failures += 1;
                    // One that has not started, or has left no log, has nothing to read.
                    if !matches!(error, hearth_client::Error::Refused { status: 400 | 404, .. }) {
                        self.unread.push(name);
                    }
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Until the App is deleted.
    async fn follow_app(
        &mut self,
        app: &App,
        mut names: Vec<String>,
        mut known: HashSet<Option<String>>,
        sources: Vec<Source>,
    ) -> Result<Vec<String>> {
        let cluster = self.cluster;
        let replicas = Config::default().labels(&format!("{}={}", labels::APP, app.name_any()));
        let arrivals = changes::<PartialObjectMeta<Machine>>(
            Api::namespaced(cluster.client.clone(), &cluster.namespace),
            replicas,
        );
        let mut arrivals = arrivals.flat_map(|change| match change {
            Change::Reset(machines) => stream::iter(machines),
            Change::Put(machine) => stream::iter(vec![machine]),
            Change::Gone(_) => stream::iter(Vec::new()),
        });
        let mut deleted =
            std::pin::pin!(cluster.hearth.until(app, |found| found.is_none().then_some(Ok(()))));
        let mut sources = SelectAll::from_iter(sources);
        let mut is_there = true;
        while is_there || !sources.is_empty() {
            let _waiting = sources
                .is_empty()
                .then(|| output::notice(format_args!("{} has no Machines", app.name_any())));
            tokio::select! {
                next = sources.next(), if !sources.is_empty() => match next {
                    Some((name, Ok(line))) => self.printer.print(&name, &line, names.len() > 1)?,
                    Some((name, Err(error))) => {
                        remark(format_args!("[{name}] {error}"));
                        self.unread.push(name);
                    }
                    None => {}
                },
                Some(machine) = arrivals.next() => if known.insert(machine.uid()) {
                    sources.push(source(cluster, &machine.name_any(), Selection { follow: true, uid: machine.uid(), ..Default::default() }));
                    names.push(machine.name_any());
                },
                _ = &mut deleted, if is_there => is_there = false,
            }
        }
        Ok(names)
    }
}

fn source(cluster: &Cluster, name: &str, selection: Selection) -> Source {
    let owner = name.to_owned();
    let lines = line_by_line(cluster.hearth.log_parts(&cluster.namespace, name, selection));
    lines.map(move |line| (owner.clone(), line)).boxed()
}
