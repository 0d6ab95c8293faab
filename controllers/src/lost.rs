//! Marks the Machines of an unreachable Host as lost. Their owners replace them, and the Host's agent takes the mark off if it returns.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use hearth_client::events::Recorder;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::machine::{HOST_LOST, Phase};
use hearth_types::{Host, Machine, Outcome, Placement};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt, Result};
use tokio::time::{Instant, sleep_until};

const RETRY: Duration = Duration::from_millis(300);
/// For a Placement from a scheduler that had not heard yet, and a finished Machine that is deleted later.
const REPAIR: Duration = Duration::from_secs(10);
const CONCURRENT_WRITES: usize = 32;

pub async fn run(client: Client, events: Recorder) {
    let mut hosts = changes::<Host>(Api::all(client.clone()), Config::default());
    let (mut unreachable, mut due) = (BTreeSet::new(), Instant::now());
    loop {
        tokio::select! {
            biased;
            Some(change) = hosts.next() => match change {
                Change::Reset(all) => (unreachable, due) = (all.iter().filter(|host| host.is_unreachable()).map(Host::name_any).collect(), Instant::now()),
                Change::Put(host) if host.is_unreachable() => (_, due) = (unreachable.insert(host.name_any()), Instant::now()),
                Change::Put(host) | Change::Gone(host) => drop(unreachable.remove(&host.name_any())),
            },
            () = sleep_until(due), if !unreachable.is_empty() => {
                let mut pause = REPAIR;
                for host in &unreachable {
                    if let Err(error) = mark_all(&client, &events, host).await {
                        tracing::debug!("the Machines of {host} are not all marked yet: {}", write::explain(&error));
                        pause = RETRY;
                    }
                }
                due = Instant::now() + pause;
            }
        }
    }
}

async fn mark_all(client: &Client, events: &Recorder, host: &str) -> Result<()> {
    let placements = Api::<Placement>::all(client.clone())
        .list(&ListParams::default().fields(&format!("spec.host={host}")))
        .await?;
    let mark = async |placement: Placement| {
        let api = Api::<Machine>::namespaced(client.clone(), &placement.namespace().unwrap_or_default());
        let is_unmarked = |machine: &Machine| {
            machine.uid().as_ref() == Some(&placement.spec.machine_uid)
                && !machine.is_lost()
                && !machine.phase().is_finished()
        };
        let Some(machine) = api.get_opt(&placement.name_any()).await?.filter(is_unmarked) else {
            return Ok(());
        };
        let outcome = Outcome::reconciling(
            HOST_LOST,
            format!(
                "its host {host} is unreachable; if that will not return, run `hearth delete host {host}`"
            ),
        );
        let mut status = machine.status.clone().unwrap_or_default();
        (status.phase, status.host) = (Phase::Lost, Some(host.into()));
        status.conditions =
            outcome.conditions(&status.conditions, status.observed_generation, Timestamp::now());
        write::unless_gone(write::status(&api, &machine.metadata, &status).await)?;
        events.warning(machine.object_ref(&()), HOST_LOST, outcome.message);
        Ok(())
    };
    stream::iter(placements).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, &mark).await
}
