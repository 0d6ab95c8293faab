//! Marks a Host as not ready when its Lease has not been renewed, so that nothing more is placed on it.
//!
//! Silence is timed on our own clock, from when we last saw the Lease change, so that no two clocks
//! need to agree. The Host's agent marks it ready again.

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

const RETRY: Duration = Duration::from_secs(5);

pub async fn run(client: Client, events: Recorder) {
    let mut hosts = changes::<Host>(Api::all(client.clone()), Config::default());
    let mut leases =
        changes::<Lease>(Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE), Config::default());
    // Each ready Host, and when it will have been silent for too long.
    let mut watched: HashMap<String, (Host, Instant)> = HashMap::new();
    let afresh = || Instant::now() + LEASE_DURATION;
    loop {
        let next = watched.values().map(|(_, deadline)| *deadline).min();
        tokio::select! {
            biased;
            Some(change) = leases.next() => match change {
                Change::Put(lease) => watched.get_mut(&lease.name_any()).into_iter().for_each(|entry| entry.1 = afresh()),
                // It was we who could not hear.
                Change::Reset(_) => watched.values_mut().for_each(|entry| entry.1 = afresh()),
                Change::Gone(_) => {}
            },
            Some(change) = hosts.next() => match change {
                Change::Reset(all) => {
                    watched = all.into_iter().filter(Host::is_ready).map(|host| (host.name_any(), (host, afresh()))).collect();
                }
                Change::Put(host) if host.is_ready() => {
                    let deadline = watched.get(&host.name_any()).map_or_else(afresh, |entry| entry.1);
                    watched.insert(host.name_any(), (host, deadline));
                }
                Change::Put(host) | Change::Gone(host) => drop(watched.remove(&host.name_any())),
            },
            () = sleep_until(next.unwrap_or_else(afresh)), if next.is_some() => {
                for (host, deadline) in watched.values_mut().filter(|(_, deadline)| *deadline <= Instant::now()) {
                    if let Err(error) = mark_silent(&client, &events, host).await {
                        tracing::warn!("cannot mark the Host {} as silent: {}", host.name_any(), write::explain(&error));
                    }
                    *deadline = Instant::now() + RETRY;
                }
            }
        }
    }
}

async fn mark_silent(client: &Client, events: &Recorder, host: &Host) -> kube::Result<()> {
    let outcome = Outcome::reconciling(
        "Unreachable",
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
