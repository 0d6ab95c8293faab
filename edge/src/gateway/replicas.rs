//! The Machines of one App, and the choice among them.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hearth_client::Client;
use tokio::time::Instant;

use super::backend::{Backend, Lease};
use super::table::{MachineEntry, Split};

/// Another Machine is woken when each that is awake has this many requests, and has had time to work off those
/// that waited for it.
const CROWDED: usize = 4;
const SETTLED: Duration = Duration::from_secs(1);

/// One that takes longer than this to wake may be waiting for room, and the next is tried as well.
pub const SLOW_WAKE: Duration = Duration::from_secs(3);

/// A Machine that is suspended for idleness.
pub struct Sleeper {
    namespace: String,
    name: String,
    is_waking: AtomicBool,
    first_called: OnceLock<Instant>,
}

impl Sleeper {
    /// However many ask, there is one request to wake it at a time.
    pub fn wake(self: Arc<Self>, cluster: &Client) {
        self.first_called.get_or_init(Instant::now);
        if !self.is_waking.swap(true, Relaxed) {
            let guest = cluster.guest(&self.namespace, &self.name);
            // It ends with the client's patience.
            tokio::spawn(async move {
                if let Err(error) = guest.wake().await {
                    tracing::warn!("cannot wake {}/{}: {error}", self.namespace, self.name);
                }
                self.is_waking.store(false, Relaxed);
            });
        }
    }
}

#[derive(Default)]
pub struct Replicas {
    /// Each with its Machine's UID.
    ready: Vec<(String, Arc<Backend>)>,
    asleep: Vec<(String, Arc<Sleeper>)>,
    turn: AtomicUsize,
}

impl Replicas {
    /// Takes in how a Machine is now. Gives it back if it has fallen asleep with a request on its way.
    pub fn update(&mut self, machine: &MachineEntry) -> Option<Arc<Sleeper>> {
        let uid = &machine.id.uid;
        if self.ready.iter().any(|(known, backend)| known == uid && Some(backend.address) == machine.backend)
        {
            return None;
        }
        if machine.is_asleep && self.asleep.iter().any(|(known, _)| known == uid) {
            return None;
        }
        let had_requests = self.remove(uid);
        self.ready.extend(
            machine.backend.map(|address| (uid.clone(), Backend::new(address, machine.template.clone()))),
        );
        if !machine.is_asleep {
            return None;
        }
        let sleeper = Arc::new(Sleeper {
            namespace: machine.id.namespace.clone(),
            name: machine.id.name.clone(),
            is_waking: false.into(),
            first_called: OnceLock::new(),
        });
        self.asleep.push((uid.clone(), sleeper.clone()));
        had_requests.then_some(sleeper)
    }

    /// For the Pods of a Service, which are known by their addresses.
    pub fn set_addresses(&mut self, addresses: &[SocketAddr]) {
        let mut new: HashSet<SocketAddr> = addresses.iter().copied().collect();
        for (_, backend) in self.ready.extract_if(.., |(_, backend)| !new.remove(&backend.address)) {
            backend.withdraw();
        }
        self.ready
            .extend(new.into_iter().map(|address| (String::new(), Backend::new(address, String::new()))));
    }

    /// Returns whether it still has requests.
    pub fn remove(&mut self, uid: &str) -> bool {
        self.asleep.retain(|(known, _)| known != uid);
        let Some(index) = self.ready.iter().position(|(known, _)| known == uid) else { return false };
        let (_, backend) = self.ready.remove(index);
        backend.withdraw();
        backend.load() > 0
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.asleep.is_empty()
    }

    pub fn sweep(&self) {
        for (_, backend) in &self.ready {
            backend.sweep();
        }
    }

    /// The ready Machine with the fewest requests, but for those that `failed`; equals take turns. And one to wake, if more are needed.
    /// With a `split`, chance decides first whether it is to be a canary. A second try never is, if there is a choice.
    pub fn pick(
        &self,
        failed: &[Arc<Backend>],
        split: Option<&Split>,
    ) -> (Option<Lease>, Option<Arc<Sleeper>>) {
        let (before, after) = self.ready.split_at(self.turn.fetch_add(1, Relaxed) % self.ready.len().max(1));
        let candidates = after.iter().chain(before).map(|(_, backend)| backend);
        let wants_canary =
            split.is_some_and(|split| failed.is_empty() && fastrand::u8(..100) < split.percent);
        let is_unwanted = |backend: &Backend| {
            split.is_some_and(|split| split.is_canary(backend.template.as_str()) != wants_canary)
        };
        let best = candidates
            .filter(|backend| !failed.iter().any(|other| Arc::ptr_eq(backend, other)))
            .min_by_key(|backend| (backend.is_gone(), is_unwanted(backend), backend.load()));
        let needs_more = best.is_none_or(|best| {
            let is_crowded = best.load() >= CROWDED && best.ready_since.elapsed() > SETTLED;
            // A canary that is alone awake would get all of the requests.
            is_crowded || (!wants_canary && is_unwanted(best))
        });
        let sleepers = self.asleep.iter().filter(|_| needs_more).map(|(_, sleeper)| sleeper);
        let is_promising = |sleeper: &&Arc<Sleeper>| {
            sleeper.first_called.get().is_none_or(|called| called.elapsed() < SLOW_WAKE)
        };
        (best.map(Backend::lease), sleepers.clone().find(is_promising).or(sleepers.clone().next()).cloned())
    }
}

#[cfg(test)]
pub mod tests {
    use hearth_types::{Machine, Site};
    use serde_json::json;

    use super::*;

    pub fn machine(namespace: &str, number: u8, phase: &str) -> Machine {
        let owner = json!({"apiVersion": "hearth.dev/v1", "kind": "App", "name": "web", "uid": "app", "controller": true});
        let ready = if phase == "Running" { "True" } else { "False" };
        let condition = json!({"type": "Ready", "status": ready, "reason": "", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        serde_json::from_value(json!({
            "metadata": {"namespace": namespace, "uid": number.to_string(), "ownerReferences": [owner]},
            "spec": {"port": 80},
            "status": {"phase": phase, "address": format!("10.0.0.{number}"), "conditions": [condition]},
        }))
        .unwrap()
    }

    fn entry(number: u8, phase: &str) -> Option<MachineEntry> {
        MachineEntry::of(
            &machine("default", number, phase),
            &Site { domain: "localhost".into(), port: 80, tls_port: None, has_acme: false },
        )
    }

    fn with(phases: &[&str]) -> Replicas {
        let mut replicas = Replicas::default();
        for machine in phases.iter().zip(1..).filter_map(|(phase, number)| entry(number, phase)) {
            replicas.update(&machine);
        }
        replicas
    }

    #[test]
    fn a_request_goes_to_the_machine_with_the_fewest_and_equals_take_turns() {
        let replicas = with(&["Running", "Running", "Starting"]);
        let next = || replicas.pick(&[], None).0.unwrap().backend.address.to_string();
        assert_eq!([next(), next()], ["10.0.0.1:80", "10.0.0.2:80"]);
        let slow = replicas.pick(&[], None).0.unwrap();
        assert_eq!([next(), next()], ["10.0.0.2:80", "10.0.0.2:80"]);
        let second = replicas.pick(&[], None).0.unwrap().backend.clone();
        assert_eq!(replicas.pick(&[second], None).0.unwrap().backend.address, slow.backend.address);
    }

    #[test]
    fn a_machine_that_is_slow_to_wake_does_not_keep_the_next_asleep() {
        let replicas = with(&["Suspended", "Suspended"]);
        let next = || replicas.pick(&[], None).1.unwrap();
        let first = next();
        assert!(Arc::ptr_eq(&first, &next()));
        first.first_called.set(Instant::now() - SLOW_WAKE).unwrap();
        assert!(!Arc::ptr_eq(&first, &next()));
    }

    #[test]
    fn a_machine_that_falls_asleep_on_a_request_is_woken() {
        let mut replicas = with(&["Running", "Running"]);
        let (_request, sleeper) = replicas.pick(&[], None);
        assert!(sleeper.is_none() && replicas.update(&entry(2, "Suspended").unwrap()).is_none());
        assert!(replicas.update(&entry(1, "Suspending").unwrap()).is_some());
        assert!(matches!(replicas.pick(&[], None), (None, Some(_))));
    }
}
