//! `hearth compose logs`.

use std::collections::HashSet;
use std::io::{self, Write};

use anyhow::Result;
use futures::stream::FuturesUnordered;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt};
use hearth_compose::MAIN;
use hearth_types::kubernetes::Pod;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::api::LogParams;
use serde_json::{Value, json};

use super::source::{Source, note};
use super::stack::{PAUSE, Stack, is_among, is_replica, main_status, service_of};
use crate::objects::Connection;
use crate::output;

/// A longer line is broken.
const LINE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Logs {
    /// Only these
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// Go on, also with the Pods that start later, until all have ended
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args, Default)]
pub struct Style {
    /// Only the last lines of each
    #[arg(long, value_name = "COUNT", value_parser = line_count)]
    tail: Option<i64>,
    /// Only the lines of this last stretch of time, such as 10m
    #[arg(long, value_name = "DURATION")]
    since: Option<hearth_types::Duration>,
    /// Begin each line with its time
    #[arg(short, long)]
    timestamps: bool,
    /// Do not begin each line with its Pod's name
    #[arg(long)]
    no_log_prefix: bool,
    /// Add no colours, which is the default
    #[arg(long)]
    no_color: bool,
}

/// All lines are a negative count.
fn line_count(text: &str) -> Result<i64, std::num::ParseIntError> {
    if text == "all" { Ok(-1) } else { text.parse() }
}

impl Logs {
    pub async fn run(&self, source: &Source, connection: &Connection) -> Result<Value> {
        let stack = Stack::open(source.name()?, connection).await?;
        let pods = stack.pods(&self.services).await?;
        if self.follow {
            follow(&stack, &self.services, &self.services, &self.style).await?;
        } else {
            for pod in pods.into_iter().filter(|pod| run_of(pod).is_some()) {
                print(&stack, pod, &self.style, false).await?;
            }
        }
        Ok(json!({"project": stack.project, "namespace": stack.cluster.namespace}))
    }
}

/// Which run of its command a Pod's log shows, if there has been one.
fn run_of(pod: &Pod) -> Option<u32> {
    let status = main_status(pod)?;
    let has_run = status.state.running.is_some()
        || status.state.terminated.is_some()
        || status.last_state.terminated.is_some();
    has_run.then_some(status.restart_count)
}

/// Until the `services` have ended. It prints those that are `shown`.
pub async fn follow(stack: &Stack, services: &[String], shown: &[String], style: &Style) -> Result<()> {
    let mut begun = HashSet::new();
    let mut printing = FuturesUnordered::new();
    let mut looks = tokio::time::interval(PAUSE * 3);
    looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(printed) = printing.next() => match printed {
                Err::<(), anyhow::Error>(error) if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) => return Err(error),
                Err(error) => note(format_args!("a log broke off: {error}")),
                Ok(()) => {}
            },
            _ = looks.tick() => {
                let mut pods = stack.list::<Pod>().await?;
                pods.retain(|pod| is_replica(pod) && is_among(&pod.metadata, services));
                let mut is_over = pods.iter().all(Pod::is_finished);
                for pod in pods.into_iter().filter(|pod| shown.len() == services.len() || (!shown.is_empty() && is_among(&pod.metadata, shown))) {
                    if run_of(&pod).is_some_and(|run| begun.insert((pod.uid(), run))) {
                        printing.push(print(stack, pod, style, true));
                    }
                }
                // A Deployment may be between two Pods.
                is_over = is_over && printing.is_empty();
                if is_over && !has_deployment(stack, services).await? {
                    return Ok(());
                }
            }
        }
    }
}

async fn has_deployment(stack: &Stack, services: &[String]) -> Result<bool> {
    let deployments = stack.list::<hearth_types::kubernetes::Deployment>().await?;
    Ok(deployments.iter().any(|each| each.spec.replicas > 0 && is_among(&each.metadata, services)))
}

async fn print(stack: &Stack, pod: Pod, style: &Style, follows: bool) -> Result<()> {
    let params = LogParams {
        container: Some(MAIN.into()),
        follow: follows,
        tail_lines: style.tail.filter(|count| *count >= 0),
        since_seconds: style
            .since
            .as_ref()
            .map(|since| since.get().as_secs().clamp(1, u32::MAX.into()) as i64),
        timestamps: style.timestamps,
        ..Default::default()
    };
    let name = pod.name_any();
    let prefix = if style.no_log_prefix { String::new() } else { format!("{name} | ") };
    let log = match stack.api::<core::Pod>().log_stream(&name, &params).await {
        Err(_) if pod.is_deleting() => return Ok(()),
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
        log => log?,
    };
    let mut log = std::pin::pin!(log);
    loop {
        let mut line = Vec::new();
        if log.as_mut().take(LINE_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        if output::is_json() {
            output::event(
                "log",
                output::with_bytes(json!({"service": service_of(&pod.metadata), "pod": name}), &line),
            )?;
        } else {
            io::stdout()
                .write_all(&[prefix.as_bytes(), line.strip_suffix(b"\n").unwrap_or(&line), b"\n"].concat())?;
        }
    }
}

/// The last lines of a container, or why they cannot be had.
pub async fn tail(stack: &Stack, pod: &str, container: &str, lines: i64) -> String {
    let params =
        LogParams { container: Some(container.into()), tail_lines: Some(lines), ..Default::default() };
    let read = async {
        let mut bytes = Vec::new();
        let log = stack.api::<core::Pod>().log_stream(pod, &params).await?;
        std::pin::pin!(log).read_to_end(&mut bytes).await?;
        anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read.await.unwrap_or_else(|error| format!("the log of {pod} cannot be read: {error}"))
}
