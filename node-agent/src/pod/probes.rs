//! Runs the three probes of a container, and its `postStart` hook.

use std::future::pending;
use std::time::Duration;

use hearth_types::kubernetes::container::Probe;
use hearth_types::kubernetes::pod_status::ContainerStatus;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::{Instant, sleep, sleep_until};

use super::checks::Target;
use super::context::Context;

/// The shortest pauses while waiting for the first pass. Starting a process costs more than a connection.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const FIRST_EXEC_PAUSE: Duration = Duration::from_millis(100);

pub struct Prober<'a> {
    pub context: &'a Context,
    pub target: &'a Target<'a>,
    pub about: ObjectReference,
    /// When the container was started.
    pub since: Instant,
}

/// Why the container is to be stopped.
pub struct Unhealthy {
    pub why: String,
    pub grace_seconds: Option<u32>,
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

impl Prober<'_> {
    /// Keeps `started` and `ready` in its status. One that an earlier agent has started goes on from what that says.
    pub async fn until_unhealthy(&self, is_new: bool) -> Unhealthy {
        let spec = self.target.spec;
        let post_start = spec.lifecycle.as_ref().and_then(|lifecycle| lifecycle.post_start.as_ref());
        if let Some(hook) = post_start.filter(|_| is_new)
            && let Err(error) = self.target.hook(hook).await
        {
            self.context.node.events.warning(self.about.clone(), "FailedPostStartHook", format!("{error:#}"));
            return Unhealthy { why: "failed its postStart hook".into(), grace_seconds: None };
        }
        if let Some(probe) = spec.startup_probe.as_ref().filter(|_| !self.status().started)
            && !self.passes_in_time(probe).await
        {
            return Unhealthy {
                why: "failed startup probe".into(),
                grace_seconds: probe.termination_grace_period_seconds,
            };
        }
        let is_lasting = self.context.spec.lasting_containers().any(|lasting| lasting.name == spec.name);
        self.set(|status| {
            status.started = true;
            status.ready |= is_lasting && spec.readiness_probe.is_none();
        });
        let readiness = async {
            if let Some(probe) = &spec.readiness_probe {
                self.follow_readiness(probe).await;
            }
            pending().await
        };
        let liveness = async {
            let Some(probe) = &spec.liveness_probe else { return pending().await };
            self.until_dead(probe).await;
            Unhealthy {
                why: "failed liveness probe".into(),
                grace_seconds: probe.termination_grace_period_seconds,
            }
        };
        tokio::select! {
            never = readiness => never,
            dead = liveness => dead,
        }
    }

    fn status(&self) -> ContainerStatus {
        self.context.observed.borrow().containers.get(&self.target.spec.name).cloned().unwrap_or_default()
    }

    fn set(&self, change: impl FnOnce(&mut ContainerStatus)) {
        self.context.observe(|observed| {
            change(observed.containers.entry(self.target.spec.name.clone()).or_default())
        });
    }

    /// The early tries of a start are more than the spec asks for, so their failures are no news.
    async fn passes(&self, kind: &str, probe: &Probe) -> bool {
        let claims = self.context.home().map(|home| home.claims.clone()).unwrap_or_default();
        let volumes = Vec::from_iter(claims.into_values().map(|(volume, _)| volume));
        let error = loop {
            let asked = Instant::now();
            let Err(error) = self.target.probe(probe).await else { return true };
            if !self.context.node.volumes.pauses.explain_silence_since(asked, &volumes).await {
                break error;
            }
        };
        if self.since.elapsed() >= seconds(probe.initial_delay_seconds) + seconds(probe.period_seconds) {
            self.context.node.events.warning(
                self.about.clone(),
                "Unhealthy",
                format!("{kind} probe failed: {error:#}"),
            );
        }
        false
    }

    /// Until the first pass, that is noticed at most a tenth later than it could be.
    fn early_pause(probe: &Probe, begun: Instant) -> Duration {
        let shortest = if probe.exec.is_some() { FIRST_EXEC_PAUSE } else { FIRST_PAUSE };
        (begun.elapsed() / 10).max(shortest).min(seconds(probe.period_seconds))
    }

    async fn passes_in_time(&self, probe: &Probe) -> bool {
        sleep_until(self.since + seconds(probe.initial_delay_seconds)).await;
        let begun = Instant::now();
        let patience = seconds(probe.period_seconds).saturating_mul(probe.failure_threshold);
        let mut failures = 0;
        while !self.passes("Startup", probe).await {
            failures += 1;
            if begun.elapsed() >= patience && failures >= probe.failure_threshold {
                return false;
            }
            sleep(Self::early_pause(probe, begun)).await;
        }
        true
    }

    async fn follow_readiness(&self, probe: &Probe) {
        sleep_until(self.since + seconds(probe.initial_delay_seconds)).await;
        let begun = Instant::now();
        let mut has_passed = self.status().ready;
        // How many checks in a row have had the last result.
        let mut streak = (false, 0);
        loop {
            let passed = self.passes("Readiness", probe).await;
            streak = (passed, if streak.0 == passed { streak.1 + 1 } else { 1u64 });
            if streak.1 >= u64::from(if passed { probe.success_threshold } else { probe.failure_threshold }) {
                self.set(|status| status.ready = passed);
            }
            has_passed |= passed;
            sleep(if has_passed { seconds(probe.period_seconds) } else { Self::early_pause(probe, begun) })
                .await;
        }
    }

    async fn until_dead(&self, probe: &Probe) {
        sleep_until(self.since + seconds(probe.initial_delay_seconds)).await;
        let mut failures = 0;
        // Kubernetes' first check falls somewhere in the first period, and manifests count on that.
        if probe.initial_delay_seconds == 0 {
            sleep(seconds(probe.period_seconds)).await;
        }
        loop {
            failures = if self.passes("Liveness", probe).await { 0 } else { failures + 1 };
            if failures >= probe.failure_threshold {
                return;
            }
            sleep(seconds(probe.period_seconds)).await;
        }
    }
}
