//! Suspends a machine for its user or for idleness: a container is frozen, and a microVM is saved and ended.
//!
//! The record says "suspended" from before that until after the thaw. An agent that finds no such record thaws
//! a container before it asks its daemon anything.
//!
//! Idleness never cuts a request: new ones are refused first, and only then is it checked that none has come in.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_types::machine::SuspendedBy;
use hearth_types::{Outcome, Placement, labels};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::report::{Memory, Report};
use super::reporter;
use super::worker::Worker;
use crate::ledger::{Life, Suspension};
use crate::microvm::DiskFull;

const API_PATIENCE: Duration = Duration::from_secs(1);
const SAVE_RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("a request has come in")]
pub struct NotIdle;

impl Worker {
    /// Stays suspended until there is a new order or, if it was idle, a request.
    pub(super) async fn stay_suspended(&mut self, placement: &Placement, by: SuspendedBy) -> Result<()> {
        let is_falling_asleep = by == SuspendedBy::Idle && self.record.suspension.is_none();
        if is_falling_asleep && !self.can_be_woken(placement).await {
            return self.resume().await;
        }
        self.presence.door.send_replace(None);
        if is_falling_asleep && self.has_had_a_request() {
            return self.resume().await;
        }
        let at = self.record.suspension.map_or_else(Timestamp::now, |earlier| earlier.at);
        self.record_suspension(Some(Suspension { by, at })).await;
        let memory = match (self.record.life == Life::Started, placement.spec.machine.is_microvm()) {
            (false, _) => Memory::Nothing,
            (true, false) => Memory::Resident,
            (true, true) => Memory::OnDisk,
        };
        if memory == Memory::Resident {
            self.freeze().await?;
        }
        if let Some(vm) = self.vm().filter(|_| memory == Memory::OnDisk)
            && !self.folder().saved().exists()
            && let Err(error) = self.save(&vm, &placement.spec.machine.resources, by).await
        {
            if error.is::<NotIdle>() {
                return self.resume().await;
            }
            return self.run_on(placement, by, &error).await;
        }
        if placement.spec.machine.is_microvm() {
            if let Some(vm) = self.vm() {
                vm.cgroup.remove().await?;
            }
            self.lower_claim(placement).await?;
        }
        self.publish(Report::suspended(&self.record, memory));
        if memory != Memory::Resident {
            // Its link and the files of its run take a while to go, and nobody needs to wait for that.
            self.halt(Duration::ZERO).await?;
        }

        let (mut visits, seen) = (self.presence.visits.subscribe(), self.arrivals_when_idle);
        let woken = async {
            visits.wait_for(|visits| by == SuspendedBy::Idle && visits.arrivals != seen).await.is_ok()
        };
        if self.unless_reordered(woken).await.is_some() {
            self.resume().await?;
        }
        Ok(())
    }

    /// Since it was found idle.
    pub(super) fn has_had_a_request(&self) -> bool {
        self.presence.visits.borrow().arrivals != self.arrivals_when_idle
    }

    /// Gateways hear of a sleeping replica, and wake it, only through the API server.
    async fn can_be_woken(&self, placement: &Placement) -> bool {
        let api = self.node.client.api::<Placement>(&self.record.namespace);
        !placement.labels().contains_key(labels::APP)
            || matches!(timeout(API_PATIENCE, api.get_metadata(&self.record.name)).await, Ok(Ok(_)))
    }

    async fn freeze(&mut self) -> Result<()> {
        let Some(cgroup) = &self.record.cgroup else { return Ok(()) };
        let turn = self.presence.turn.lock().await;
        let frozen = cgroup.freeze().await;
        drop(turn);
        match frozen {
            // Half frozen, it would neither sleep nor answer.
            Err(error) => self.resume().await.and(Err(error.context("cannot freeze it"))),
            Ok(()) => Ok(()),
        }
    }

    /// For a microVM that could not be saved.
    async fn run_on(&mut self, placement: &Placement, by: SuspendedBy, error: &anyhow::Error) -> Result<()> {
        let is_full = error.is::<DiskFull>() || format!("{error:#}").contains("No space left");
        let outcome = Outcome::stalled(
            if is_full { "DiskFull" } else { "SuspendFailed" },
            format!("it runs on until it can be suspended, or `hearth resume` calls that off: {error:#}"),
        );
        match by {
            SuspendedBy::User => self.unsaved = Some((outcome, Instant::now() + SAVE_RETRY)),
            SuspendedBy::Idle => self.node.events.warning(
                reporter::about(placement),
                &outcome.reason,
                format!("it is idle, and runs on: {error:#}"),
            ),
        }
        self.resume().await
    }

    pub(super) async fn resume(&mut self) -> Result<()> {
        if self.record.vm.is_none() {
            self.thaw().await?;
        }
        // Its idle time starts afresh.
        self.presence.visits.send_modify(|visits| visits.last = Instant::now());
        self.record_suspension(None).await;
        Ok(())
    }

    pub(super) async fn thaw(&self) -> Result<()> {
        let _turn = self.presence.turn.lock().await;
        self.record.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.thaw().context("cannot thaw it"))
    }

    /// A full disk must not keep a machine asleep, when waking it is the way to make room. A record that lags
    /// only makes the next agent freeze or thaw it once more than needed.
    async fn record_suspension(&mut self, suspension: Option<Suspension>) {
        if std::mem::replace(&mut self.record.suspension, suspension) != suspension
            && let Err(error) = self.update(|_| {}).await
        {
            tracing::warn!("machine {}/{}: {error:#}", self.record.namespace, self.record.name);
        }
    }

    /// Returns when it has had no request and no foreground exec for `limit`, with how many requests there had been.
    pub(super) async fn until_idle(&self, limit: Duration) -> u64 {
        let mut visits = self.presence.visits.subscribe();
        loop {
            let Some(seen) = visits.wait_for(|visits| visits.open == 0).await.ok().map(|visits| *visits)
            else {
                continue;
            };
            sleep_until(seen.last + limit).await;
            if visits.borrow().arrivals != seen.arrivals {
                continue;
            }
            // In doubt it is busy: freezing work in progress is the worse mistake.
            match self
                .guest()
                .health()
                .await
                .ok()
                .filter(|health| !health.busy)
                .map(|health| Duration::from_millis(health.idle_ms))
            {
                Some(idle) if idle >= limit => return seen.arrivals,
                idle => sleep(limit - idle.unwrap_or_default()).await,
            }
        }
    }
}
