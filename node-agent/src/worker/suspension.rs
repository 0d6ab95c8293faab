//! Suspends a machine for its user or for idleness, or stops it, and lets it go on.
//!
//! The record says "suspended" from before that until after it has been resumed.
//!
//! Idleness never cuts a request: new ones are refused first, and only then is it checked that none has come in.

use std::time::Duration;

use anyhow::Result;
use hearth_types::machine::{State, SuspendedBy};
use hearth_types::{Outcome, Placement, Reason, labels};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, timeout};

use super::report::Report;
use super::reporter;
use super::state::{Hold, Wait, Worker};
use super::teardown::BRIEF_LINGER;
use crate::ledger::{Life, Record, Suspension};
use crate::runtime::{Memory, NotSuspended, Suspend, Suspended};

const API_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

impl Worker {
    /// Stays suspended until there is a new order or, if it was idle, a request.
    pub(super) async fn stay_suspended(
        &mut self,
        placement: &Placement,
        by: SuspendedBy,
    ) -> Result<(), Hold> {
        let is_falling_asleep = by == SuspendedBy::Idle && self.record.suspension.is_none();
        if is_falling_asleep && !self.can_be_woken(placement).await {
            return Ok(self.resume().await?);
        }
        self.handle.guest.send_replace(None);
        if is_falling_asleep && self.has_had_a_request() {
            return Ok(self.resume().await?);
        }
        let at = self.record.suspension.map_or_else(Timestamp::now, |earlier| earlier.at);
        self.record_suspension(Some(Suspension { by, at })).await;
        let Suspended { memory, frees_room } = match self.suspend(placement, by).await {
            Ok(suspended) => suspended,
            Err(NotSuspended::Busy) => return Ok(self.resume().await?),
            Err(NotSuspended::Refused(reason, error)) => {
                return Ok(self.run_on(placement, by, reason, error).await?);
            }
            Err(NotSuspended::Unfinished(error)) => return Err(error.into()),
        };
        if frees_room {
            self.lower_claim(placement).await?;
        }
        self.publish(Report::suspended(&self.record, memory));
        if memory != Memory::Resident {
            // Its link and the files of its run take a while to go, and nobody needs to wait for that.
            self.halt(Duration::ZERO).await?;
        }
        if by == SuspendedBy::User {
            return Err(Hold::Wait(Wait::NewOrder));
        }
        let mut visits = self.handle.visits.subscribe();
        let seen = self.arrivals_when_idle;
        Err(Hold::Wait(Wait::until(async move {
            visits.wait_for(|visits| visits.arrivals != seen).await.is_ok()
        })))
    }

    /// Stays stopped until there is a new order. It keeps its address and its Volumes.
    pub(super) async fn stay_stopped(&mut self, placement: &Placement) -> Result<(), Hold> {
        let has_run = self.record.life == Life::Started;
        self.halt(BRIEF_LINGER).await?;
        if self.runtime.has_saved_memory() {
            self.runtime.discard_memory()?;
        }
        let at = self.record.suspension.map_or_else(Timestamp::now, |earlier| earlier.at);
        let suspension = Some(Suspension { by: SuspendedBy::User, at });
        if has_run || self.record.suspension != suspension {
            let restarts = self.record.restarts + u32::from(has_run);
            self.save(Record { life: Life::Due, restarts, suspension, ..self.record.clone() }).await?;
        }
        self.lower_claim(placement).await?;
        if placement.spec.machine.state != Some(State::Stopped) {
            return Ok(());
        }
        self.publish(Report::stopped(&self.record));
        Err(Hold::Wait(Wait::NewOrder))
    }

    async fn suspend(&self, placement: &Placement, by: SuspendedBy) -> Result<Suspended, NotSuspended> {
        let has_had_a_request = || self.has_had_a_request();
        let request = Suspend {
            resources: &placement.spec.machine.resources,
            has_had_a_request: if by == SuspendedBy::Idle { Some(&has_had_a_request) } else { None },
            on_save: &|| self.publish(Report::suspending(&self.record)),
        };
        let _turn = self.handle.turn.lock().await;
        self.runtime.suspend(&self.record, request).await
    }

    /// Gateways hear of a sleeping replica, and wake it, only through the API server.
    async fn can_be_woken(&self, placement: &Placement) -> bool {
        let api = self.shared.client.api::<Placement>(&self.record.namespace);
        !placement.labels().contains_key(labels::APP)
            || matches!(timeout(API_PATIENCE, api.get_metadata(&self.record.name)).await, Ok(Ok(_)))
    }

    async fn run_on(
        &mut self,
        placement: &Placement,
        by: SuspendedBy,
        reason: Reason,
        error: anyhow::Error,
    ) -> Result<()> {
        match by {
            SuspendedBy::User => {
                let message = format!(
                    "it runs on until it can be suspended, or `hearth resume` calls that off: {error:#}"
                );
                self.unsuspended = Some((Outcome::stalled(reason, message), Instant::now() + RETRY));
            }
            SuspendedBy::Idle => {
                let message = format!("it is idle, and runs on: {error:#}");
                self.shared.events.warning(reporter::about(placement), reason.as_str(), message);
            }
        }
        self.resume().await
    }

    pub(super) async fn resume(&mut self) -> Result<()> {
        let turn = self.handle.turn.lock().await;
        self.runtime.resume(&self.record).await?;
        drop(turn);
        // Its idle time starts afresh.
        self.handle.visits.send_modify(|visits| visits.last = Instant::now());
        self.record_suspension(None).await;
        Ok(())
    }

    /// A full disk must not keep a machine asleep, when waking it is the way to make room. A record that lags
    /// only makes the next agent suspend or resume it once more than needed.
    async fn record_suspension(&mut self, suspension: Option<Suspension>) {
        if self.record.suspension == suspension {
            return;
        }
        self.record.suspension = suspension;
        if let Err(error) = self.update(|_| {}).await {
            self.warn(format_args!("{error:#}"));
        }
    }
}
