//! What a worker knows, and the means that all its steps have.

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::FutureExt;
use futures::future::BoxFuture;
use hearth_client::retry::Backoff;
use hearth_types::machine::Phase;
use hearth_types::{Outcome, Placement};
use tokio::sync::watch;
use tokio::time::Instant;

use super::plan::Order;
use super::report::Report;
use super::shared::Shared;
use super::shipper::Shipper;
use crate::folder::Folder;
use crate::handle::MachineHandle;
use crate::ledger::{Life, Record};
use crate::runtime::Runtime;
use crate::uid::Uid;

pub struct Worker {
    pub shared: Arc<Shared>,
    pub uid: Uid,
    pub runtime: Arc<dyn Runtime>,
    pub handle: Arc<MachineHandle>,
    pub shipper: Arc<Shipper>,
    pub orders: watch::Receiver<Order>,
    pub reports: watch::Sender<Option<(Arc<Placement>, Report)>>,
    /// What the ledger holds.
    pub record: Record,
    /// Why its record cannot be read. `record` is then only what remains of it, and is never saved.
    pub damage: Option<String>,
    /// The Placement that reports are about. Its network rules are in force before any report says so.
    pub in_force: Option<Arc<Placement>>,
    /// The cluster knows nothing of its past that the record does not.
    pub is_past_checked: bool,
    /// How many requests it had had when it was last found idle. One more wakes it.
    pub arrivals_when_idle: u64,
    /// Nothing of it is left on this host.
    pub is_erased: bool,
    /// Its claim may be lower than its Placement has shown so far.
    pub may_lack_claim: bool,
    /// Why it could not be suspended, and when to try again.
    pub unsuspended: Option<(Outcome, Instant)>,
    /// Each time in a row that its saved memory has been refused: the Machine's generation, and when to try again.
    pub refusals: Vec<(i64, Instant)>,
    pub backoff: Backoff,
}

/// Why a step has stopped short. The worker's loop deals with that, and then looks at the machine again.
pub enum Hold {
    Wait(Wait),
    /// The same, with what the machine's status is to say meanwhile.
    Blocked(Outcome, Wait),
    Failed(anyhow::Error),
}

/// A new order ends any of these.
pub enum Wait {
    NewOrder,
    /// For longer each time.
    Backoff,
    Until(BoxFuture<'static, ()>),
}

impl Wait {
    pub fn until(event: impl Future + Send + 'static) -> Self {
        Self::Until(event.map(drop).boxed())
    }
}

impl<E: Into<anyhow::Error>> From<E> for Hold {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Worker {
    pub async fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.save(record).await
    }

    pub async fn save(&mut self, record: Record) -> Result<()> {
        if let Some(why) = &self.damage {
            bail!("{why}");
        }
        self.shared.ledger.save(&self.uid, &record).await?;
        self.record = record;
        Ok(())
    }

    pub fn is_being_removed(&self) -> bool {
        matches!(*self.orders.borrow(), Order::Remove(_))
    }

    /// Since it was last found idle.
    pub fn has_had_a_request(&self) -> bool {
        self.handle.visits.borrow().arrivals != self.arrivals_when_idle
    }

    pub fn folder(&self) -> Folder {
        self.shared.ledger.folder(&self.uid)
    }

    pub fn warn(&self, message: impl std::fmt::Display) {
        tracing::warn!("machine {}/{}: {message}", self.record.namespace, self.record.name);
    }

    pub fn publish(&self, mut report: Report) {
        report.image = self.record.image.as_ref().and_then(|image| image.pinned.clone());
        report.layer = self.record.layer.clone().filter(|_| report.phase == Phase::Succeeded);
        report.unenforced = self.runtime.unenforced(&self.record);
        self.reports.send_replace(self.in_force.clone().map(|placement| (placement, report)));
    }

    pub fn report_waiting(&self, outcome: Outcome) {
        let mut report = Report::waiting(outcome, self.record.restarts);
        // Only one whose memory is still on disk waits with its command started.
        if self.record.life == Life::Started {
            report.phase = Phase::Suspended;
        }
        self.publish(report);
    }

    /// Waits for `work`, but gives it up as soon as there is a new order.
    pub async fn unless_reordered<T>(&self, work: impl Future<Output = T>) -> Result<T, Hold> {
        // A clone has seen what the original has, and leaves the news unread for the main loop.
        let mut orders = self.orders.clone();
        tokio::select! {
            biased;
            Ok(()) = orders.changed() => Err(Hold::Wait(Wait::NewOrder)),
            result = work => Ok(result),
        }
    }
}
