//! Says why no output comes from a Machine that a command follows, while that Machine does not run.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_types::Machine;
use hearth_types::machine::Phase;
use kube::Api;
use kube::api::ListParams;
use kube::runtime::watcher::Config;

use super::Cluster;
use crate::output;

/// Most commands are over by then, and need no watch.
const DELAY: Duration = Duration::from_millis(250);

pub async fn explain(cluster: &Cluster, name: &str) -> Infallible {
    tokio::time::sleep(DELAY).await;
    let named = format!("metadata.name={name}");
    // A user may have the right to follow a Machine, and none to watch it.
    let machines = cluster.hearth.api::<Machine>(&cluster.namespace);
    let listed = machines.list_metadata(&ListParams::default().fields(&named)).await;
    if matches!(listed, Err(kube::Error::Api(status)) if status.code == 403) {
        return pending().await;
    }
    let api = Api::namespaced(cluster.client.clone(), &cluster.namespace);
    let mut changes = changes::<Machine>(api, Config::default().fields(&named));
    let mut notice = None;
    while let Some(change) = changes.next().await {
        let machine = match change {
            Change::Reset(listed) => listed.into_iter().next(),
            Change::Put(machine) => Some(machine),
            Change::Gone(_) => None,
        };
        let Some(machine) = machine.filter(stands_still) else {
            notice = None;
            continue;
        };
        let why = machine.outcome().map_or_else(|| "it has no host yet".into(), |outcome| outcome.message);
        notice.get_or_insert_with(|| output::notice("")).set_message(format!("{name} is not running: {why}"));
    }
    pending().await
}

fn stands_still(machine: &Machine) -> bool {
    match machine.phase() {
        Phase::Pending | Phase::Suspending | Phase::Suspended | Phase::Lost => true,
        Phase::Starting => machine.address().is_none() || machine.is_stalled(),
        Phase::Running | Phase::Succeeded | Phase::Failed | Phase::Terminating => false,
    }
}
