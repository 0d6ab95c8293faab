//! Waits for a deploy's rollout, and says what the new version printed if that fails.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future};
use hearth_client::logs::Selection;
use hearth_client::watch::{Change, changes};
use hearth_types::app::HOPELESS_RESTARTS;
use hearth_types::{App, Machine, Reason, labels};
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::apps::completion;
use crate::objects::Cluster;
use crate::output::{self, Coded, remark};

const SHOWN_LINES: u64 = 20;
const UNEVENTFUL: [Reason; 4] = [Reason::Pending, Reason::Starting, Reason::Updating, Reason::ScalingDown];

pub async fn until_serving(cluster: &Cluster, asked: &App) -> Result<App> {
    let spinner = output::spinner("The controllers have not looked at the App yet");
    let app = cluster.hearth.until_app(asked, |_| true).await?;
    let Some(current) = app.history().last() else {
        return completion::until_complete(cluster, &app, output::waiting(&spinner, "Starting", |_| false))
            .await;
    };
    let selector = format!("{}={},{}={}", labels::APP, app.name_any(), labels::TEMPLATE, current.hash);
    spinner.set_message("Starting");
    let rollout = completion::until_complete(
        cluster,
        &app,
        output::waiting(&spinner, "Starting", |reason| !UNEVENTFUL.contains(reason)),
    );
    // One with a Volume gives up by itself, and goes back to its last good version.
    let goes_back =
        !app.spec.template.spec.volumes.is_empty() && app.history().iter().any(|earlier| earlier.completed);
    let error = tokio::select! {
        rolled_out = rollout => match rolled_out {
            Ok(found) => return completion::ensure_not_overtaken(asked, &found).map(|()| found),
            Err(error) => error,
        },
        Some(machine) = crash_loop(cluster, &selector), if !current.completed && !goes_back => {
            let why = machine.outcome().map(|outcome| outcome.message).unwrap_or_default();
            let meanwhile = if is_old_version_serving(cluster, &app, &current.hash).await {
                format!("; the old version keeps serving, and `hearth rollout undo {}` goes back to it", app.name_any())
            } else {
                String::new()
            };
            Coded("failed", format!("the new version keeps ending: {why}{meanwhile}")).into()
        }
    };
    drop(spinner);
    let _ = show_log(cluster, &selector).await;
    Err(error)
}

async fn is_old_version_serving(cluster: &Cluster, app: &App, hash: &str) -> bool {
    let selector = format!("{}={},{}!={hash}", labels::APP, app.name_any(), labels::TEMPLATE);
    let old = cluster
        .hearth
        .api::<Machine>(&cluster.namespace)
        .list(&ListParams::default().labels(&selector))
        .await;
    old.is_ok_and(|old| old.iter().any(|machine| machine.is_ready() || machine.is_asleep()))
}

async fn crash_loop(cluster: &Cluster, selector: &str) -> Option<Machine> {
    let is_hopeless = |machine: &Machine| {
        !machine.is_ready()
            && machine.status.as_ref().is_some_and(|status| status.restarts >= HOPELESS_RESTARTS)
    };
    let hopeless = |change| match change {
        Change::Reset(machines) => machines.into_iter().find(is_hopeless),
        Change::Put(machine) => Some(machine).filter(is_hopeless),
        Change::Gone(_) => None,
    };
    let watch = changes::<Machine>(
        Api::namespaced(cluster.client.clone(), &cluster.namespace),
        Config::default().labels(selector),
    );
    watch.map(hopeless).filter_map(future::ready).next().await
}

async fn show_log(cluster: &Cluster, selector: &str) -> Result<()> {
    let machines = cluster
        .hearth
        .api::<Machine>(&cluster.namespace)
        .list(&ListParams::default().labels(selector))
        .await?;
    let has_restarted = |machine: &Machine| machine.status.as_ref().is_some_and(|status| status.restarts > 0);
    let Some(machine) = machines.iter().find(|machine| !machine.is_ready() || has_restarted(machine)) else {
        return Ok(());
    };
    let previous = has_restarted(machine);
    let name = machine.name_any();
    let selection = Selection { tail_lines: Some(SHOWN_LINES), previous, ..Default::default() };
    let lines: Vec<_> = cluster.hearth.log_lines(&cluster.namespace, &name, selection).try_collect().await?;
    if !lines.is_empty() {
        remark(format_args!("The last lines of {name}:"));
    }
    for line in lines {
        output::relay(&[b"  ", &line.text[..]].concat());
        output::event("log", output::with_bytes(json!({"machine": name}), &line.text))?;
    }
    Ok(())
}
