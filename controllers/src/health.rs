//! Marks a Host as not ready when its Lease has not been renewed, so that nothing more is placed on it, and its Machines are replaced.
//!
//! Silence is timed on our own clock, from when we last saw the Lease change, so that no two clocks
//! need to agree. The Host's agent marks it ready again. When most hosts are silent at once, the fault is taken
//! to be ours, and none is marked.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use hearth_client::events::Recorder;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::host::LEASE_DURATION;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::{Host, Outcome};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::{Instant, sleep_until};

/// Hosts that fail together have each been silent for this long when the first is due.
const SUSPECT: Duration = Duration::from_secs(9);
const FEWEST_FOR_A_MAJORITY: usize = 3;

struct Watched {
    host: Host,
    heard: Instant,
    /// When it will have been silent for too long.
    deadline: Instant,
}

impl Watched {
    fn new(host: Host) -> Self {
        Self { host, heard: Instant::now(), deadline: Instant::now() + LEASE_DURATION }
    }

    fn hear(&mut self) {
        (self.heard, self.deadline) = (Instant::now(), Instant::now() + LEASE_DURATION);
    }
}

pub async fn run(client: Client, events: Recorder) {
    let mut hosts = changes::<Host>(Api::all(client.clone()), Config::default());
    let mut leases =
        changes::<Lease>(Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE), Config::default());
    let mut ready: HashMap<String, Watched> = HashMap::new();
    let mut was_our_fault = false;
    loop {
        was_our_fault &= ready.values().any(|watched| watched.heard.elapsed() >= SUSPECT);
        let next = ready.values().map(|watched| watched.deadline).min();
        tokio::select! {
            biased;
            Some(change) = leases.next() => match change {
                Change::Put(lease) => ready.get_mut(&lease.name_any()).into_iter().for_each(Watched::hear),
                // It was we who could not hear.
                Change::Reset(_) => ready.values_mut().for_each(Watched::hear),
                Change::Gone(_) => {}
            },
            Some(change) = hosts.next() => match change {
                Change::Reset(all) => ready = all.into_iter().filter(Host::is_ready).map(|host| (host.name_any(), Watched::new(host))).collect(),
                Change::Put(host) if host.is_ready() => {
                    ready.entry(host.name_any()).and_modify(|watched| watched.host = host.clone()).or_insert_with(|| Watched::new(host));
                }
                Change::Put(host) | Change::Gone(host) => drop(ready.remove(&host.name_any())),
            },
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => judge(&client, &events, &mut ready, &mut was_our_fault).await,
        }
    }
}

async fn judge(
    client: &Client,
    events: &Recorder,
    ready: &mut HashMap<String, Watched>,
    was_our_fault: &mut bool,
) {
    let (all, silent) =
        (ready.len(), ready.values().filter(|watched| watched.heard.elapsed() >= SUSPECT).count());
    let is_our_fault = all >= FEWEST_FOR_A_MAJORITY && 2 * silent > all;
    if std::mem::replace(was_our_fault, is_our_fault) && !is_our_fault {
        // It has been mended, perhaps a moment ago, and the last hosts are still on their way back.
        return ready.values_mut().for_each(|watched| watched.deadline = Instant::now() + LEASE_DURATION);
    }
    for Watched { host, deadline, .. } in
        ready.values_mut().filter(|watched| is_our_fault || watched.deadline <= Instant::now())
    {
        if !is_our_fault && let Err(error) = mark_silent(client, events, host).await {
            tracing::warn!("cannot mark the Host {} as silent: {}", host.name_any(), write::explain(&error));
        } else if is_our_fault && *deadline <= Instant::now() {
            let message = format!(
                "{silent} of {all} hosts are silent at once, so nothing is replaced; delete the Hosts that will not return"
            );
            events.warning(host.object_ref(&()), "MostHostsSilent", message);
        }
        *deadline = Instant::now() + LEASE_DURATION;
    }
}

async fn mark_silent(client: &Client, events: &Recorder, host: &Host) -> kube::Result<()> {
    let outcome = Outcome::reconciling(
        hearth_types::host::UNREACHABLE,
        format!(
            "its agent has been silent for {LEASE_DURATION:?}; start Hearth there, or delete the Host if it will not return"
        ),
    );
    let mut status = host.status.clone().unwrap_or_default();
    status.conditions = outcome.conditions(&status.conditions, status.observed_generation, Timestamp::now());
    write::status(&Api::<Host>::all(client.clone()), &host.metadata, &status).await?;
    events.warning(host.object_ref(&()), &outcome.reason, outcome.message);
    Ok(())
}
