//! `hearth compose up`, and `hearth apply` and `diff` for compose files.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::rollout::{Manner, Rollout};
use super::source::{Source, note};
use super::stack::{Stack, WORKLOADS, is_among};
use super::{check, logs};
use crate::objects::{self, Connection};
use crate::output::{Done, remark, say};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Up {
    /// Only these, and those that they depend on
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// Return once all are ready. Without it their output is followed, and Ctrl-C stops them
    #[arg(short, long, visible_alias = "wait", overrides_with = "detach")]
    detach: bool,
    /// How long they have to get ready [default: 1800]
    #[arg(long, value_name = "SECONDS")]
    wait_timeout: Option<u32>,
    /// Build the images, which is the default
    #[arg(long, conflicts_with = "no_build")]
    build: bool,
    /// Build only the images that have never been built
    #[arg(long)]
    no_build: bool,
    /// Leave alone the services that they depend on
    #[arg(long)]
    no_deps: bool,
    /// Replace their Pods, also if nothing has changed
    #[arg(long)]
    force_recreate: bool,
    /// Remove the services that the file no longer has
    #[arg(long)]
    remove_orphans: bool,
}

impl Up {
    pub async fn run(&self, source: &Source, connection: &Connection) -> Result<Value> {
        let project = source.load(&self.services)?;
        let stack = Stack::open(project.name.clone(), connection).await?;
        let manner = Manner {
            keeps_builds: self.no_build,
            reruns_jobs: true,
            recreates: self.force_recreate,
            removes_orphans: self.remove_orphans,
            patience: self
                .wait_timeout
                .filter(|seconds| *seconds > 0)
                .map(|seconds| Duration::from_secs(seconds.into())),
            ..Default::default()
        };
        let rollout = Rollout {
            stack: &stack,
            project: &project,
            services: &self.services,
            with_needs: !self.no_deps,
            manner,
        };
        let (plan, objects) = rollout.run().await?;
        remark(format_args!("{} is up, in the namespace {}", project.name, stack.cluster.namespace));
        if !self.detach {
            let started = Vec::from_iter(plan.units.iter().map(|unit| unit.service.clone()));
            let named = if self.services.is_empty() { &started } else { &self.services };
            let shown = Vec::from_iter(
                plan.units
                    .iter()
                    .filter(|unit| unit.is_attached && named.contains(&unit.service))
                    .map(|unit| unit.service.clone()),
            );
            attend(&stack, named, &shown).await?;
        }
        Ok(json!({"project": project.name, "namespace": stack.cluster.namespace, "objects": objects}))
    }
}

/// Until all have ended, or a signal stops them.
async fn attend(stack: &Stack, services: &[String], shown: &[String]) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let style = logs::Style::default();
    tokio::select! {
        ended = logs::follow(stack, services, shown, &style) => return ended,
        () = signals.next() => {}
    }
    remark("Stopping the services; their data is kept");
    let stored = stack.stored(&WORKLOADS).await?;
    let workloads = Vec::from_iter(stored.iter().filter(|each| is_among(&each.metadata, services)));
    tokio::select! {
        stopped = stack.stop(&workloads) => stopped,
        () = signals.next() => Err(crate::output::Coded("interrupted", "they go on stopping".into()).into()),
    }
}

pub async fn apply(files: Vec<PathBuf>, connection: &Connection, is_dry: bool) -> Result<Value> {
    let project = Source::of(files).load(&[])?;
    let stack = Stack::open(project.name.clone(), connection).await?;
    let manner = Manner { lists_objects: true, ..Default::default() };
    let rollout = Rollout { stack: &stack, project: &project, services: &[], with_needs: true, manner };
    if !is_dry {
        let (_, objects) = rollout.run().await?;
        return Ok(json!({"objects": objects, "dry_run": false}));
    }
    let (plan, _) = rollout.plan().await?;
    check::ports(&stack, &plan, |_| false).await?;
    let mut objects = Vec::new();
    for (declared, change) in check::rehearse_all(&stack, &plan).await? {
        say(format_args!("{} {} (dry run)", declared.label(), change.verdict()))?;
        objects
            .push(json!({"kind": declared.kind_name(), "name": declared.name, "result": change.verdict()}));
    }
    Ok(json!({"objects": objects, "dry_run": true}))
}

pub async fn diff(files: Vec<PathBuf>, connection: &Connection) -> Result<Done> {
    let project = Source::of(files).load(&[])?;
    let stack = Stack::open(project.name.clone(), connection).await?;
    let rollout = Rollout {
        stack: &stack,
        project: &project,
        services: &[],
        with_needs: true,
        manner: Manner::default(),
    };
    let (plan, _) = rollout.plan().await?;
    for build in &plan.builds {
        note(format_args!("{} is not built for a diff, so a change of its source is not shown", build.place));
    }
    let mut differing = objects::show_differences(check::rehearse_all(&stack, &plan).await?)?;
    for stale in rollout.leftovers(&plan).await?.0 {
        say(format_args!("--- {} (live)\n+++ deleted", stale.label()))?;
        differing.push(
            json!({"kind": stale.kind.resource.kind, "name": stale.name(), "result": "deleted", "diff": ""}),
        );
    }
    Ok(Done { exit_code: u8::from(!differing.is_empty()), data: json!({"objects": differing}) })
}
