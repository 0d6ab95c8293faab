//! Freezes a machine for its user or for idleness, and thaws it.
//!
//! The record says "suspended" from before the freeze until after the thaw. An agent that finds no such
//! record thaws the machine before it asks its daemon anything.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_types::machine::SuspendedBy;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::report::Report;
use super::worker::Worker;
use crate::ledger::{Life, Suspension};

impl Worker {
    /// Stays suspended until there is a new order or, if it was idle, a request.
    pub(super) async fn stay_suspended(&mut self, by: SuspendedBy) -> Result<()> {
        self.presence.door.send_replace(None);
        let at = self.record.suspension.map_or_else(Timestamp::now, |earlier| earlier.at);
        self.record_suspension(Some(Suspension { by, at })).await;
        let is_resident = self.record.life == Life::Started;
        if let Some(cgroup) = self.record.cgroup.as_ref().filter(|_| is_resident) {
            let turn = self.presence.turn.lock().await;
            let frozen = cgroup.freeze().await;
            drop(turn);
            if let Err(error) = frozen {
                // Half frozen, it would neither sleep nor answer.
                return self.resume().await.and(Err(error.context("cannot freeze it")));
            }
        }
        self.publish(Report::suspended(&self.record, is_resident));

        let (mut visits, seen) = (self.presence.visits.subscribe(), self.arrivals_when_idle);
        let woken = async {
            visits.wait_for(|visits| by == SuspendedBy::Idle && visits.arrivals != seen).await.is_ok()
        };
        if self.unless_reordered(woken).await.is_some() {
            self.resume().await?;
        }
        Ok(())
    }

    pub(super) async fn resume(&mut self) -> Result<()> {
        self.thaw().await?;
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
