//! Marks a Host as not ready when its Lease has not been renewed, so that nothing more is placed on it, and its Machines are replaced.
//!
//! Silence is timed on our own clock, from when we last saw the Lease renewed, so that no two clocks need to agree. It
//! counts only while we can vouch for it: once a host is late, we keep proving that we run on time and that the store
//! takes a write to its Lease. If either fails, every host's time starts again.
//!
//! The Host's agent marks it ready again. When most hosts are silent at once, the fault is taken to be ours, and none is marked.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_client::watch::Change;
use hearth_client::write;
use hearth_types::clock;
use hearth_types::host::LEASE_DURATION;
use hearth_types::labels::{HOST_LEASE_NAMESPACE, PROBED_AT};
use hearth_types::{Host, Outcome, Reason};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::framework::{Collection, Controller, Manager, Next, Pass};

/// A host that is well renews its Lease well within this.
const LATE: Duration = Duration::from_secs(7);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// From when a probe is due until the store has taken it.
const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// Hosts that fail together have each been silent for this long when the first is due.
const SUSPECT: Duration = Duration::from_secs(9);
const FEWEST_FOR_A_MAJORITY: usize = 3;

struct Watched {
    host: Arc<Host>,
    heard: Instant,
    /// When it will have been silent for too long.
    deadline: Instant,
}

impl Watched {
    fn new(host: Arc<Host>) -> Self {
        let heard = Instant::now();
        Self { host, heard, deadline: heard + LEASE_DURATION }
    }

    fn hear(&mut self) {
        self.heard = Instant::now();
        self.deadline = self.heard + LEASE_DURATION;
    }
}

/// What has been heard of the hosts, and what follows from that. It does no I/O.
struct Judge {
    ready: HashMap<String, Watched>,
    /// What each Lease last said. A probe changes a Lease too, and that is no sign of its host.
    renewals: HashMap<String, Option<Timestamp>>,
    /// When the last probe that succeeded was due.
    vouched_for: Instant,
    /// When that probe was answered. A store that is slow, but in time, must not make the next one late.
    answered: Instant,
    was_our_fault: bool,
}

enum Step {
    /// Make the write that the most silent host owes.
    Probe {
        host: String,
        due: Instant,
    },
    MarkSilent(Vec<Arc<Host>>),
    /// These are due, but so many are silent that the fault is taken to be ours.
    Spare {
        hosts: Vec<Arc<Host>>,
        silent: usize,
        all: usize,
    },
    Wait(Option<Instant>),
}

struct Health {
    hosts: Api<Host>,
    leases: Collection<Lease>,
    events: Recorder,
    judge: Mutex<Judge>,
}

pub fn add(manager: &mut Manager) {
    let judge = Judge {
        ready: HashMap::new(),
        renewals: HashMap::new(),
        vouched_for: Instant::now(),
        answered: Instant::now(),
        was_our_fault: false,
    };
    let hosts = Api::all(manager.client("health").kube());
    let health = Health {
        hosts,
        leases: manager.collection("health"),
        events: manager.events(),
        judge: Mutex::new(judge),
    };
    manager
        .add("health", health)
        .on_change::<Host>(|this, change| {
            this.judge.lock().see_host(change);
            vec![()]
        })
        // This only ever puts the next step off.
        .on_change::<Lease>(|this, change| {
            this.judge.lock().see_lease(change);
            Vec::new()
        });
}

impl Controller for Health {
    type Key = ();

    async fn reconcile(self: Arc<Self>, (): ()) -> Pass {
        let step = self.judge.lock().plan(Instant::now());
        match step {
            Step::Wait(until) => return Ok(Next::after(until.map(|until| until - Instant::now()))),
            Step::Probe { host, due } => self.probe(&host, due).await,
            Step::MarkSilent(hosts) => {
                for host in hosts {
                    if let Err(error) = self.mark_silent(&host).await {
                        tracing::warn!(
                            "cannot mark the Host {} as silent: {}",
                            host.name_any(),
                            write::explain(&error)
                        );
                    }
                }
            }
            Step::Spare { hosts, silent, all } => {
                let message = format!(
                    "{silent} of {all} hosts are silent at once, so nothing is replaced; delete the Hosts that will not return"
                );
                for host in hosts.iter() {
                    self.events.warning(host.object_ref(&()), "MostHostsSilent", &message);
                }
            }
        }
        Ok(Next::After(Duration::ZERO))
    }
}

impl Health {
    /// The deadline runs from when the write was due, so a process that has stood still fails too.
    async fn probe(&self, host: &str, due: Instant) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {PROBED_AT: clock::now().to_string()}}}));
        let write = async {
            let written =
                self.leases.api(HOST_LEASE_NAMESPACE).patch(host, &PatchParams::default(), &patch).await;
            // Once our watch shows it, we have also heard every renewal that came before.
            write::unless_gone(self.leases.shown(written).await)
        };
        let deadline = due + PROBE_DEADLINE;
        let answer = timeout_at(deadline, write).await;
        let answered = Instant::now();
        let mut judge = self.judge.lock();
        if matches!(answer, Ok(Ok(()))) && answered <= deadline {
            judge.vouched_for = due;
            judge.answered = answered;
        } else {
            tracing::debug!(
                "this server was held up, or the store took no write, so no host counts as silent"
            );
            judge.start_all_again();
        }
    }

    async fn mark_silent(&self, host: &Host) -> kube::Result<()> {
        let message = format!(
            "its agent has been silent for {LEASE_DURATION:?}; start Hearth there, or delete the Host if it will not return"
        );
        let outcome = Outcome::reconciling(Reason::Unreachable, message);
        let mut status = host.status.clone().unwrap_or_default();
        status.conditions = outcome.conditions(&status.conditions, status.observed_generation, clock::now());
        write::status(&self.hosts, &host.metadata, &status).await?;
        self.events.warning(host.object_ref(&()), outcome.reason.as_str(), outcome.message);
        Ok(())
    }
}

impl Judge {
    fn start_all_again(&mut self) {
        self.ready.values_mut().for_each(Watched::hear);
    }

    fn see_lease(&mut self, change: &Change<Arc<Lease>>) {
        let renewal = |lease: &Lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0);
        let is_of_host = |lease: &Lease| lease.metadata.namespace.as_deref() == Some(HOST_LEASE_NAMESPACE);
        match change {
            Change::Put(lease) | Change::Gone(lease) if !is_of_host(lease) => {}
            Change::Put(lease) => {
                let before = self.renewals.insert(lease.name_any(), renewal(lease));
                if before != Some(renewal(lease))
                    && let Some(watched) = self.ready.get_mut(&lease.name_any())
                {
                    watched.hear();
                }
            }
            // It was we who could not hear.
            Change::Reset(all) => {
                let leases = all.iter().filter(|lease| is_of_host(lease));
                self.renewals = leases.map(|lease| (lease.name_any(), renewal(lease))).collect();
                self.start_all_again();
            }
            Change::Gone(lease) => drop(self.renewals.remove(&lease.name_any())),
        }
    }

    fn see_host(&mut self, change: &Change<Arc<Host>>) {
        match change {
            Change::Reset(all) => {
                let ready = all.iter().filter(|host| host.is_ready());
                self.ready = ready.map(|host| (host.name_any(), Watched::new(host.clone()))).collect();
            }
            Change::Put(host) if host.is_ready() => match self.ready.get_mut(&host.name_any()) {
                Some(watched) => watched.host = host.clone(),
                None => drop(self.ready.insert(host.name_any(), Watched::new(host.clone()))),
            },
            Change::Put(host) | Change::Gone(host) => drop(self.ready.remove(&host.name_any())),
        }
    }

    fn plan(&mut self, now: Instant) -> Step {
        self.was_our_fault &= self.ready.values().any(|watched| now - watched.heard >= SUSPECT);
        if self.ready.values().any(|watched| watched.deadline <= self.vouched_for) {
            return self.give_verdicts(now);
        }
        let Some(most_silent) = self.ready.values().min_by_key(|watched| watched.heard) else {
            return Step::Wait(None);
        };
        let due = (most_silent.heard + LATE).max(self.vouched_for + PROBE_INTERVAL).max(self.answered);
        if due <= now {
            Step::Probe { host: most_silent.host.name_any(), due }
        } else {
            Step::Wait(Some(due))
        }
    }

    fn give_verdicts(&mut self, now: Instant) -> Step {
        let all = self.ready.len();
        let silent =
            self.ready.values().filter(|watched| watched.heard + SUSPECT <= self.vouched_for).count();
        let is_our_fault = all >= FEWEST_FOR_A_MAJORITY && 2 * silent > all;
        // It has been mended, perhaps a moment ago, and the last hosts are still on their way back.
        let is_just_mended = self.was_our_fault && !is_our_fault;
        self.was_our_fault = is_our_fault;
        let mut hosts = Vec::new();
        for watched in self.ready.values_mut() {
            let is_due = watched.deadline <= self.vouched_for;
            if is_due && !is_just_mended {
                hosts.push(watched.host.clone());
            }
            if is_due || is_our_fault || is_just_mended {
                watched.deadline = now + LEASE_DURATION;
            }
        }
        if is_our_fault { Step::Spare { hosts, silent, all } } else { Step::MarkSilent(hosts) }
    }
}
