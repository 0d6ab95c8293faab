//! Marks a Host as not ready when its Lease has not been renewed, so that nothing more is placed on it, and its Machines are replaced.
//!
//! Silence is timed on our own clock, from when we last saw the Lease renewed, so that no two clocks need to agree. It
//! counts only while we can vouch for it: once a host is late, we keep proving that we run on time and that the store
//! takes a write to its Lease. If either fails, every host's time starts again.
//!
//! The Host's agent marks it ready again. When most hosts are silent at once, the fault is taken to be ours, and none is marked.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use hearth_client::events::Recorder;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::host::LEASE_DURATION;
use hearth_types::labels::{HOST_LEASE_NAMESPACE, PROBED_AT};
use hearth_types::{Host, Outcome};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

/// A host that is well renews its Lease well within this.
const LATE: Duration = Duration::from_secs(7);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// From when a probe is due until the store has taken it.
const PROBE_DEADLINE: Duration = Duration::from_secs(2);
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
        let heard = Instant::now();
        Self { host, heard, deadline: heard + LEASE_DURATION }
    }

    fn hear(&mut self) {
        self.heard = Instant::now();
        self.deadline = self.heard + LEASE_DURATION;
    }
}

struct Judge {
    client: Client,
    events: Recorder,
    ready: HashMap<String, Watched>,
    /// What each Lease last said. A probe changes a Lease too, and that is no sign of its host.
    renewals: HashMap<String, Option<Timestamp>>,
    /// When the last probe that succeeded was due.
    vouched_for: Instant,
    /// When that probe was answered. A store that is slow, but in time, must not make the next one late.
    answered: Instant,
    was_our_fault: bool,
}

pub async fn run(client: Client, events: Recorder) {
    let mut hosts = changes::<Host>(Api::all(client.clone()), Config::default());
    let mut leases =
        changes::<Lease>(Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE), Config::default());
    let mut judge = Judge {
        client,
        events,
        ready: HashMap::new(),
        renewals: HashMap::new(),
        vouched_for: Instant::now(),
        answered: Instant::now(),
        was_our_fault: false,
    };
    loop {
        judge.was_our_fault &= judge.ready.values().any(|watched| watched.heard.elapsed() >= SUSPECT);
        let is_verdict_due = judge.ready.values().any(|watched| watched.deadline <= judge.vouched_for);
        let next_probe = judge.next_probe();
        tokio::select! {
            biased;
            Some(change) = leases.next() => judge.see_lease(change),
            Some(change) = hosts.next() => judge.see_host(change),
            () = std::future::ready(()), if is_verdict_due => judge.give_verdicts().await,
            () = sleep_until(next_probe.unwrap_or_else(Instant::now)), if next_probe.is_some() => judge.probe().await,
        }
    }
}

impl Judge {
    fn start_all_again(&mut self) {
        self.ready.values_mut().for_each(Watched::hear);
    }

    fn see_lease(&mut self, change: Change<Lease>) {
        let renewal = |lease: &Lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0);
        match change {
            Change::Put(lease) => {
                let before = self.renewals.insert(lease.name_any(), renewal(&lease));
                if before != Some(renewal(&lease))
                    && let Some(watched) = self.ready.get_mut(&lease.name_any())
                {
                    watched.hear();
                }
            }
            // It was we who could not hear.
            Change::Reset(all) => {
                self.renewals = all.iter().map(|lease| (lease.name_any(), renewal(lease))).collect();
                self.start_all_again();
            }
            Change::Gone(lease) => drop(self.renewals.remove(&lease.name_any())),
        }
    }

    fn see_host(&mut self, change: Change<Host>) {
        match change {
            Change::Reset(all) => {
                let ready = all.into_iter().filter(Host::is_ready);
                self.ready = ready.map(|host| (host.name_any(), Watched::new(host))).collect();
            }
            Change::Put(host) if host.is_ready() => match self.ready.get_mut(&host.name_any()) {
                Some(watched) => watched.host = host,
                None => drop(self.ready.insert(host.name_any(), Watched::new(host))),
            },
            Change::Put(host) | Change::Gone(host) => drop(self.ready.remove(&host.name_any())),
        }
    }

    fn most_silent(&self) -> Option<&Watched> {
        self.ready.values().min_by_key(|watched| watched.heard)
    }

    fn next_probe(&self) -> Option<Instant> {
        Some((self.most_silent()?.heard + LATE).max(self.vouched_for + PROBE_INTERVAL).max(self.answered))
    }

    /// Makes the write that the most silent host owes. The deadline runs from when that was due, so a process that has stood
    /// still fails too.
    async fn probe(&mut self) {
        let Some(due) = self.next_probe() else { return };
        let Some(name) = self.most_silent().map(|watched| watched.host.name_any()) else { return };
        let leases = Api::<Lease>::namespaced(self.client.clone(), HOST_LEASE_NAMESPACE);
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {PROBED_AT: Timestamp::now().to_string()}}}));
        let deadline = due + PROBE_DEADLINE;
        let answer = timeout_at(deadline, leases.patch(&name, &PatchParams::default(), &patch)).await;
        let answered = Instant::now();
        if answer.is_ok_and(|answer| write::unless_gone(answer).is_ok()) && answered <= deadline {
            self.vouched_for = due;
            self.answered = answered;
        } else {
            tracing::debug!(
                "this server was held up, or the store took no write, so no host counts as silent"
            );
            self.start_all_again();
        }
    }

    async fn give_verdicts(&mut self) {
        let all = self.ready.len();
        let silent =
            self.ready.values().filter(|watched| watched.heard + SUSPECT <= self.vouched_for).count();
        let is_our_fault = all >= FEWEST_FOR_A_MAJORITY && 2 * silent > all;
        // It has been mended, perhaps a moment ago, and the last hosts are still on their way back.
        let is_just_mended = self.was_our_fault && !is_our_fault;
        self.was_our_fault = is_our_fault;
        for Watched { host, deadline, .. } in self.ready.values_mut() {
            let is_due = *deadline <= self.vouched_for;
            if is_due && is_our_fault {
                let message = format!(
                    "{silent} of {all} hosts are silent at once, so nothing is replaced; delete the Hosts that will not return"
                );
                self.events.warning(host.object_ref(&()), "MostHostsSilent", message);
            } else if is_due
                && !is_just_mended
                && let Err(error) = mark_silent(&self.client, &self.events, host).await
            {
                tracing::warn!(
                    "cannot mark the Host {} as silent: {}",
                    host.name_any(),
                    write::explain(&error)
                );
            }
            if is_due || is_our_fault || is_just_mended {
                *deadline = Instant::now() + LEASE_DURATION;
            }
        }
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
