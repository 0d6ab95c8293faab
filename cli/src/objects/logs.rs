//! `hearth logs`.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use hearth_client::logs::{Line, Selection};
use hearth_client::watch::{Change, changes};
use hearth_manifests::check_name;
use hearth_types::{App, Duration, Image, Machine, Task, labels};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, LogParams, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::connection::{Cluster, Connection};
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
type Source = BoxStream<'static, (String, hearth_client::Result<Line>)>;

impl Logs {
    pub async fn run(self) -> Result<Value> {
        let (kind, name) = self.name.split_once('/').unwrap_or(("", &self.name));
        check_name(name)?;
        let cluster = self.connection.open().await?;
        let kind = kind.trim_end_matches(".hearth.dev").trim_end_matches('s');
        let is_machine = async || {
            cluster
                .hearth
                .api::<Machine>(&cluster.namespace)
                .get_metadata_opt(name)
                .await
                .map(|found| found.is_some())
        };
        let printed = match kind {
            "machine" => None,
            "" if is_machine().await? => None,
            "" => match self.of_app(&cluster, name).await? {
                None if cluster
                    .hearth
                    .api::<Task>(&cluster.namespace)
                    .get_metadata_opt(name)
                    .await?
                    .is_some() =>
                {
                    Some(self.of_task(&cluster, name).await?)
                }
                printed => printed,
            },
            "app" => self.of_app(&cluster, name).await?,
            "task" => Some(self.of_task(&cluster, name).await?),
            "image" => Some(self.of_build(&cluster, name).await?),
            other => bail!("only Machines, Apps, Tasks and Images have logs, and not {other}"),
        };
        let names = match printed {
            Some(names) => names,
            None if kind != "app" && self.of_machine(&cluster, name).await? => vec![name.into()],
            None => {
                let kind = if kind.is_empty() { "Machine or App" } else { kind };
                bail!(Coded(
                    "not_found",
                    format!(
                        "there is no {kind} {name} in the namespace {}, and no log of one",
                        cluster.namespace
                    )
                ))
            }
        };
        Ok(json!({"machines": names}))
    }

    fn selection(&self) -> Selection {
        let since = self.since.as_ref().and_then(|length| Timestamp::now().checked_sub(length.get()).ok());
        Selection {
            follow: self.follow,
            tail_lines: self.tail.map(u64::from),
            since,
            previous: self.previous,
            uid: None,
        }
    }

    /// It prints the bytes as they come, and not whole lines. False if there is no such log.
    async fn of_machine(&self, cluster: &Cluster, name: &str) -> Result<bool> {
        let params = LogParams {
            follow: self.follow,
            tail_lines: self.tail.map(i64::from),
            timestamps: self.timestamps,
            since_seconds: self
                .since
                .as_ref()
                .map(|length| length.get().as_secs().clamp(1, u32::MAX.into()) as i64),
            previous: self.previous,
            ..Default::default()
        };
        let mut log =
            match hearth_client::logs::stream(&cluster.client, &cluster.namespace, name, &params).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(false),
                log => Box::pin(log?),
            };
        while let chunk = log.fill_buf().await.context("the log broke off")?
            && !chunk.is_empty()
        {
            let count = emit(name, chunk).map(|()| chunk.len())?;
            log.consume_unpin(count);
        }
        Ok(true)
    }

    async fn of_build(&self, cluster: &Cluster, name: &str) -> Result<Vec<String>> {
        let machines = cluster
            .hearth
            .api::<Image>(&cluster.namespace)
            .get(name)
            .await?
            .status
            .unwrap_or_default()
            .machines;
        ensure!(!machines.is_empty(), "the latest build of {name} ran nothing, and has no log");
        self.in_turn(cluster, machines).await
    }

    async fn of_task(&self, cluster: &Cluster, name: &str) -> Result<Vec<String>> {
        let task = cluster.hearth.api::<Task>(&cluster.namespace).get(name).await?;
        let run = task.runs().iter().nth_back(self.previous.into());
        let run = run.with_context(|| {
            format!("{name} has had no {}run yet", if self.previous { "earlier " } else { "" })
        })?;
        self.in_turn(cluster, run.machines.clone()).await
    }

    async fn in_turn(&self, cluster: &Cluster, machines: Vec<String>) -> Result<Vec<String>> {
        for machine in &machines {
            let mut lines = cluster.hearth.log_lines(
                &cluster.namespace,
                machine,
                Selection { previous: false, ..self.selection() },
            );
            loop {
                match lines.try_next().await {
                    Ok(Some(line)) => self.print(machine, &line, false)?,
                    Err(error) if error.code() != "not_found" => return Err(error.into()),
                    Ok(None) | Err(_) => break,
                }
            }
        }
        Ok(machines)
    }

    /// `None` if there is neither such an App, nor a log of one.
    async fn of_app(&self, cluster: &Cluster, name: &str) -> Result<Option<Vec<String>>> {
        let (client, namespace, mut selection) = (&cluster.hearth, &cluster.namespace, self.selection());
        let app = client.api::<App>(namespace).get_opt(name).await?;
        let selector = format!("{}={name}", labels::APP);
        let live =
            client.api::<Machine>(namespace).list(&ListParams::default().labels(&selector)).await?.items;
        let is_wanted = |machine: &&Machine| {
            !self.previous || machine.status.as_ref().is_some_and(|status| status.restarts > 0)
        };
        let mut logs =
            Vec::from_iter(live.iter().filter(is_wanted).map(|machine| (machine.name_any(), machine.uid())));
        if logs.is_empty() || (selection.since.is_some() && !self.previous) {
            let mut gone = client.kept_logs(namespace, name).await?;
            gone.retain(|kept| live.iter().all(|machine| machine.uid().as_ref() != Some(&kept.uid)));
            let last = gone.iter().max_by_key(|kept| kept.last_written.0).map(|kept| kept.template.clone());
            gone.retain(|kept| match selection.since.filter(|_| !self.previous) {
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
            Some(app) if self.follow => {
                return self.follow_app(cluster, app, names, uids, sources).await.map(Some);
            }
            _ if self.previous => ensure!(
                !names.is_empty(),
                "no Machine of {name} has restarted, and no log of an earlier one is kept"
            ),
            _ => ensure!(!names.is_empty(), "the App {name} has no Machines"),
        }
        self.merge(sources).await?;
        Ok(Some(names))
    }

    /// In the order of time. One replica that has no log must not hide the others'.
    async fn merge(&self, sources: Vec<Source>) -> Result<()> {
        let (count, mut failures) = (sources.len(), 0);
        let mut heads = futures::future::join_all(sources.into_iter().map(StreamExt::into_future)).await;
        let time = |head: &Option<(String, hearth_client::Result<Line>)>| {
            head.as_ref().map(|(_, line)| line.as_ref().ok().map(|line| line.time))
        };
        while let Some((head, rest)) =
            heads.iter_mut().filter(|(head, _)| head.is_some()).min_by_key(|(head, _)| time(head))
        {
            match std::mem::replace(head, rest.next().await) {
                Some((name, Ok(line))) => self.print(&name, &line, count > 1)?,
                Some((_, Err(error))) if failures + 1 == count => return Err(error.into()),
                Some((name, Err(error))) => {
                    remark(format_args!("[{name}] {error}"));
                    failures += 1;
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Until the App is deleted.
    async fn follow_app(
        &self,
        cluster: &Cluster,
        app: &App,
        mut names: Vec<String>,
        mut known: HashSet<Option<String>>,
        sources: Vec<Source>,
    ) -> Result<Vec<String>> {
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
        let (mut sources, mut is_there) = (SelectAll::from_iter(sources), true);
        while is_there || !sources.is_empty() {
            tokio::select! {
                next = sources.next(), if !sources.is_empty() => match next {
                    Some((name, Ok(line))) => self.print(&name, &line, names.len() > 1)?,
                    Some((name, Err(error))) => remark(format_args!("[{name}] {error}")),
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

    fn print(&self, machine: &str, Line { time, text }: &Line, is_merged: bool) -> io::Result<()> {
        let prefix = if is_merged && !output::is_json() { format!("[{machine}] ") } else { String::new() };
        let time = if self.timestamps { format!("{time:.6} ") } else { String::new() };
        let end: &[u8] = if is_merged && !text.ends_with(b"\n") { b"\n" } else { b"" };
        emit(machine, &[prefix.as_bytes(), time.as_bytes(), text, end].concat())
    }
}

fn source(cluster: &Cluster, name: &str, selection: Selection) -> Source {
    let owner = name.to_owned();
    cluster
        .hearth
        .log_lines(&cluster.namespace, name, selection)
        .map(move |line| (owner.clone(), line))
        .boxed()
}

fn emit(machine: &str, text: &[u8]) -> io::Result<()> {
    if output::is_json() {
        return output::event("log", output::with_bytes(json!({"machine": machine}), text));
    }
    io::stdout().write_all(text)?;
    io::stdout().flush()
}
